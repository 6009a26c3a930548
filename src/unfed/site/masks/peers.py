"""What a site remembers of the consortium: each member's signing key, and the cohorts that it has belonged to."""

import hashlib
import json
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from unfed.errors import RefusedError, unknown
from unfed.site.state.folder import SiteFolder, from_tensor, to_tensor

if TYPE_CHECKING:  # a site's console reads this file, and should not load PyTorch for that
    from unfed.protocol.masking import Roster

_FILE = "peers"


class Peers:
    """The coordinator runs the certificate authority, so it can't vouch for a key. Each is pinned at first use."""

    def __init__(self, folder: SiteFolder | None) -> None:
        """Without a folder, nothing outlasts the object."""
        self._folder = folder
        stored = from_tensor(tensors["json"]) if folder and (tensors := folder.read(_FILE)) else {}
        self.keys: dict[str, str] = stored.get("keys", {})
        self.members: list[str] = stored.get("members", [])
        self.cohorts: set[frozenset[str]] = {*map(frozenset, stored.get("cohorts", ()))}
        self._saved = self._as_json()

    @property
    def fingerprint(self) -> str:
        """Sites that show the same one know the same members by the same keys."""
        digest = hashlib.sha256(json.dumps([(site, self.keys.get(site)) for site in self.members]).encode())
        return " ".join(digest.hexdigest()[at : at + 4] for at in range(0, 32, 4))

    def accept(self, roster: Roster, keys: Mapping[str, str], *, may_shrink: bool = False) -> None:
        """A roster may gain members. Unless it `may_shrink`, it loses only those that are erased."""
        if swapped := sorted(site for site, key in keys.items() if self.keys.get(site, key) != key):
            raise RefusedError(
                f"It knows {swapped[0]} by another key. If the operator of {swapped[0]} confirms having a new one, "
                f"this site's operator can run `unfed deploy roster --new-key {swapped[0]}`."
            )
        named = {*roster.members, *roster.left}
        if self.cohorts and not may_shrink and not any(cohort <= named for cohort in self.cohorts):
            lacking = min((cohort - named for cohort in self.cohorts), key=len)
            raise RefusedError(
                f"It refused a roster that leaves out {', '.join(sorted(lacking))}. "
                "Its operator can agree, with `unfed deploy site --allow absences`."
            )
        if not self.cohorts:  # a site that is new, or that was not masking yet, takes the ledger's word
            self.cohorts |= {*map(frozenset, roster.cohorts)}
        self.keys |= keys
        self.members = sorted({*roster.members} - {*roster.left})
        self.remember(roster.members)

    def remember(self, cohort: Collection[str]) -> None:
        self.cohorts.add(frozenset(cohort))
        self._save()

    def expect_new_key(self, site: str) -> None:
        if site not in self.keys:
            raise unknown("site", site, sorted(self.keys))
        del self.keys[site]
        self._save()

    def _as_json(self) -> dict[str, object]:
        return {
            "keys": dict(self.keys),
            "members": self.members,
            "cohorts": sorted(map(sorted, self.cohorts)),
        }

    def _save(self) -> None:
        if self._folder is not None and (now := self._as_json()) != self._saved:
            self._folder.write(_FILE, {"json": to_tensor(now)})
            self._saved = now
