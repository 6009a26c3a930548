"""What a site keeps for itself: its secret key, whom it trained on and erased, and its personal model."""

import hashlib
import json
import secrets
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from unfed.data.labels import label_key
from unfed.durable import sync_folder, write_durably
from unfed.errors import RefusedError
from unfed.models.model import Model
from unfed.tasks import Purge, View
from unfed.tensors import Array

_FORMAT = {"unfed.site": "1"}


@dataclass(frozen=True, eq=False)
class Roster:
    """The rows that were trained on, under the site's key. It holds no id and no cell."""

    seals: Array
    labels: Array
    label_names: tuple[str, ...]
    people: Array
    former_people: Array
    """People who were trained on, and whose rows an accepted change has since taken out."""


class SiteState:
    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.folder = name, folder
        self._rehearsed: dict[str, Array] = {}

    @cached_property
    def key(self) -> bytes:
        path = self.folder / "key"
        return path.read_bytes() if path.exists() else secrets.token_bytes(32)

    @cached_property
    def signing_key(self) -> bytes:
        """Made here, so that not even the coordinator, who made the site's TLS key, can sign in its name."""
        self._keep_key()
        return hashlib.blake2b(b"signing", key=self.key, digest_size=32, person=b"unfed.sign").digest()

    def tags(self, ids: Iterable[str | None]) -> Array:
        """A keyed hash of each id, with zero where there is none."""
        key, nobody = self.key, bytes(8)
        digests = [
            hashlib.blake2b(id.encode(), key=key, digest_size=8).digest() if id else nobody for id in ids
        ]
        return np.frombuffer(b"".join(digests), "<u8")

    def roster(self) -> Roster | None:
        if (found := self._read("roster")) is None:
            return None
        names = tuple(json.loads(found["label_names"].tobytes()))
        return Roster(found["seals"], found["labels"], names, found["people"], found["former_people"])

    def save_roster(self, roster: Roster) -> None:
        names = np.frombuffer(json.dumps(roster.label_names).encode(), np.uint8)
        self._write("roster", vars(roster) | {"label_names": names})

    def list_people(self, token: str, tags: Array, remember: bool) -> None:
        if self._path(f"erased-{token}").exists():  # no later list may take an erased one's place
            return
        self._rehearsed[token] = tags
        if remember:
            self._write(f"listed-{token}", {"people": np.sort(tags)})

    def add_waiting(self, tags: Array) -> None:
        """People whom the operator has entered, for the coordinator's next request to erase."""
        self._write(f"waiting-{secrets.token_hex(8)}", {"people": tags})

    def waiting_people(self) -> Array:
        return np.unique(np.concatenate([np.empty(0, np.uint64), *self._waiting().values()]))

    def clear_waiting(self) -> None:
        self._drop("waiting-", keep=[])

    def people(self, tokens: Sequence[str]) -> Array:
        """The tags of everyone whom those requests listed here."""
        found = [np.empty(0, np.uint64)]
        for token in tokens:
            if token in self._rehearsed:
                found.append(self._rehearsed[token])
            elif (listed := self._read(f"erased-{token}") or self._read(f"listed-{token}")) is not None:
                found.append(listed["people"])
        return np.concatenate(found)

    def erased_people(self) -> Array:
        """The people erased for good. They stay out whatever a task says."""
        return self.people([path.stem.removeprefix("erased-") for path in self.folder.glob("erased-*")])

    def has_lists(self) -> bool:
        return bool(self._lists())

    def inherit(self, donor: "SiteState") -> None:
        """Start from the lists of a site on the same machine. Its key comes too, or they would match nobody."""
        if not self.folder.exists():
            draft = self.folder.with_name(f".{self.name}.draft")
            draft.mkdir(mode=0o700, exist_ok=True)
            for path in (donor.folder / "key", *donor._lists()):
                write_durably(draft / path.name, path.read_bytes())
            draft.rename(self.folder)

    def _lists(self) -> list[Path]:
        return [*self.folder.glob("erased-*"), *self.folder.glob("listed-*")]

    def personal_model(self, parent: str) -> Model | None:
        path = self._path(f"personal-{parent}")
        return Model.from_bytes(path.read_bytes()) if path.exists() else None

    def latest_personal_model(self) -> Model | None:
        path = max(self.folder.glob("personal-*"), key=lambda path: path.stat().st_mtime, default=None)
        return None if path is None else Model.from_bytes(path.read_bytes())

    def has_terms(self) -> bool:
        return self._path("terms").exists()

    def terms(self) -> dict[str, Any]:
        """The `data` and `model` settings, for an operator who has no `unfed.toml`."""
        if (found := self._read("terms")) is None:
            raise RefusedError(f"Site {self.name} has not trained yet.")
        return dict(json.loads(found["json"].tobytes()))

    def save_terms(self, view: View) -> None:
        terms = {"data": view.schema.model_dump(), "model": view.model.model_dump()}
        self._write("terms", {"json": np.frombuffer(json.dumps(terms).encode(), np.uint8)})

    def save_personal_model(self, parent: str, model: Model) -> None:
        self._save(f"personal-{parent}", model.to_bytes())
        self._drop("personal-", keep=[parent])

    def purge(self, order: Purge) -> None:
        if not self.folder.exists():
            return
        if order.erased:
            shutil.rmtree(self.folder)
            sync_folder(self.folder.parent)
            return
        for token in order.erased_people:
            if self._path(f"listed-{token}").exists():
                self._path(f"listed-{token}").replace(self._path(f"erased-{token}"))
        self._prune_roster(order.erased_labels)
        for name, tags in self._waiting().items():
            if np.isin(tags, self.erased_people()).all():
                self._path(name).unlink()
        self._drop("listed-", keep=order.pending_people)
        self._drop("personal-", keep=[])
        self._drop(".", keep=[])  # drafts that a crash left behind
        sync_folder(self.folder)

    def _prune_roster(self, labels: Sequence[str]) -> None:
        if (roster := self.roster()) is None:
            return
        erased = self.erased_people()
        keys = set(map(label_key, labels))
        codes = [code for code, name in enumerate(roster.label_names) if label_key(name) in keys]
        kept = ~np.isin(roster.people, erased) & ~np.isin(roster.labels, codes)
        if not kept.all() or np.isin(roster.former_people, erased).any():
            # After an approximate erasure of a class, its people may still ask to be erased.
            former = np.setdiff1d(np.union1d(roster.former_people, roster.people[~kept]), erased)
            rows = {name: getattr(roster, name)[kept] for name in ("seals", "labels", "people")}
            self.save_roster(replace(roster, **rows, former_people=former))

    def _waiting(self) -> dict[str, Array]:
        lists = {path.stem: self._read(path.stem) for path in self.folder.glob("waiting-*")}
        return {name: found["people"] for name, found in lists.items() if found is not None}

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}.safetensors"

    def _drop(self, prefix: str, keep: Sequence[str]) -> None:
        for path in self.folder.glob(f"{prefix}*"):
            if path.stem.removeprefix(prefix) not in keep:
                path.unlink()

    def _read(self, name: str) -> dict[str, Array] | None:
        path = self._path(name)
        if not path.exists():
            return None
        if not (self.folder / "key").exists():
            raise RefusedError(f"Site {self.name} has lost its key. Restore {self.folder} from a backup.")
        try:
            return safetensors.numpy.load(path.read_bytes())
        except safetensors.SafetensorError:
            raise RefusedError(f"{path} is damaged. Restore it from a backup.") from None

    def _write(self, name: str, tensors: dict[str, Array]) -> None:
        self._save(name, safetensors.numpy.save(tensors, metadata=_FORMAT))

    def _save(self, name: str, content: bytes) -> None:
        self._keep_key()
        write_durably(self._path(name), content)

    def _keep_key(self) -> None:
        if not (self.folder / "key").exists():
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_durably(self.folder / "key", self.key)
