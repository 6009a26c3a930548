"""A site's rows, and which of them a task may see."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from unfed.data.parsing.labels import label_key
from unfed.data.records import Records, rows_with
from unfed.data.schema.profile import COMMON
from unfed.errors import InputError
from unfed.models.feed import Feed
from unfed.protocol.messages import Changes
from unfed.protocol.view import Rows, View
from unfed.runtime.tensors import Array
from unfed.site import hashing, shares
from unfed.site.changes import RowHashes, compare
from unfed.site.holdout import with_own_holdout
from unfed.site.id_hashes import exact_hashes, id_hashes
from unfed.site.labelling import labelling, without_labels
from unfed.site.state.lists import NOBODY, IdHashes
from unfed.site.state.site_state import SiteState, TrainingManifest
from unfed.targets.base import Target
from unfed.targets.choice import SINGLE_LABEL


@dataclass(frozen=True, eq=False)
class Sample:
    """Chosen rows, with each one's class as an index into a model's classes (−1 if it lacks that class).

    With several labels, each row has an answer for each of the model's labels instead.
    """

    feed: Feed
    targets: Array
    forgotten: Array
    classes: int
    target: Target = SINGLE_LABEL

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, positions: Array | slice) -> Sample:
        feed = Feed(self.feed.features, self.feed.rows[positions])
        return Sample(feed, self.targets[positions], self.forgotten[positions], self.classes, self.target)

    @cached_property
    def counts(self) -> Array:
        return self.target.counts(self.targets, self.classes)

    @cached_property
    def label_entropy(self) -> float:
        """As a share of the most that it could be. With several labels, the mean of theirs."""
        shares = (self.counts / np.maximum(self.counts.sum(0), 1))[self.counts > 0]
        return float(abs((shares * np.log(shares)).sum()) / np.log(len(self.counts)) / self.counts[0].size)


class SiteDataset:
    """The rows of a site's file, in an order that does not depend on the file's."""

    def __init__(
        self,
        records: Records,
        state: SiteState,
        device: torch.device,
        never_trains: bool,
        people: Array | None = None,
        kept: Array | None = None,
        unread_new_rows: int = 0,
    ) -> None:
        """`people` are the ids' hashes, if they are known. `kept` says which of the file's rows were read."""
        self.records, self.state, self.never_trains = records, state, never_trains
        self._people, self.kept, self.unread_new_rows = people, kept, unread_new_rows
        self.features = torch.from_numpy(np.require(records.joined(), requirements=["C", "W"])).to(device)
        hashes = owners = hashing.hash_records(records)
        if records.ids is not None:
            of_ids = hashing.hash_ids(records.ids)
            hashes, owners = hashing.mix(hashes + of_ids), np.where(of_ids > 0, of_ids, hashes)
        self.hashes = hashes
        self.parts = np.full(len(hashes), 2, np.int8) if never_trains else hashing.parts(owners)
        if records.held_out is not None:
            self.hashes, self.parts = with_own_holdout(hashes, self.parts, records.held_out)
        # Equal rows with different labels must not keep the file's order either.
        by_name = np.argsort(np.argsort([*map(label_key, records.label_names), ""], kind="stable"))
        ties = by_name[records.labels].astype(np.uint8) if records.labels.ndim == 1 else np.uint8(0)
        self.order = np.argsort(hashes >> np.uint64(8) << np.uint64(8) | ties)

    @property
    def people(self) -> Array:
        """Each row's id under the site's key, or zero."""
        if self._people is None:
            ids, nobody = self.records.ids, np.zeros(len(self.hashes), np.uint64)
            self._people = nobody if ids is None else exact_hashes(ids, self.state.folder.key)
        return self._people

    @cached_property
    def id_hashes(self) -> IdHashes:
        if self.records.ids is None:
            return IdHashes(self.people, self.people)
        return id_hashes(self.records.ids, self.state.folder.key, self.people)

    def data_row(self, position: int) -> int:
        """Which of the file's rows of data that is, counted from 1."""
        return 1 + (position if self.kept is None else int(np.flatnonzero(self.kept)[position]))

    def keyed_row_hashes(self) -> Array:
        """The rows' hashes under the site's key."""
        first, second = np.frombuffer(self.state.folder.key, "<u8")[:2]
        return hashing.mix(hashing.mix(self.hashes ^ first) + second)


class VisibleRows:
    """A site's dataset under one view."""

    def __init__(self, dataset: SiteDataset, view: View) -> None:
        self.dataset, self.view = dataset, view
        records, state = dataset.records, dataset.state
        shared = view.schema.ids == "shared"
        self._erased = state.lists.kept_out(shared_ids=shared).exact
        self._absent = np.union1d(
            self._erased, state.lists.barred(view.absent_people, shared_ids=shared).exact
        )
        self._listed = state.lists.barred(view.forgotten_people, shared_ids=shared).exact
        self.left_out = np.union1d(self._absent, self._listed)
        self._by_key = {label_key(label): name for label, name in view.classes_of.items()}
        self._samples: dict[tuple[str, str, tuple[str, ...]], Sample] = {}
        self.caches: dict[Rows, dict[str, Any]] = defaultdict(dict)
        """For whatever a family works out once for some rows."""

        self.labels = labelling(records.labels, records.label_names, view)
        self.without_id = np.zeros(len(records), bool)
        """Rows that sit out, because no list of people could ever erase them."""
        if records.ids is not None and not (view.schema.train_without_id or dataset.never_trains):
            self.without_id = records.ids.is_null().to_numpy()
        absent = self.without_id | (len(self._absent) > 0 and np.isin(dataset.people, self._absent))
        self.present = self.labels.present & ~absent
        self.forgotten = self.labels.forgotten.copy()
        if len(self._listed):
            self.forgotten |= np.isin(dataset.people, self._listed)
        self.forgotten |= state.name in view.forgotten_sites
        self.covered = self.forgotten | self.labels.covered
        """What the request under way is about. The rows of one label among several are retained all the same."""

        unknown = [at for at, label in enumerate(records.label_names) if label_key(label) not in self._by_key]
        if view.privacy is not None and not dataset.never_trains:
            unknown = []  # such rows just sit out, since anything more would show that somebody has that label
        self._retained = (self.present | (rows_with(records.labels, unknown) & ~absent)) & ~self.forgotten
        self.changes_left_out: Changes | None = None
        if view.as_trained and (manifest := state.manifest()) is not None:
            untrained, self.changes_left_out = self.changes_since(manifest)
            self.present[untrained] = False
            return  # a label that is no class was never trained on, so it can't stand in the way

        for code in unknown:
            label = records.label_names[code]
            if len(rows := np.flatnonzero(rows_with(records.labels, [code]) & ~absent & ~self.forgotten)):
                # A label that few people have may be a stray note about one of them.
                people = len(rows) if records.ids is None else records.ids.gather(rows).n_unique()
                what = (
                    f"the label {label!r}"
                    if len(rows) >= view.min_group and people >= COMMON
                    else f"a label, in data row {dataset.data_row(rows[0])},"
                )
                raise InputError(
                    f"Its data has {what} that is not a class. Correct it, map it under [data.labels] "
                    "in unfed.toml, or make it a class with `unfed redefine`."
                )

    def sample(self, rows: Rows, classes: tuple[str, ...]) -> Sample:
        if (whole := self._samples.get((rows.part, rows.side, classes))) is None:
            wanted = self.present & (self.dataset.parts == hashing.PARTS.index(rows.part))
            if rows.side != "both":
                wanted &= self.covered if rows.side == "forgotten" else ~self.forgotten
            chosen = self.dataset.order[wanted[self.dataset.order]]
            targets = self.labels.targets(chosen, classes, rows)
            chosen, targets = self.labels.in_order(chosen, targets, self.dataset.hashes)
            feed = Feed(self.dataset.features, chosen)
            whole = Sample(feed, targets, self.forgotten[chosen], len(classes), self.view.target)
            self._samples[rows.part, rows.side, classes] = whole
        if not 0 < rows.limit < len(whole):
            return whole
        share = whole.take(shares.of(self.dataset.hashes[whole.feed.rows], rows, self.view.min_group))
        return replace(share, targets=self.labels.above_minimum(share.targets))

    def by_group(self, groups: tuple[str, ...]) -> Sample:
        """The retained training rows, with each one's place in `groups` as its target. See `Labelling.groups`."""
        rows = self.sample(Rows(), ())
        return Sample(rows.feed, self.labels.group_of(rows.feed.rows, groups), rows.forgotten, len(groups))

    @cached_property
    def remaining(self) -> Array:
        """The rows that are not erased. Those that only sit out are among them: a request may be withdrawn."""
        erased = len(self._erased) > 0 and np.isin(self.dataset.people, self._erased)
        return np.asarray(~(self.labels.erased | erased | self.without_id))

    def enrol(self, refresh: str | None = None) -> None:
        """Save the remaining rows as the training manifest, still knowing everyone who was on it before."""
        dataset, kept, old = self.dataset, self.remaining, self.dataset.state.manifest()
        people = dataset.id_hashes[kept]
        former = old.everyone.without(people.exact).distinct() if old else NOBODY
        records = dataset.records
        labels, names = without_labels(records.labels[kept], records.label_names, self.view.erased_labels)
        # A label that is no class may be a stray note about a person.
        # Under differential privacy it is kept, or making it a class would show as a change of data.
        names = tuple(name if self.view.privacy or label_key(name) in self._by_key else "" for name in names)
        dataset.state.save_manifest(
            TrainingManifest(dataset.keyed_row_hashes()[kept], labels, names, people, former), refresh
        )
        dataset.state.save_erasures_known(self.view.erasures)

    def changes_since(self, manifest: TrainingManifest) -> tuple[Array, Changes]:
        """The positions of the retained rows that are new or corrected, and the counts. Erased rows may come and go."""
        dataset, now = self.dataset, np.flatnonzero(self._retained)
        old = labelling(manifest.labels, manifest.label_names, self.view)
        then = old.present & ~old.forgotten & ~np.isin(manifest.people.exact, self.left_out)
        new_hashes, old_hashes = dataset.keyed_row_hashes()[now], manifest.keyed_row_hashes[then]
        today = hashing.mix(new_hashes + self.labels.salts()[now])
        trained = hashing.mix(old_hashes + old.salts()[then])
        if today.sum() == trained.sum():  # the usual case needs no sorting, and no hashing of ids
            return now[:0], Changes(added=dataset.unread_new_rows)
        untrained, changes = compare(
            RowHashes(today, new_hashes, dataset.people[now]),
            RowHashes(trained, old_hashes, manifest.people.exact[then]),
        )
        return now[untrained], replace(changes, added=changes.added + dataset.unread_new_rows)
