"""The engine that runs every site in this process."""

from collections.abc import Iterator, Mapping, Sequence
from typing import cast

from unfed.models.inference import choose_device
from unfed.models.model import Model
from unfed.site.census import IdList
from unfed.site.site import Site, SiteSetup, serve
from unfed.site.state import SiteState
from unfed.tasks import R, Task

__all__ = ["IdList", "LocalEngine", "SiteSetup", "SiteState", "personal_model"]


class LocalEngine:
    def __init__(self, setups: Sequence[SiteSetup]) -> None:
        for device in {setup.device for setup in setups}:
            choose_device(device)  # a wrong one is the operator's error, not a site's
        self._sites = {setup.name: Site(setup) for setup in setups}
        self.faults: dict[str, str] = {}

    def run(self, tasks: Mapping[str, Task[R]]) -> Iterator[tuple[str, R]]:
        names = sorted(tasks)
        replies = serve([(self._sites[name], tasks[name]) for name in names])
        return zip(names, cast(Iterator[R], replies), strict=True)

    def close(self) -> None:
        self._sites.clear()


def personal_model(setup: SiteSetup, parent: str) -> Model | None:
    """The personal model of a site on this machine, for its operator. No task can fetch one."""
    return SiteState(setup.name, setup.folder).personal_model(parent)


def share_lists(setups: Sequence[SiteSetup]) -> None:
    """Tell a new site on this machine whom the others have erased, so that it does not bring them back."""
    states = [SiteState(setup.name, setup.folder) for setup in setups]
    if (donor := next((state for state in states if state.has_lists()), None)) is not None:
        for state in states:
            state.inherit(donor)
