"""Telling a site's operator what it allows, who is in the consortium, and what waits for approval."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress

from unfed.deploy.station import Station, log_entries
from unfed.errors import UnfedError


class Console:
    """It says each thing at the start, and again when it changes."""

    def __init__(self, station: Station, say: Callable[[str], None]) -> None:
        self._station, self._say = station, say
        self._standing: list[str] = []
        self._left: list[str] = []
        self._logged = self._log_size()

    def refresh(self) -> None:
        with suppress(UnfedError, OSError):  # the next task is refused with the reason
            before, self._standing = self._standing, [*self._notices()]
            for notice in self._standing:
                if notice not in before:
                    self._say(notice)

    def _notices(self) -> Iterator[str]:
        station, policy = self._station, self._station.policy
        allowed = [*sorted(policy.allows), *["statistics"] * policy.statistics]
        yield f"Beyond masked sums, it allows: {', '.join(allowed) or 'nothing'}."
        if policy.require_approval:
            yield "It runs only what you have approved."
        if (roster := station.roster())["fingerprint"]:
            yield f"The roster is {', '.join(roster['members'])}, with the fingerprint {roster['fingerprint']}."
        if left := self._stated_to_have_left():
            yield f"The coordinator states that these sites are erased, or being erased: {', '.join(left)}."
        if policy.require_approval and (changes := station.asked()):
            parts = ", ".join(dict.fromkeys(change.setting.partition(".")[0] for change in changes))
            yield (
                f"The coordinator waits for your approval ({parts}). "
                f"To read what it asks: unfed deploy approve {shlex.quote(str(station.folder))}"
            )

    def _stated_to_have_left(self) -> list[str]:
        """In the tasks since the last look, so that one which is stated only briefly shows too."""
        if (size := self._log_size()) != self._logged:
            with self._station.log_file.open("rb") as log:
                log.seek(start := self._logged if self._logged < size else 0)  # it may have been rotated
                *lines, _ = log.read().split(b"\n")
            self._logged = start + sum(map(len, lines)) + len(lines)
            if offers := [entry for entry in log_entries(lines) if entry["task"] == "OfferKey"]:
                self._left = sorted({site for entry in offers for site in entry["asked"]["left"]})
        return self._left

    def _log_size(self) -> int:
        return self._station.log_file.stat().st_size if self._station.log_file.exists() else 0
