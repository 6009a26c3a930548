"""Summing the sites' statistics class by class, asking only for those that are not on file."""

import hashlib
import secrets
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from unfed.config.schema import ALL_ROWS
from unfed.coordinator.cohort import Cohort
from unfed.coordinator.lanes import record_of
from unfed.errors import RefusedError
from unfed.families.closed_form.archive import TOTAL, Archive
from unfed.families.closed_form.features.base import check_width
from unfed.families.closed_form.features.choice import features_of
from unfed.families.closed_form.gram import GramMatrix
from unfed.families.closed_form.labels import LabelSums
from unfed.families.closed_form.tasks import FeaturesInUse, GetFingerprints, Statistics
from unfed.protocol.sums import Contribution, Report, Totals
from unfed.runtime.tensors import Array
from unfed.store.events import LaneRecord

_ALWAYS_KEPT = 1024
"""Features, whose products take 4 MiB."""


class SilenceError(Exception):
    """Some sites gave no good reply, so what was worked out so far holds only a part of their data."""

    def __init__(self, sites: set[str]) -> None:
        self.sites = sites


def complete(totals: Totals) -> Totals:
    if totals.silent:
        raise SilenceError(totals.silent)
    return totals


def fingerprints(cohort: Cohort) -> dict[str, dict[str, str]]:
    """By site and class, of the sites that answer."""

    def ask() -> dict[str, dict[str, str]]:
        replies = cohort.federation.each(dict.fromkeys(cohort.sites, GetFingerprints(cohort.view)))
        return {site: reply.by_class for site, reply in replies.items()}

    return cohort.once((GetFingerprints, cohort.sites), ask)


@dataclass(frozen=True, eq=False)
class Pooled:
    total: GramMatrix
    by_class: Array
    """[class, 1 + feature]: the number of rows, and Σφ. With several labels, [no or yes, label, 1 + feature]."""

    def plus(self, other: Pooled, weight: float) -> Pooled:
        more = GramMatrix(other.total.used, weight * other.total.sums)
        return Pooled(self.total + more, self.by_class + weight * other.by_class)


class Pool:
    """Without an archive it asks for everything, and keeps nothing."""

    def __init__(self, cohort: Cohort, archive: Archive | None, number: int) -> None:
        self._cohort, self._archive, self._number = cohort, archive, number
        self._features = features_of(cohort.view)
        self._reports: dict[str, list[Report]] = defaultdict(list)

    def of(self, sites: Sequence[str]) -> Pooled:
        cohort = self._cohort
        if refusing := cohort.refusing_statistics(sites):
            raise RefusedError(
                "A closed-form model's statistics disclose more than weight updates do, and not every site has "
                f"agreed to send them: {', '.join(refusing)}. An operator can, with `unfed deploy site --statistics`."
            )
        if silent := {*sites} - {*fingerprints(cohort)}:
            raise SilenceError(silent)
        groups = (ALL_ROWS,) if cohort.view.schema.multi_label else cohort.classes
        total, by_class = None, np.zeros((len(groups), 1 + self._features.width))
        for name, line in zip(groups, by_class, strict=True):
            if (gram := self._of_class(name, sites)) is not None:
                total, line[:] = gram if total is None else total + gram, gram.first_line(len(line) - 1)
            del gram  # before the next class's is worked out
        if total is None:
            raise RefusedError("No site has a class with as many training rows as its minimum group.")
        return Pooled(
            total, self._by_label(sites, total.used) if cohort.view.schema.multi_label else by_class
        )

    def _by_label(self, sites: Sequence[str], used: Array) -> Array:
        cohort = self._cohort
        task = LabelSums(cohort.view, cohort.classes, used)
        totals = complete(cohort.federation.sum(dict.fromkeys(sites, task)))
        sums = np.zeros((2, len(cohort.classes), 1 + self._features.width))
        sums[..., np.r_[0, 1 + used]] = totals["sums"]
        return sums

    def record(self) -> dict[str, LaneRecord]:
        """The hash and signature of each reply, as a round's lanes. They do not say which class a site has."""
        records = {}
        for at in range(max(map(len, self._reports.values()), default=0)):
            reports = {site: own[at] for site, own in sorted(self._reports.items()) if at < len(own)}
            records[f"statistics {at + 1}"] = record_of(reports, "gram")
        return records

    def _of_class(self, name: str, sites: Sequence[str]) -> GramMatrix | None:
        cohort, archive, known = self._cohort, self._archive, fingerprints(self._cohort)
        # Release 0.1 gave a flag two knots, so what it kept of a scorecard must not be found.
        layout = ["one knot a flag"] if self._features.sparse else []
        keys = {site: _key(site, known[site][name], *layout) for site in sorted(sites) if name in known[site]}
        if not keys:
            return None
        whole = TOTAL + _key(*keys.values())
        if archive is not None and whole in archive:
            for key in (whole, *keys.values()):
                archive.keep(key)
            return archive[whole]

        archived = archive is not None and archive.keeps_sites
        filed = {
            site: key for site, key in keys.items() if archived and archive is not None and key in archive
        }
        # A masked sum takes in every site, even one that has nothing to add.
        asked = keys.keys() - filed.keys() if archived else {*sites}
        used = self._used(name, asked, filed.values(), archived)

        def file(site: str, reply: Contribution) -> None:
            assert archive is not None
            gram = GramMatrix(used, reply.arrays["gram"])
            if self._worth_keeping(gram):
                archive.keep(keys[site], gram.narrowed() if self._features.sparse else gram, reply.salt)

        task = Statistics(cohort.view, name, used, self._features.fingerprint, archived, round=self._number)
        totals = Totals(task.quantities)
        if asked:
            totals = complete(cohort.federation.sum(dict.fromkeys(asked, task), disclose=file))
        if empty := (asked & keys.keys()) - totals.reports.keys():
            cohort.federation.faults.update(
                dict.fromkeys(empty, "It sent no statistics for rows that it has.")
            )
            raise SilenceError(empty)
        for site, report in totals.reports.items():
            self._reports[site].append(report)
        if archive is None:
            return GramMatrix(used, totals["gram"])
        for key in filed.values():
            archive.keep(key)
            totals.add({"gram": archive[key].widened(used)})
        if self._worth_keeping(total := GramMatrix(used, totals["gram"])):
            archive.keep(whole, total, secrets.token_hex(16))
        else:
            archive.keep_bands(whole, total.bands(), secrets.token_hex(16))
        return total

    def _worth_keeping(self, gram: GramMatrix) -> bool:
        """With fewer rows than knots it is many times their size, and about as quickly worked out again as read."""
        in_use = int(np.count_nonzero(gram.bands().sums[1]))
        return not self._features.sparse or in_use <= max(_ALWAYS_KEPT, gram.rows)

    def _used(self, name: str, asked: Collection[str], filed: Iterable[str], archived: bool) -> Array:
        """The features that any of the sites needs for that class."""
        if not self._features.sparse:
            return np.arange(self._features.width)
        used = np.zeros(self._features.width, bool)
        if asked:
            tasks = dict.fromkeys(asked, FeaturesInUse(self._cohort.view, name, archived))
            used = complete(self._cohort.federation.sum(tasks))["used"] > 0
        if self._archive is not None:
            for key in filed:
                used[self._archive.used(key)] = True
        check_width(int(used.sum()))
        return np.flatnonzero(used)


def _key(*names: str) -> str:
    return hashlib.sha256("\0".join(names).encode()).hexdigest()[:32]
