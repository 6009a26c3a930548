"""Sending tasks over any engine, and dropping a bad reply whole."""

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, Protocol

from unfed.errors import RefusedError
from unfed.protocol.masking import Masked, TooWide
from unfed.protocol.messages import Consent, GetStatus, SiteStatus
from unfed.protocol.sums import SumTask
from unfed.protocol.tasks import Task

_log = logging.getLogger(__name__)


class Engine(Protocol):
    """Carries tasks to the sites and replies back."""

    faults: dict[str, str]
    """Why each site was last left out, where that is known."""

    def run[R](self, tasks: Mapping[str, Task[R]]) -> Iterator[tuple[str, R]]:
        """The replies, one at a time. A site that gave none in time is left out."""

    def wait_for(self, sites: Collection[str], seconds: float) -> bool:
        """Whether all those sites can take tasks, now or within that time."""

    def close(self) -> None: ...


class Exchange:
    def __init__(self, engine: Engine) -> None:
        self.engine, self.faults = engine, engine.faults
        self.consents: dict[str, Consent] = {}
        """Of the sites whose latest status came, and named no problem."""

    def replies[R](self, tasks: Mapping[str, Task[R]]) -> Iterator[tuple[str, R]]:
        for site, task in tasks.items():
            self.faults.pop(site, None)
            if isinstance(task, GetStatus):
                self.consents.pop(site, None)
        if tasks and _log.isEnabledFor(logging.DEBUG):
            _log.debug("%s to %s", type(next(iter(tasks.values()))).__name__, ", ".join(sorted(tasks)))
        for site, reply in self.engine.run(tasks):
            if (fault := _fault(tasks[site], reply)) is not None:
                self.drop(site, fault)
                continue
            if isinstance(reply, SiteStatus) and reply.problem is None:
                self.consents[site] = reply.consent
            yield site, reply
            del reply  # before the next is worked out

    def drop(self, site: str, fault: str) -> None:
        _log.info("Dropped the reply of %s. %s", site, fault)
        self.faults[site] = fault

    def fault(self, site: str) -> str:
        return self.faults.get(site, "It did not answer.")

    def unanswered(self, sites: Iterable[str], stake: str) -> RefusedError:
        reasons = "".join(f"Site {site}: {self.fault(site)}\n" for site in sorted(sites))
        return RefusedError(f"{reasons}{stake} Put that right and run the command again.")


def _fault(task: Any, reply: Any) -> str | None:
    masked = isinstance(task, SumTask) and task.masking is not None
    if not isinstance(reply, Masked | TooWide if masked else task.__orig_bases__[0].__args__[0]):
        return "Its reply was of the wrong type."
    if isinstance(reply, TooWide) or (reply.fits(task) if masked else task.possible(reply)):
        return None
    return "Its reply had the wrong shape or impossible numbers."
