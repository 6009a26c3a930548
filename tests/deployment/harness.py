"""A consortium of real processes, in a network namespace that has nothing but loopback."""

import json
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

from unfed.deploy.station import Station

PATIENCE = 300


class NoNamespaceError(Exception):
    pass


def eventually(condition, what, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {seconds} s for {what}.")
        time.sleep(0.2)
    return found


def kill(process):
    """As a power cut would: it and all that it started, with no chance to tidy up."""
    import psutil

    with suppress(psutil.NoSuchProcess):
        if process.poll() is None:
            parent = psutil.Process(process.pid)
            for one in [parent, *parent.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    one.kill()
    process.wait()


@contextmanager
def paused(process):
    """As when its virtual machine is frozen for a snapshot: it and all that it started."""
    import psutil

    parent = psutil.Process(process.pid)
    family = [parent, *parent.children(recursive=True)]
    try:
        for one in family:
            with suppress(psutil.NoSuchProcess):
                one.suspend()
        yield
    finally:
        for one in family:
            with suppress(psutil.NoSuchProcess):
                one.resume()


class Namespace:
    def __init__(self, inside=None):
        if missing := [tool for tool in ("unshare", "nsenter", "ip") if not shutil.which(tool)]:
            raise NoNamespaceError(f"no network namespace can be made without {', '.join(missing)}")
        script = ["sh", "-c", "ip link set lo up && echo up && exec cat"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        for user in ([], ["--user", "--map-root-user"]):
            command = [*(inside.enter if inside else []), "unshare", *user, "--net", *script]
            self.holder = subprocess.Popen(command, **pipes)
            if self.holder.stdout.readline() == "up\n":
                break
            reason = self.holder.communicate()[1].strip()
        else:
            raise NoNamespaceError(f"no network namespace can be made: {reason}")
        self.user = ["--user", "--preserve-credentials"] if user or (inside and inside.user) else []
        self.enter = ["nsenter", f"--target={self.holder.pid}", *self.user, "--net"]

    def close(self):
        self.holder.communicate()


class Consortium:
    def __init__(self, folder):
        if find_spec("nvflare") is None:
            raise NoNamespaceError("nvflare is not installed")
        from unfed.deploy.coordinator import Deployment

        self.folder, self.project = folder, folder / "project"
        self.deployment = Deployment(self.project)
        self.namespace, self.processes = Namespace(), {}

    def start(self, name, *arguments, namespace=None, stdin=subprocess.DEVNULL):
        command = [*(namespace or self.namespace).enter, sys.executable, *map(str, arguments)]
        with (self.folder / f"{name}.out").open("w") as out, (self.folder / f"{name}.err").open("w") as err:
            self.processes[name] = subprocess.Popen(command, stdin=stdin, stdout=out, stderr=err)
        return self.processes[name]

    def result(self, name, status=0):
        """The JSON object that the process printed, once it has ended."""
        found = self.processes[name].wait(3 * PATIENCE)
        assert found == status, (self.folder / f"{name}.err").read_text()
        return json.loads((self.folder / f"{name}.out").read_text())

    def begin(self, name, *arguments, namespace=None):
        return self.start(name, "-m", "unfed", *arguments, "--json", namespace=namespace)

    def unfed(self, *arguments, status=0):
        self.begin("command", *arguments)
        return self.result("command", status)

    def start_server(self):
        server = self.begin("server", "deploy", "server", self.project)
        said = self.folder / "server.err"
        eventually(lambda: "is up" in said.read_text() or server.poll() is not None, "the server")
        assert server.poll() is None, said.read_text()

    def start_site(self, name, *options, namespace=None):
        return self.begin(name, "deploy", "site", self.folder / name, *options, namespace=namespace)

    def launch(self, data, *options, host="localhost", namespaces=None, proxies=None, own_keys=()):
        """Make the kits, and start the server and a site for each data file."""
        names = [f"--site={name}" for name in data if name not in own_keys]
        kits = self.unfed("deploy", "init", self.project, *names, "--host", host)["kits"]
        self.start_server()
        for name in own_keys:
            kits[name] = self.kit_by_request(name)
        for name, path in data.items():
            namespace = (namespaces or {}).get(name)
            if name in (proxies or {}):
                Station(self.folder / name).configure(Path(kits[name]), data=path, proxy=proxies[name])
            self.start_site(name, "--kit", kits[name], "--data", path, *options, namespace=namespace)
        self.await_sites(data)

    def kit_by_request(self, name):
        """As for a site on another machine, although the server binds only loopback."""
        roll = self.deployment.home.roll()
        self.deployment.home.save(roll.model_copy(update={"sites": (*roll.sites, name)}))
        request = self.unfed("deploy", "request", self.folder / name, "--name", name)["request"]
        return self.unfed("deploy", "sign", self.project, request, "--yes")["kit"]

    def status(self):
        return self.unfed("deploy", "status", self.project)["sites"]

    def connected(self):
        return {site for site, standing in self.deployment.status().sites.items() if standing.connected}

    def await_sites(self, names):
        eventually(lambda: {*names} <= self.connected(), names)

    def said(self, name):
        return (self.folder / f"{name}.err").read_text()

    def close(self):
        for process in self.processes.values():
            kill(process)
        self.namespace.close()
