"""What a site keeps for itself: whom it trained on and erased, the terms it agreed to, and its personal model."""

import hashlib
import shutil
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from unfed.config.categories import without_categories
from unfed.data.parsing.labels import label_key
from unfed.data.records import rows_with
from unfed.errors import RefusedError
from unfed.models.model import Model
from unfed.protocol.messages import Purge, Purged
from unfed.protocol.view import View
from unfed.runtime.durable import exists, sync_folder
from unfed.runtime.tensors import Array
from unfed.site.labelling import without_labels
from unfed.site.state.features import FeatureCache
from unfed.site.state.folder import KEY_ID, SiteFolder, from_tensor, to_tensor
from unfed.site.state.lists import IdHashes, Lists

_STAGED = "staged-"


@dataclass(frozen=True, eq=False)
class TrainingManifest:
    """The rows that were trained on, under the site's key. It holds no id and no cell."""

    keyed_row_hashes: Array
    labels: Array
    label_names: tuple[str, ...]
    people: IdHashes
    former_people: IdHashes
    """People who were trained on, and whose rows an accepted change has since taken out."""
    names_its_key: bool = True

    @property
    def everyone(self) -> IdHashes:
        return IdHashes.join([self.people, self.former_people])


class SiteState:
    def __init__(self, name: str, path: Path, new_key: bytes | None = None) -> None:
        self.name, self.folder = name, SiteFolder(path, new_key)
        self.lists, self.features = Lists(name, self.folder), FeatureCache(path)

    @cached_property
    def signing_key(self) -> bytes:
        """Made here, so that not even the coordinator, who made the site's TLS key, can sign in its name."""
        self.folder.keep_key()
        return hashlib.blake2b(b"signing", key=self.folder.key, digest_size=32, person=b"unfed.sign").digest()

    def manifest(self) -> TrainingManifest | None:
        if (tensors := self.folder.read("roster")) is None:
            return None
        people = (IdHashes.from_tensors(tensors, name) for name in ("people", "former_people"))
        names = tuple(from_tensor(tensors["label_names"]))
        return TrainingManifest(
            tensors["seals"], tensors["labels"], names, next(people), next(people), KEY_ID in tensors
        )

    def save_manifest(self, manifest: TrainingManifest, refresh: str | None = None) -> None:
        """Under the token of a `refresh`, it waits beside the present one until a purge names that token."""
        names = manifest.label_names
        if manifest.labels.ndim == 1:  # a label that no row has any more may be a note about an erased person
            held = np.bincount(manifest.labels + 1, minlength=1 + len(names))[1:]
            names = tuple(name if rows else "" for name, rows in zip(names, held, strict=True))
        rows = {
            "seals": manifest.keyed_row_hashes,
            "labels": manifest.labels,
            "label_names": to_tensor(names),
        }
        people = manifest.people.tensors("people") | manifest.former_people.tensors("former_people")
        self.folder.write("roster" if refresh is None else f"{_STAGED}{refresh}", rows | people)

    def staged_manifests(self, refreshes: Collection[str]) -> list[Path]:
        """Those that wait under any of these tokens."""
        names = self.folder.names(_STAGED)
        return [self.folder.file(f"{_STAGED}{token}") for token in names if token in refreshes]

    def erasures_known(self) -> int:
        """How many erasures the ledger held when this state was last brought into line with it."""
        return int(tensors["count"][0]) if (tensors := self.folder.read("erasures")) else 0

    def save_erasures_known(self, count: int) -> None:
        if count != self.erasures_known():
            self.folder.write("erasures", {"count": np.array([count])})

    def personal_model(self, parent: str) -> Model | None:
        """None if it is missing or damaged: it can always be made again."""
        try:
            return Model.from_bytes(self.folder.file(f"personal-{parent}").read_bytes())
        except FileNotFoundError, safetensors.SafetensorError:
            return None

    def latest_personal_parent(self) -> str | None:
        """The hash of the shared model that the latest personal one was made from."""

        def saved(parent: str) -> float:
            return self.folder.file(f"personal-{parent}").stat().st_mtime

        return max(self.folder.names("personal-"), key=saved, default=None)

    def save_personal_model(self, parent: str, model: Model) -> None:
        self.folder.write_bytes(f"personal-{parent}", model.to_bytes())
        self.folder.drop("personal-", keep=[parent])

    def has_terms(self) -> bool:
        return self.folder.has("terms")

    def terms(self) -> dict[str, Any]:
        """The `data` and `model` settings, for an operator who has no `unfed.toml`."""
        if (tensors := self.folder.read("terms")) is None:
            raise RefusedError(f"Site {self.name} has not trained yet.")
        return dict(from_tensor(tensors["json"]))

    def save_terms(self, view: View) -> None:
        data, model = view.schema.at(self.name).model_dump(), view.model.model_dump()
        self.folder.write("terms", {"json": to_tensor({"format": 2, "data": data, "model": model})})

    def purge(self, order: Purge) -> Purged:
        folder = self.folder
        if not exists(folder.path):
            return Purged()
        if order.erased:
            had = Purged(bool(folder.names("personal-")), folder.has("roster"))
            shutil.rmtree(folder.path)
            sync_folder(folder.path.parent)
            return had
        personal_model = folder.drop("personal-")
        folder.drop(".")  # drafts that a crash left behind
        for staged in self.staged_manifests(order.refreshes):
            staged.replace(folder.file("roster"))
        folder.drop(_STAGED)  # of refreshes that were never committed
        self.lists.settle(order.erased_people, order.pending_people)
        row_hashes = self._prune_manifest(order)
        if exists(self.features.path):
            manifest = self.manifest()
            self.features.keep_only(manifest.keyed_row_hashes if manifest else np.zeros(0, np.uint64))
        if order.erased_categories and self.has_terms():
            terms = self.terms()
            terms["data"]["categories"] = without_categories(
                terms["data"]["categories"], order.erased_categories
            )
            folder.write("terms", {"json": to_tensor(terms)})
        sync_folder(folder.path)
        self.save_erasures_known(order.erasures)
        return Purged(personal_model, row_hashes)

    def _prune_manifest(self, order: Purge) -> bool:
        if (manifest := self.manifest()) is None:
            return False
        erased = self.lists.barred(self.lists.erased(), shared_ids=order.shared_ids).exact
        labels, names = without_labels(manifest.labels, manifest.label_names, order.erased_labels)
        if names != manifest.label_names:
            self.save_manifest(manifest := replace(manifest, labels=labels, label_names=names))
        keys = set(map(label_key, order.erased_labels))
        codes = [code for code, name in enumerate(manifest.label_names) if label_key(name) in keys]
        kept = ~np.isin(manifest.people.exact, erased) & ~rows_with(manifest.labels, codes)
        if kept.all() and not np.isin(manifest.former_people.exact, erased).any():
            return False
        # After an approximate erasure of a class, its people may still ask to be erased.
        former = IdHashes.join([manifest.former_people, manifest.people[~kept]]).without(erased).distinct()
        rows = {name: getattr(manifest, name)[kept] for name in ("keyed_row_hashes", "labels", "people")}
        self.save_manifest(replace(manifest, **rows, former_people=former))
        return True
