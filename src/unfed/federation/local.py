"""The engine that runs every site in this process."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import cast

from unfed.errors import RefusedError
from unfed.models.device import choose_device
from unfed.protocol.messages import CheckLists, Purge
from unfed.protocol.tasks import Task
from unfed.runtime.progress import Progress, silent
from unfed.site.guard import Guard
from unfed.site.serving import serve
from unfed.site.site import Site, SiteSetup


class LocalEngine:
    def __init__(self, setups: Sequence[SiteSetup], progress: Progress = silent) -> None:
        for device in {setup.device for setup in setups}:
            choose_device(device)  # a wrong one is the operator's error, not a site's
        self._sites = {setup.name: Guard(setup) for setup in setups}
        for guard in self._sites.values():
            guard.site.loader.progress = progress
        self.faults: dict[str, str] = {}

    def site(self, name: str) -> Site:
        return self._sites[name].site

    def run[R](self, tasks: Mapping[str, Task[R]]) -> Iterator[tuple[str, R]]:
        names = sorted(tasks)
        if all(isinstance(task, Purge | CheckLists) for task in tasks.values()):
            return self._tend_state(tasks)
        replies = serve([(self._sites[name], tasks[name]) for name in names])
        # Not `zip`, which holds on to each reply while the next is worked out.
        return ((name, cast(R, next(replies))) for name in names)

    def _tend_state[R](self, orders: Mapping[str, Task[R]]) -> Iterator[tuple[str, R]]:
        """A site whose own state is damaged is left out, and stops nobody else."""
        for name in sorted(orders):
            try:
                yield name, cast(R, next(serve([(self._sites[name], orders[name])])))
            except RefusedError as error:
                self.faults[name] = str(error)

    def wait_for(self, sites: Collection[str], seconds: float) -> bool:
        return True

    def close(self) -> None:
        self._sites.clear()
