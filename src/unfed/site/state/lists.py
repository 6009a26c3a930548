"""The lists of people that a site keeps: one for each request, and those that its operator has entered.

A list holds keyed hashes, and no id. It is known by a random token, which an entry hands on to its request.
"""

import base64
import binascii
import hashlib
import secrets
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING

import numpy as np
import safetensors.numpy

from unfed.runtime.tensors import Array
from unfed.site.state.folder import SiteFolder, from_tensor, to_tensor

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV


@dataclass(frozen=True, eq=False)
class IdHashes:
    """Ids under a site's key."""

    exact: Array
    loose: Array
    """Of each id without its letter case, punctuation and leading zeros."""

    def __len__(self) -> int:
        return len(self.exact)

    def __getitem__(self, chosen: Array) -> IdHashes:
        return IdHashes(self.exact[chosen], self.loose[chosen])

    @classmethod
    def join(cls, parts: Iterable[IdHashes]) -> IdHashes:
        parts = [NOBODY, *parts]
        return cls(np.concatenate([p.exact for p in parts]), np.concatenate([p.loose for p in parts]))

    def distinct(self) -> IdHashes:
        return self[np.unique(self.exact, return_index=True)[1]]

    def without(self, exact: Array) -> IdHashes:
        return self[~np.isin(self.exact, exact)]

    def tensors(self, name: str) -> dict[str, Array]:
        return {name: self.exact, f"{name}_loose": self.loose}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Array], name: str) -> IdHashes:
        # Format 1 has exact hashes only. They stand in rightly for every id that is its own loose form.
        return cls(tensors[name], tensors.get(f"{name}_loose", tensors[name]))


NOBODY = IdHashes(np.empty(0, np.uint64), np.empty(0, np.uint64))


@dataclass(frozen=True, eq=False)
class PeopleList:
    entered: IdHashes
    matched: Mapping[str, Array]
    """For each site, which of the ids were of people whom it knew. An id that matched nowhere bars nobody."""
    only_there: bool
    """Whether the request meant those sites' people alone, whatever `data.ids` says."""

    def tensors(self) -> dict[str, Array]:
        matched = np.array([*self.matched.values()], bool).reshape(len(self.matched), len(self.entered))
        about = {"sites": to_tensor([*self.matched]), "only_there": np.array([self.only_there])}
        return self.entered.tensors("people") | about | {"matched": matched}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Array], asked: Iterable[str]) -> PeopleList:
        """Format 1 does not say where an id matched. It barred every id at each site that was `asked`."""
        entered = IdHashes.from_tensors(tensors, "people")
        if "sites" not in tensors:
            return cls(entered, dict.fromkeys(asked, np.ones(len(entered), bool)), False)
        matched = dict(zip(from_tensor(tensors["sites"]), tensors["matched"], strict=True))
        return cls(entered, matched, bool(tensors["only_there"][0]))

    def at(self, site: str) -> IdHashes:
        return self.entered[self.matched[site]] if site in self.matched else NOBODY

    def anywhere(self) -> IdHashes:
        """Those who are also meant at every other site, if ids are shared."""
        if self.only_there or not self.matched:
            return NOBODY
        return self.entered[np.any([*self.matched.values()], 0)]


@dataclass(frozen=True, eq=False)
class Entry:
    """People whom the site's operator has entered, and who wait for the coordinator to erase them."""

    people: IdHashes
    reference: str
    received: date | None
    held_back: Array | None
    """Of a list given in advance, which ids had not been trained on. Their rows stay out from the start."""

    @property
    def in_advance(self) -> bool:
        return self.held_back is not None


class Lists:
    def __init__(self, site: str, folder: SiteFolder) -> None:
        self._site, self._folder = site, folder
        self._known: dict[str, PeopleList] = {}

    def get(self, token: str) -> PeopleList | None:
        if token not in self._known:
            # In this order, since a purge may be renaming the first to the second.
            tensors = self._folder.read(f"listed-{token}") or self._folder.read(f"erased-{token}")
            if tensors is None:
                return None
            self._known[token] = PeopleList.from_tensors(tensors, [self._site])
        return self._known[token]

    def put(self, token: str, people: PeopleList, *, remember: bool) -> None:
        """A stored list is never replaced. One that is not remembered lasts as long as this object."""
        if token not in self.stored():
            self._keep(token, people, remember=remember)

    def put_entry(self, token: str, people: PeopleList, *, remember: bool) -> None:
        """It replaces a list that a crash left without a request: more of its people may have arrived since."""
        if not self._folder.has(f"erased-{token}"):
            self._keep(token, people, remember=remember)

    def _keep(self, token: str, people: PeopleList, *, remember: bool) -> None:
        self._known[token] = people
        if remember:
            self._folder.write(f"listed-{token}", people.tensors())

    def encrypted(self, token: str, asked: Collection[str]) -> str | None:
        """A copy for the ledger, which only this key opens. `asked` are the sites that the request reached."""
        tensors = self._folder.read(f"listed-{token}") or self._folder.read(f"erased-{token}")
        if tensors is None:
            return None
        content = safetensors.numpy.save(PeopleList.from_tensors(tensors, asked).tensors())
        return base64.b64encode(self._cipher().encrypt(content, [token.encode()])).decode()

    def restore(self, token: str, copies: Iterable[str]) -> None:
        """From whichever of the ledger's copies this key opens."""
        from cryptography.exceptions import InvalidTag

        for copy in copies:
            with suppress(InvalidTag, binascii.Error):
                content = self._cipher().decrypt(base64.b64decode(copy), [token.encode()])
                self.put(token, PeopleList.from_tensors(safetensors.numpy.load(content), ()), remember=True)

    def _cipher(self) -> AESSIV:
        """It needs no nonce, so sites that share a key and a list give the ledger one copy between them."""
        from cryptography.hazmat.primitives.ciphers.aead import AESSIV  # slow to import

        return AESSIV(hashlib.blake2b(key=self._folder.key, person=b"unfed.list").digest())

    def stored(self) -> set[str]:
        return {*self._folder.names("listed-"), *self.erased()}

    def erased(self) -> list[str]:
        """The requests that hold for good. Their people stay out whatever a task says."""
        return self._folder.names("erased-")

    def barred(self, tokens: Iterable[str], *, shared_ids: bool) -> IdHashes:
        """The people of this site whom those requests cover."""
        lists = self._each(tokens)
        elsewhere = [people.anywhere() for people in lists] if shared_ids else []
        return IdHashes.join([*(people.at(self._site) for people in lists), *elsewhere])

    def kept_out(self, *, shared_ids: bool) -> IdHashes:
        """Those who are erased for good, and those whom the operator has listed before they could train."""
        held = [
            entry.people[entry.held_back] for entry in self.entries().values() if entry.held_back is not None
        ]
        return IdHashes.join([self.barred(self.erased(), shared_ids=shared_ids), *held])

    def anywhere(self, tokens: Iterable[str]) -> IdHashes:
        return IdHashes.join(people.anywhere() for people in self._each(tokens))

    def settle(self, erased: Collection[str], pending: Collection[str]) -> None:
        """Make the lists of `erased` hold for good, and drop those of requests that were withdrawn."""
        folder = self._folder
        for token in {*folder.names("listed-")} & {*erased}:
            folder.file(f"listed-{token}").replace(folder.file(f"erased-{token}"))
        for token in {*folder.names("waiting-")} & {*self.erased()}:
            folder.file(f"waiting-{token}").unlink()
        folder.drop("listed-", keep=pending)

    def add_waiting(
        self,
        people: IdHashes,
        reference: str | None = None,
        received: date | None = None,
        held_back: Array | None = None,
    ) -> str:
        """Make an entry, and return its token."""
        token, about = (
            secrets.token_hex(8),
            {"reference": reference, "received": str(received or date.today())},
        )
        tensors = people.tensors("people") | {"about": to_tensor(about)}
        self._folder.write(
            f"waiting-{token}", tensors | ({} if held_back is None else {"held_back": held_back})
        )
        return token

    def entries(self) -> dict[str, Entry]:
        """By token."""
        read = {token: self._entry(token) for token in self._folder.names("waiting-")}
        return {token: entry for token, entry in read.items() if entry is not None}

    def waiting(self, recorded: Collection[str] = ()) -> IdHashes:
        """The people of all entries, but for those that have a request under one of the `recorded` tokens."""
        entries = self.entries()
        return IdHashes.join(entries[token].people for token in entries if token not in recorded).distinct()

    def clear_waiting(self, within: IdHashes | None = None) -> None:
        """Drop every entry, or only those whose people are all `within` that list."""
        for token, entry in self.entries().items():
            if within is None or not len(entry.people.without(within.exact)):
                self._folder.file(f"waiting-{token}").unlink()

    def _each(self, tokens: Iterable[str]) -> list[PeopleList]:
        return [people for token in tokens if (people := self.get(token)) is not None]

    def _entry(self, token: str) -> Entry | None:
        if (tensors := self._folder.read(f"waiting-{token}")) is None:
            return None
        about = from_tensor(tensors["about"]) if "about" in tensors else {}  # format 1 has only the hashes
        return Entry(
            IdHashes.from_tensors(tensors, "people"),
            about.get("reference") or f"entry-{token[:10]}",
            date.fromisoformat(about["received"]) if about else None,
            tensors.get("held_back"),
        )
