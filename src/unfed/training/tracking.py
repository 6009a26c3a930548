"""Measuring the rounds since the last save, all in one visit to each site."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from math import inf, sqrt
from typing import Any

from unfed.coordinator.cohort import Cohort
from unfed.models.model import Model
from unfed.protocol.measures import Track
from unfed.protocol.view import TEST_SITE, Rows
from unfed.runtime.notebook import Shown
from unfed.store.events import MAIN, Round
from unfed.training import retention
from unfed.training.absence import missed_rounds

# Enough for a standard error of under a point at each site.
_ROWS_A_SITE = 4096
_LEAST_DIP = 0.01
_MOST_BYTES = 2**26


@dataclass(frozen=True)
class History(Shown):
    """Each training round's metrics, and how steadily accuracy rose."""

    rounds: list[dict[str, Any]]
    recovery_intervals: list[retention.Interval]
    aipfr: float | None
    consistency: float | None
    dips: list[retention.Interval]
    """The recovery intervals that are deeper than a point of accuracy, and than its standard error."""
    measured_on: dict[int, str | None]
    """By round, the rows behind `global_accuracy`: "test" or "holdout". Release 0.1 did not record which."""
    missed: dict[str, list[int]]
    """By site, the rounds that it missed."""

    @classmethod
    def of(cls, entries: Sequence[Round]) -> History:
        rounds = [{"round": entry.number, **entry.metrics} for entry in entries if entry.metrics]
        measured = [
            entry for entry in entries if entry.metrics and entry.metrics["global_accuracy"] is not None
        ]
        sources = {entry.number: entry.measured_on for entry in measured}
        intervals, dips = [], []
        # A peak on the holdout rows is no peak on a test set that came later.
        for _, group in groupby(measured, lambda entry: entry.measured_on):
            for interval, is_dip in _intervals(list(group)):
                intervals.append(interval)
                dips += [interval] * is_dip
        rate = retention.aipfr(intervals) if measured else None
        consistency = None if rate is None else 1 - rate
        return cls(rounds, intervals, rate, consistency, dips, sources, missed_rounds(entries))


def _intervals(entries: Sequence[Round]) -> Iterator[tuple[retention.Interval, bool]]:
    """Each recovery interval by the ledger's round numbers, and whether it is deep enough to be a dip."""
    accuracies = [(entry.metrics or {})["global_accuracy"] or 0.0 for entry in entries]
    for interval in retention.recovery_intervals(accuracies):
        first, last = entries[interval.peak_round - 1], entries[interval.last_round - 1]
        peak, *later = accuracies[interval.peak_round - 1 : interval.last_round]
        error = sqrt(peak * (1 - peak) / (first.measured_rows or inf))
        numbered = replace(interval, peak_round=first.number, last_round=last.number)
        yield numbered, peak - min(later) > max(_LEAST_DIP, error)


class Tracker:
    def __init__(self, past: Iterable[Round], latest: Model | None) -> None:
        self.latest = latest
        self.retention = retention.Retention()
        self._waiting: list[tuple[Round, Model]] = []
        for entry in past:
            self.retention.local |= entry.main.local_accuracy or {}
            self.retention.when_last_sampled |= entry.main.global_accuracy or {}

    def note(self, entry: Round, model: Model) -> None:
        self._waiting.append((entry, model.bare()))

    @property
    def full(self) -> bool:
        """Whether the models that wait should be measured now, to free their memory."""
        return sum(model.weights.nbytes for _, model in self._waiting[:1]) * len(self._waiting) > _MOST_BYTES

    def measure(self, cohort: Cohort) -> list[Round]:
        """The rounds noted since the last call, with their metrics."""
        if not self._waiting:
            return []
        before = [] if self.latest is None else [self.latest.bare()]
        models, federation = (*before, *(model for _, model in self._waiting)), cohort.federation
        task = Track(cohort.view, models, Rows("holdout", limit=_ROWS_A_SITE))
        holdout = federation.sum(dict.fromkeys(cohort.sites, task))
        test = federation.sum({TEST_SITE: replace(task, rows=Rows("holdout"))} if cohort.has_test_set else {})
        source, judge = ("test", test) if test.rows else ("holdout", holdout)
        right, flipped = ([*array.tolist()] for array in judge.means()) if judge.rows else ([], [])
        by_site = {
            site: report.figures["accuracy"].round(4).tolist() for site, report in holdout.reports.items()
        }

        measured, rows = [], judge.rows
        for at, (entry, _) in enumerate(self._waiting, len(before)):
            at_sites, sampled = (
                {site: accuracies[at] for site, accuracies in by_site.items()},
                [*entry.main.hashes],
            )
            metrics = self.retention.observe(
                right[at] if rows else None, at_sites, sampled, entry.main.local_accuracy or {}
            )
            metrics["negative_flip_rate"] = flipped[at - 1] if rows and at else None
            main = replace(
                entry.main, global_accuracy={site: at_sites[site] for site in sampled if site in at_sites}
            )
            lanes = {name: main if name == MAIN else lane for name, lane in entry.lanes.items()}
            rounded = {name: value and round(value, 6) for name, value in metrics.items()}
            measured.append(
                replace(entry, lanes=lanes, metrics=rounded, measured_on=source, measured_rows=rows)
            )
        self.latest, self._waiting = models[-1], []
        return measured
