"""Reading a site's data without the rows that are erased, so that nothing about them can stand in the way."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import torch

from unfed.config.schema import Schema
from unfed.data.parsing.cells import code_labels
from unfed.data.parsing.labels import label_key
from unfed.data.read import read, read_ids_of
from unfed.data.records import Source
from unfed.encoders.joining import cache_keys, with_features
from unfed.errors import InputError
from unfed.protocol.view import TEST_SITE, View
from unfed.runtime.progress import Progress, silent
from unfed.runtime.tensors import Array
from unfed.site.dataset import SiteDataset
from unfed.site.id_hashes import exact_hashes, id_hashes
from unfed.site.state.features import Use
from unfed.site.state.lists import NOBODY, IdHashes
from unfed.site.state.site_state import SiteState


@dataclass(frozen=True)
class _Skipped:
    """Rows, by the requests that list their people and by their labels."""

    tokens: frozenset[str]
    labels: frozenset[str]
    new_people: bool = False
    """Whether also those of people who are not on the training manifest."""

    def within(self, other: _Skipped) -> bool:
        return (
            self.tokens <= other.tokens
            and self.labels <= other.labels
            and self.new_people <= other.new_people
        )


class Loader:
    """Keeps what it has read for as long as that serves."""

    def __init__(self, state: SiteState, encoders: Collection[str] = ()) -> None:
        """`encoders` are the pretrained ones that the site's operator has approved."""
        self._state, self._encoders = state, encoders
        self.progress: Progress = silent
        self._held: tuple[Schema, _Skipped, SiteDataset] | None = None
        self._people: tuple[Schema, IdHashes] | None = None

    def dataset(self, source: Source, view: View, device: torch.device) -> SiteDataset:
        erased = _Skipped(frozenset(self._state.lists.erased()), frozenset(view.erased_labels))
        leaving = {
            label for label, name in view.classes_of.items() if name in (None, *view.forgotten_classes)
        }
        unused = _Skipped(
            erased.tokens | {*view.absent_people, *view.forgotten_people}, erased.labels | leaving
        )
        # Rows that are about to be erased serve the audit, but their owner may have deleted them first.
        # And a fault in a new person's rows must not stop a view that leaves them out anyway.
        *fewer, most = dict.fromkeys([erased, unused, replace(unused, new_people=view.as_trained)])
        if self._held and (self._held[2].records.spans is not None) != view.family.takes_packed:
            self._held = None
        if self._held is None or self._held[0] != view.schema or not self._held[1].within(most):
            self._held = None  # frees its memory before more is taken
            for skipped in fewer:
                with suppress(InputError):
                    self._held = view.schema, skipped, self._read(source, view, skipped, device)
                    return self._held[2]
            self._held = view.schema, most, self._read(source, view, most, device)
        return self._held[2]

    def people(self, source: Source, schema: Schema) -> IdHashes:
        """Whose rows the source holds. No other cell is parsed and no image opened, so none can stand in the way."""
        if self._people is None or self._people[0] != schema:
            ids = read_ids_of(source, schema.at(self._state.name))
            self._people = schema, NOBODY if ids is None else id_hashes(ids, self._state.folder.key)
        return self._people[1]

    def _read(self, source: Source, view: View, skipped: _Skipped, device: torch.device) -> SiteDataset:
        schema, state, is_test = view.schema, self._state, self._state.name == TEST_SITE
        barred = state.lists.barred(skipped.tokens, shared_ids=schema.ids == "shared").exact
        keys = set() if schema.multi_label else set(map(label_key, skipped.labels))
        if columns := tuple(name for name in schema.label_columns if name not in skipped.labels):
            schema = schema.model_copy(update={"label_columns": columns})
        people: Array | None = None
        kept: Array | None = None
        manifest, unread = state.manifest() if skipped.new_people else None, 0

        def skip(ids: pl.Series | None, labels: pl.Series) -> Array:
            nonlocal people, kept, unread
            gone = np.zeros(len(labels), bool)
            if keys:
                codes, names = code_labels(labels, schema, "Its data")
                gone |= np.array([*(label_key(name) in keys for name in names), False])[codes]
            if ids is not None and (len(barred) or manifest):
                gone |= np.isin(hashes := exact_hashes(ids, state.folder.key), barred)
                if manifest:
                    new = ~gone & ~np.isin(hashes, manifest.people.exact)
                    gone, unread = gone | new, int(new.sum())
                people = hashes[~gone]
            kept = ~gone
            return gone

        own = schema.at(state.name)
        records = read(source, own, "test" if is_test else "site", skip, packed=view.family.takes_packed)
        records = with_features(records, own, view.model, self._encoders, state.features, self.progress)
        dataset = SiteDataset(records, state, device, is_test, people, kept, unread)
        if schema.encoded:
            state.features.assign(_uses(dataset, own))
        return dataset


def _uses(dataset: SiteDataset, schema: Schema) -> Iterator[Use]:
    """Which rows have which cached features, so that a purge can tell without reading the data."""
    hashes = dataset.keyed_row_hashes().view(np.int64)
    for name, contents in dataset.records.contents.items():
        keys = cache_keys(contents, schema.encoded[name], schema)
        yield from zip(hashes[contents.rows].tolist(), keys, strict=True)
