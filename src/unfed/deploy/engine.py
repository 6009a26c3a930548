"""The engine that reaches each site on its own machine."""

import secrets
import shutil
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from unfed.deploy.admin import Admin, lock_out
from unfed.deploy.home import Home
from unfed.deploy.presence import Presence
from unfed.deploy.process import holding
from unfed.deploy.protocol import LEASE
from unfed.errors import InputError, RefusedError, UnfedError
from unfed.federation.local import LocalEngine
from unfed.protocol import wire
from unfed.protocol.sums import SumTask
from unfed.protocol.tasks import R, Task
from unfed.protocol.view import TEST_SITE
from unfed.site.site import SiteSetup
from unfed.store.state import State

_LONGEST_ERROR = 500


class FlareEngine:
    """It connects when it is first needed. Replies wait on disk, and are read one at a time."""

    def __init__(self, home: Home, setups: Sequence[SiteSetup], timeout: float, state: State) -> None:
        remote = [setup for setup in setups if setup.name != TEST_SITE]
        if any(setup.id_list for setup in remote):
            raise InputError(
                "In a deployment, ids never reach the coordinator. Each site's operator enters them with "
                "`unfed deploy erase`; then run this command with --waiting in place of --ids."
            )
        if with_path := [setup.name for setup in remote if setup.source is not None]:
            raise InputError(
                f"Site {with_path[0]} has a path, but in a deployment each site names its own data. "
                'Set it to "" in unfed.toml. A new site comes in with `unfed deploy add`.'
            )
        self._home, self._timeout, self._state = home, timeout, state
        self._sites = {setup.name for setup in remote} & {*home.roll().sites}
        self._removed = {*home.roll().removed} - state.erased_sites
        self._here = LocalEngine([setup for setup in setups if setup.name == TEST_SITE])
        self._spool = home.spool / secrets.token_hex(8)
        self._exits = ExitStack()
        self._link: tuple[Admin, Presence] | None = None
        self.faults: dict[str, str] = {}

    def run(self, tasks: Mapping[str, Task[R]]) -> Iterator[tuple[str, R]]:
        remote = {site: task for site, task in tasks.items() if site != TEST_SITE}
        replies = self._exchange(remote) if remote else {}
        for site in sorted(tasks):
            if site == TEST_SITE:
                yield from self._here.run({site: tasks[site]})
            elif site in replies and (reply := self._read(site, replies[site])) is not None:
                yield site, reply

    def wait_for(self, sites: Collection[str], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not (back := self._connect()[1].jobs(sites).keys() >= {*sites}) and time.monotonic() < deadline:
            time.sleep(0.5)
        return back

    def close(self) -> None:
        self._exits.close()
        if self._link is None:
            return
        admin, _ = self._link
        shutil.rmtree(self._spool, ignore_errors=True)
        with suppress(RefusedError):  # a server that has stopped learns of it when it starts
            if gone := (self._state.erased_sites - {*self._state.unconfirmed}) & {*self._home.roll().sites}:
                lock_out(self._home, gone, admin)
        admin.close()

    def _connect(self) -> tuple[Admin, Presence]:
        if self._link is None:
            admin = Admin(self._home)
            self._link = admin, Presence(admin, self._spool, self._sites)
            shutil.rmtree(self._home.spool, ignore_errors=True)  # what a killed command left
            self._spool.mkdir(mode=0o700, parents=True)
            self._exits.enter_context(holding(self._spool / LEASE, "This command"))
        return self._link

    def _exchange(self, tasks: Mapping[str, Task[Any]]) -> dict[str, Path]:
        """Returns the spool file of each reply that came."""
        admin, presence = self._connect()
        jobs = presence.jobs(tasks)
        for site in tasks.keys() - jobs.keys():
            self.faults[site] = (
                f"It was removed, and can't connect again. `unfed forget --site {site}` erases it."
                if site in self._removed
                else "It is not connected. `unfed deploy status` shows who is."
            )
        files: dict[int, Path] = {}
        starts, sites = defaultdict(list), {}
        for site, job in jobs.items():
            if id(task := tasks[site]) not in files:
                files[id(task)] = self._spool / secrets.token_hex(8)
                files[id(task)].write_bytes(wire.encode(task))
            sites[name := secrets.token_hex(8)] = site
            errand = {"id": name, "site": site, "task": files[id(task)].name, "limit": _size_limit(task)}
            starts[job].append(errand | {"timeout": self._timeout})

        replies = {}
        while sites:
            for job in {jobs[site] for site in sites.values()}:
                # Every job is set to work before any is waited for.
                alone = starts.keys() <= {job}
                awaited = [name for name, site in sites.items() if jobs[site] == job and alone]
                order = {"start": starts.pop(job, []), "wait": awaited}
                for name, fault in admin.command(job, "carry", order)["over"].items():
                    site = sites.pop(name)
                    if fault is None:
                        replies[site] = self._spool / name
                    else:
                        self.faults[site] = fault
                        presence.lose(site)
        for path in files.values():
            path.unlink()
        return replies

    def _read(self, site: str, path: Path) -> Any:
        try:
            reply = wire.decode(path.read_bytes())
        except wire.GarbledError:
            reply = RefusedError("Its reply could not be read. Install the same version of unfed everywhere.")
        finally:
            path.unlink()
        if isinstance(reply, UnfedError):
            self.faults[site] = str(reply)[:_LONGEST_ERROR]
            return None
        return reply


def _size_limit(task: Task[Any]) -> int:
    """The most bytes that a reply may have. A larger one is never read."""
    return 2**20 + 8 * task.size if isinstance(task, SumTask) else 2**28
