"""What a real deployment costs, with real processes and mutual TLS. Run it on a quiet machine.

python benchmarks/deployment.py [overhead] [memory] [crowd] [partition]

Everything runs in network namespaces that it makes itself, which reach nothing outside.
"""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import groupby
from pathlib import Path
from statistics import median

import numpy as np
import psutil
from setups import CREDIT_COLUMNS, IMAGES, banks, run, scratch, table

from unfed import Project

sys.path.append(str(Path(__file__).parents[1] / "tests" / "deployment"))
from harness import Consortium, Namespace, eventually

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


def overhead() -> None:
    rows = []
    with deployment() as consortium:
        local = banks(consortium.folder / "local", 0)
        consortium.launch(files(local), "--standbys")
        consortium.unfed("deploy", "agree", consortium.project, *COLUMNS)
        for standbys, total in ((True, 30), (False, 60)):
            settings = {"training.rounds": total, "erasure.standbys": standbys}
            here, began = local.train(settings=settings), time.perf_counter()
            changes = [f"--set={key}={str(value).lower()}" for key, value in settings.items()]
            there = consortium.unfed("train", consortium.project, *changes)
            start_up = time.perf_counter() - began - there["seconds"]
            each = [
                median(one["seconds"] for one in rounds(p)[-30:]) for p in (local.folder, consortium.project)
            ]
            seconds = [*each, each[1] - each[0], (there["seconds"] - here.seconds) / 30]
            apart = np.abs(Project(consortium.project).model().weights - local.model().weights).max()
            rows.append(
                [
                    "on" if standbys else "off",
                    *(f"{s:.3f}" for s in seconds),
                    f"{start_up:.1f}",
                    f"{apart:.0e}",
                ]
            )
    headings = ["Standbys", "Round in process", "Round deployed", "Overhead a round", "With checkpoints"]
    table(
        "The credit model at 4 sites, in seconds; rounds are medians of 30",
        [*headings, "Start and end of a command", "Largest difference in a weight"],
        rows,
    )


def resident(process: subprocess.Popen) -> float:
    """Megabytes, with all its children."""
    total = 0
    with suppress(psutil.NoSuchProcess):
        for one in (parent := psutil.Process(process.pid), *parent.children(recursive=True)):
            total += one.memory_info().rss
    return total / 1e6


def peaks(sites: int, total: int) -> list[np.ndarray]:
    """For each round of resnet18, the most megabytes that the coordinator, the server and one site held."""
    with deployment() as consortium, np.load(IMAGES["blood_cells"]) as cells:
        data = {f"site-{at}": consortium.folder / f"{at}.npz" for at in range(sites)}
        for at, path in enumerate(data.values()):
            np.savez(
                path, **{key: cells[key][24 * at : 24 * (at + 1)] for key in ("train_images", "train_labels")}
            )
        consortium.launch(data, "--min-group=1")
        settings = ["model.kind=resnet18", f"training.rounds={total}", "training.local_epochs=1"]
        consortium.unfed("deploy", "agree", consortium.project, *(f"--set={one}" for one in settings))
        command, found = consortium.begin("train", "train", consortium.project), {}
        while command.poll() is None:
            now = [resident(consortium.processes[name]) for name in ("train", "server", "site-0")]
            number = trainings(consortium, "site-0")
            found[number] = np.maximum(found.get(number, 0), now)
            time.sleep(0.1)
        consortium.result("train")
    return [found[number] for number in range(1, total + 1)]


def highest(some: list[np.ndarray]) -> list[str]:
    return [f"{peak:,.0f}" for peak in np.max(some, 0)]


def memory(total: int = 36, step: int = 6) -> None:
    found = peaks(4, total)
    table(
        "resnet18 at 4 sites of 24 images: peak resident memory in MB",
        ["Rounds", "Coordinator", "Server", "One site"],
        [[f"{at + 1} to {at + step}", *highest(found[at : at + step])] for at in range(0, total, step)],
    )


def crowd(total: int = 4) -> None:
    table(
        f"{total} rounds of resnet18 at sites of 24 images: peak resident memory in MB",
        ["Sites", "Coordinator", "Server", "One site"],
        ([sites, *highest(peaks(sites, total))] for sites in (2, 4, 8)),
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


def partition(total: int = 300, cut_seconds: int = 20) -> None:
    with deployment() as consortium:
        data, hub = files(banks(consortium.folder / "local", 0)), consortium.namespace
        namespaces = {name: linked(hub, number) for number, name in enumerate(data)}
        victim, project = next(iter(data)), consortium.project
        consortium.launch(data, "--standbys", host=SERVER, namespaces=namespaces)
        changes = [
            f"--set=training.rounds={total}",
            "--set=deployment.timeout=10",
            "--set=training.local_epochs=1",
        ]
        consortium.unfed("deploy", "agree", project, *COLUMNS, *changes)
        consortium.begin("train", "train", project)
        eventually(lambda: trainings(consortium, victim) >= 10, "ten rounds")
        shell(hub, "ip link set link0 down")
        time.sleep(cut_seconds)
        shell(hub, "ip link set link0 up")
        consortium.result("train")
        record, leaver = rounds(project), [*data][-1]
        found = consortium.unfed("compare", project, "--site", leaver, "--methods=standby,retrain")
        for namespace in namespaces.values():
            namespace.close()

    def part(entry: dict) -> str:
        return (
            "absent"
            if victim in entry["absent"]
            else "silent"
            if victim in entry.get("silent", ())
            else "trains"
        )

    spans = [(how, list(some)) for how, some in groupby(record, part)]
    table(
        f"Each site in its own network namespace; {victim} is cut off for {cut_seconds} s",
        ["Rounds", victim, "Seconds in those rounds"],
        [
            [
                f"{some[0]['number']} to {some[-1]['number']}",
                how,
                f"{sum(one['seconds'] for one in some):.1f}",
            ]
            for how, some in spans
        ],
    )
    table(
        f"Erasing {leaver} afterwards: the standby against a replay of that record",
        ["Method", "AUC", "Drift from the retrain"],
        [[row["method"], f"{row['keep_auc']:.5f}", f"{row['drift']:.1e}"] for row in found["rows"]],
    )


if __name__ == "__main__":
    run(overhead, memory, crowd, partition)
