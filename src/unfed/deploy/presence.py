"""Which job reaches which site.

A site that restarts can't enter a job that is under way, so it gets a new one. The other sites stay in
theirs, and keep their data in memory.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from unfed.deploy.admin import Admin, CallError
from unfed.deploy.provision import SILENCE_SECONDS

# A site's job imports PyTorch before it answers.
_START_SECONDS = 120.0
_RECHECK_SECONDS = 1.0


@dataclass
class _Seat:
    job: str
    since: float
    """When the job was submitted, or the site last failed in it."""
    starting: bool = True
    ready: bool = False


class Presence:
    def __init__(self, admin: Admin, spool: Path, sites: Collection[str]) -> None:
        self._admin, self._spool, self._sites = admin, spool, sites
        self._seats: dict[str, _Seat] = {}
        self._checked: float | None = None

    def jobs(self, sites: Iterable[str]) -> dict[str, str]:
        """The job of each site that can take a task now. Only the first call waits for any."""
        sites = list(sites)
        if self._checked is None:
            self._admin.await_sites(self._sites)
            self._invite(self._sites)
            while starting := [site for site, seat in self._seats.items() if seat.starting]:
                self._ping(starting)
                time.sleep(0.1)
            self._checked = time.monotonic()
        elif time.monotonic() - self._checked > _RECHECK_SECONDS and any(map(self._is_away, sites)):
            away = [site for site in self._sites if self._is_away(site)]
            unreachable = self._ping([site for site in away if site in self._seats])
            self._invite([site for site in away if site in unreachable or site not in self._seats])
            self._checked = time.monotonic()
        return {site: self._seats[site].job for site in sites if not self._is_away(site)}

    def lose(self, site: str) -> None:
        self._seats[site].ready, self._seats[site].since = False, time.time()

    def _is_away(self, site: str) -> bool:
        return site not in self._seats or not self._seats[site].ready

    def _invite(self, sites: Collection[str]) -> None:
        """Start a job for those that have shown life since they last failed."""
        seen, now = self._admin.connected() if sites else {}, time.time()
        failed = {site: seat.since for site, seat in self._seats.items()}
        if alive := [site for site in sites if seen.get(site, 0) > failed.get(site, now - SILENCE_SECONDS)]:
            job = self._admin.submit(self._spool, alive)
            self._seats |= {site: _Seat(job, now) for site in alive}

    def _ping(self, sites: Iterable[str]) -> list[str]:
        """Seat those that are idle. Returns those that their job can't reach, and is not waiting for."""
        by_job, unreachable = defaultdict(list), []
        for site in sites:
            by_job[self._seats[site].job].append(site)
        for job, some in by_job.items():
            try:
                found = self._admin.command(job, "ping", {"sites": some})
            except CallError:  # commands fail until the job's process is up
                found = {"busy": dict.fromkeys(some), "joined": [] if self._admin.is_over(job) else some}
            for site, busy in found["busy"].items():
                seat = self._seats[site]
                if busy is not None:
                    seat.starting, seat.ready, seat.since = False, not busy, time.time()
                elif not seat.starting:
                    unreachable.append(site)
                elif site not in found["joined"] or time.time() - seat.since > _START_SECONDS:
                    seat.starting, seat.since = False, time.time()
        return unreachable
