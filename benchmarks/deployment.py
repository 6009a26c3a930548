"""What a real deployment costs, with real processes and mutual TLS. Run it on a quiet machine.

python benchmarks/deployment.py [speed] [memory] [crowd] [distant] [partition]

`speed` and `memory` take under 3 minutes together.
Everything runs in network namespaces that it makes itself, which reach nothing outside.
"""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from statistics import median

import numpy as np
import psutil
from setups import CREDIT_COLUMNS, FEDAVG, banks, run, scratch, sized, table

from unfed import Project
from unfed.coordinator.survey import members
from unfed.protocol.measures import FindCategories

sys.path.append(str(Path(__file__).parents[1] / "tests" / "deployment"))
from harness import Consortium, Namespace, eventually, kill

COLUMNS = [f"--{flag}={column}" for flag, column in CREDIT_COLUMNS.items()]
# A loopback address, so that the server binds nothing else. The sites' namespaces route it over their links.
SERVER = "127.0.0.2"


@contextmanager
def deployment() -> Iterator[Consortium]:
    with scratch() as folder, closing(Consortium(folder)) as consortium:
        yield consortium


def files(project: Project) -> dict[str, Path]:
    return {name: project.folder / path for name, path in project.settings.sites.items()}


def rounds(project: Path) -> list[dict]:
    return [entry for entry in Project(project).log() if entry["kind"] == "round"]


def trainings(consortium: Consortium, site: str) -> int:
    log = consortium.folder / site / "log.jsonl"
    return log.read_text().count('"task": "Train"') if log.exists() else 0


def family(process: subprocess.Popen) -> list[psutil.Process]:
    with suppress(psutil.NoSuchProcess):
        return [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
    return []


def resident(process: subprocess.Popen) -> float:
    """Megabytes, with all its children. Pages that they share count for each."""
    total = 0
    for one in family(process):
        with suppress(psutil.NoSuchProcess):
            total += one.memory_info().rss
    return total / 1e6


def train(consortium: Consortium) -> tuple[float, np.ndarray]:
    """The seconds beyond the work that `train` reports, and the peak memory of the command and the server."""
    began, command, peaks = (
        time.perf_counter(),
        consortium.begin("train", "train", consortium.project),
        np.zeros(2),
    )
    watched = [[psutil.Process(command.pid)], family(consortium.processes["server"])]
    while command.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peaks = np.maximum(peaks, [sum(one.memory_info().rss for one in some) / 1e6 for some in watched])
        time.sleep(0.02)
    return time.perf_counter() - began - consortium.result("train")["seconds"], peaks


def exchanges(project: Path, count: int = 200) -> list[float]:
    """The milliseconds of each of many sums that take the sites next to no work."""
    with Project(project)._opener.session(writes=False) as session:
        cohort, times = members(session), []
        for _ in range(count):
            began = time.perf_counter()
            cohort.federation.sum(dict.fromkeys(cohort.sites, FindCategories(cohort.view)), everyone=True)
            times.append(1000 * (time.perf_counter() - began))
    return times


def idle(consortium: Consortium, names: list[str], seconds: float = 10) -> list[float]:
    """The percentage of a core that each uses between commands."""

    def used() -> np.ndarray:
        return np.array(
            [sum(sum(one.cpu_times()[:2]) for one in family(consortium.processes[n])) for n in names]
        )

    time.sleep(5)  # the sites are preparing their next workers
    before = used()
    time.sleep(seconds)
    return [*100 * (used() - before) / seconds]


def seconds_until(condition: Callable[[], bool]) -> float:
    began = time.perf_counter()
    eventually(condition, "the status to change")
    return time.perf_counter() - began


def measure(title: str, sites: int, delay: int = 0) -> None:
    with deployment() as consortium:
        folder, project = consortium.folder / "local", consortium.project
        local = banks(folder, 0, FEDAVG) if sites == 4 else sized(folder, [30_000 // sites] * sites, FEDAVG)
        data, first = files(local), next(iter(local.settings.sites))
        if delay:
            consortium.start("proxy", Path(__file__).with_name("delaying_proxy.py"), 3128, 8002, delay)
        consortium.launch(data, proxies=dict.fromkeys(data if delay else (), "http://127.0.0.1:3128"))
        consortium.unfed("deploy", "agree", project, *COLUMNS)
        local.train(settings={"erasure.standbys": False})
        beyond, (command, server) = train(consortium)
        each = [median(one["seconds"] for one in rounds(p)) for p in (local.folder, project)]
        apart = np.abs(Project(project).model().weights - local.model().weights).max()
        times, (idle_server, idle_site) = exchanges(project), idle(consortium, ["server", first])
        site = resident(consortium.processes[first])
        kill(consortium.processes[first])
        gone = seconds_until(lambda: first not in consortium.connected())
        consortium.start_site(first)
        back = seconds_until(lambda: first in consortium.connected())
    figures = {
        "`train` beyond its work, s": f"{beyond:.1f}",
        "An exchange, median and 95th percentile, ms": f"{median(times):.1f}, {np.percentile(times, 95):.1f}",
        "A round in one process and deployed, ms": f"{1000 * each[0]:.0f}, {1000 * each[1]:.0f}",
        "Largest difference in a weight": f"{apart:g}",
        "Peak memory of the command and the server, MB": f"{command:,.0f}, {server:,.0f}",
        "Memory of an idle site, MB": f"{site:,.0f}",
        "Idle server and site, % of a core": f"{idle_server:.1f}, {idle_site:.1f}",
        "A killed site shows as gone after, s": f"{gone:.1f}",
        "Started again, it is connected after, s": f"{back:.1f}",
    }
    table("The credit model with default settings", ["Figure", title], figures.items())


def speed() -> None:
    measure("4 sites", 4)


def crowd() -> None:
    measure("20 sites", 20)


def distant() -> None:
    measure("4 sites, 50 ms each way", 4, delay=50)


def memory() -> None:
    rows = []
    for sites in (2, 4, 8):
        with deployment() as consortium:
            consortium.launch(files(sized(consortium.folder / "local", [200] * sites)))
            settings = ["model.hidden=[2048,2048]", "training.rounds=3", "training.local_epochs=1"]
            consortium.unfed(
                "deploy", "agree", consortium.project, *COLUMNS, *(f"--set={s}" for s in settings)
            )
            rows.append([sites, *(f"{peak:,.0f}" for peak in train(consortium)[1])])
    table(
        "3 rounds of an MLP with 4.3 million weights: peak memory in MB", ["Sites", "Command", "Server"], rows
    )


def shell(namespace: Namespace, *lines: str) -> None:
    subprocess.run([*namespace.enter, "sh", "-ec", "\n".join(lines)], check=True)


def linked(hub: Namespace, number: int) -> Namespace:
    """A namespace whose one link leads to the hub, and whose one route leads to the server."""
    site, link, net = Namespace(inside=hub), f"link{number}", f"198.18.{number}"
    shell(hub, f"ip link add {link} type veth peer name {link} netns {site.holder.pid}")
    for end, namespace in enumerate((hub, site), 1):
        shell(
            namespace,
            f"ip address add {net}.{end}/30 dev {link}",
            f"echo 1 > /proc/sys/net/ipv4/conf/{link}/route_localnet",
            f"ip link set {link} up",
        )
    shell(
        site,
        "ip address del 127.0.0.1/8 dev lo",
        "ip address add 127.0.0.1/32 dev lo",
        f"ip route add {SERVER}/32 via {net}.1",
    )
    return site


def partition(total: int = 100, cut_seconds: int = 20) -> None:
    with deployment() as consortium:
        settings = FEDAVG | {"training.rounds": total, "training.local_epochs": 1}
        local, hub, project = (
            banks(consortium.folder / "local", 0, settings),
            consortium.namespace,
            consortium.project,
        )
        namespaces = {name: linked(hub, number) for number, name in enumerate(local.settings.sites)}
        victim = next(iter(namespaces))
        consortium.launch(files(local), host=SERVER, namespaces=namespaces)
        consortium.unfed(
            "deploy", "agree", project, *COLUMNS, *(f"--set={k}={v}" for k, v in settings.items())
        )
        consortium.begin("train", "train", project)
        eventually(lambda: trainings(consortium, victim) >= 10, "ten rounds")
        shell(hub, "ip link set link0 down")
        gone = seconds_until(lambda: victim not in consortium.connected())
        time.sleep(cut_seconds - gone)
        shell(hub, "ip link set link0 up")
        back = seconds_until(lambda: victim in consortium.connected())
        consortium.result("train")
        local.train(settings={"erasure.standbys": False})
        apart = np.abs(Project(project).model().weights - local.model().weights).max()
        for namespace in namespaces.values():
            namespace.close()
    table(
        f"Each site in its own network namespace; one is cut off for {cut_seconds} s during training",
        ["Shown as gone after, s", "Connected again after, s", "Largest difference in a weight"],
        [[f"{gone:.1f}", f"{back:.1f}", f"{apart:g}"]],
    )


if __name__ == "__main__":
    run(speed, memory, crowd, distant, partition)
