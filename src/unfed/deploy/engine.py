"""The engine that reaches each site on its own machine."""

import secrets
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from unfed.deploy.control import Control
from unfed.deploy.home import Home
from unfed.errors import InputError, RefusedError, UnfedError
from unfed.federation.local import LocalEngine
from unfed.protocol import wire
from unfed.protocol.messages import ListPeople
from unfed.protocol.sums import SumTask
from unfed.protocol.tasks import Task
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
        self._invited, self._removed = {*home.roll().sites}, {*home.roll().removed}
        self._here = LocalEngine([setup for setup in setups if setup.name == TEST_SITE])
        self._control: Control | None = None
        self._rehearsing: dict[str, str] = {}
        """By site, the worker that holds a rehearsal's list of people, which is on no disk."""
        self.faults: dict[str, str] = {}

    def run[R](self, tasks: Mapping[str, Task[R]]) -> Iterator[tuple[str, R]]:
        remote = {site: task for site, task in tasks.items() if site != TEST_SITE}
        replies = self._exchange(remote) if remote else {}
        for site in sorted(tasks):
            if site == TEST_SITE:
                yield from self._here.run({site: tasks[site]})
            elif site in replies and (reply := self._read(site, replies[site])) is not None:
                yield site, reply

    def wait_for(self, sites: Collection[str], seconds: float) -> bool:
        """True as soon as all those sites can take tasks, and False after that many seconds.

        A site that was removed can never come back, so it is not waited for.
        """
        remote = {*sites} - {TEST_SITE}
        return remote <= self._invited and self._connect().wait_for(remote, seconds)

    def close(self) -> None:
        if self._control is None:
            return
        self._control.close()
        if gone := (self._state.erased_sites - {*self._state.unconfirmed}) & self._invited:
            self._home.lock_out(gone)

    def _connect(self) -> Control:
        if self._control is None:
            self._control = Control(self._home)
            self._home.spool.mkdir(mode=0o700, exist_ok=True)
            self._control.spool.mkdir(mode=0o700)
        return self._control

    def _exchange(self, tasks: Mapping[str, Task[Any]]) -> dict[str, Path]:
        """Returns the spool file of each reply that came."""
        control, files, errands = self._connect(), dict[int, Path](), []
        for site, task in tasks.items():
            if site in self._removed:
                self.faults[site] = "It was removed, and can't connect again." + (
                    "" if site in self._state.erased_sites else f" `unfed forget --site {site}` erases it."
                )
                continue
            if id(task) not in files:
                files[id(task)] = control.spool / secrets.token_hex(8)
                files[id(task)].write_bytes(wire.encode(task))
            errands.append({"site": site, "task": files[id(task)].name, "limit": _size_limit(task)})

        replies = {}
        for errand, outcome in zip(errands, control.carry(errands, self._timeout), strict=True):
            site, reply = str(errand["site"]), control.spool / outcome["name"]
            if (
                fault := outcome.get("fault") or self._lost_list(site, tasks[site], outcome["worker"])
            ) is None:
                replies[site] = reply
            else:
                self.faults[site] = fault
                reply.unlink(missing_ok=True)
        for path in files.values():
            path.unlink()
        return replies

    def _lost_list(self, site: str, task: Task[Any], worker: str) -> str | None:
        """A new worker would answer as though the rehearsal erased nobody."""
        if isinstance(task, ListPeople) and not task.remember:
            self._rehearsing.setdefault(site, worker)
        if self._rehearsing.get(site, worker) != worker:
            return "It restarted, and no longer knows whom this rehearsal is about."
        return None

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
