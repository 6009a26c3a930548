"""Measuring the rounds since the last checkpoint, all in one visit to each site."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from unfed.models.model import Model
from unfed.notebook import Shown
from unfed.tasks import TEST_SITE, Rows, Track
from unfed.training import retention
from unfed.training.consortium import Consortium

MAIN = "model"
# Enough for a standard error of under a point at each site.
_ROWS_A_SITE = 4096


@dataclass(frozen=True)
class History(Shown):
    """Each training round's metrics, and how steadily accuracy rose."""

    rounds: list[dict[str, Any]]
    recovery_intervals: list[retention.Interval]
    aipfr: float | None
    consistency: float | None

    @classmethod
    def of(cls, entries: Iterable[dict[str, Any]]) -> "History":
        rounds = [{"round": entry["number"], **entry["metrics"]} for entry in entries if "metrics" in entry]
        measured = [row for row in rounds if row["global_accuracy"] is not None]
        if not measured:
            return cls(rounds, [], None, None)
        accuracies, numbers = [row["global_accuracy"] for row in measured], [row["round"] for row in measured]
        intervals = [
            retention.Interval(
                numbers[i.peak_round - 1], numbers[i.last_round - 1], i.forgetting_rate, i.recovered
            )
            for i in retention.recovery_intervals(accuracies)
        ]
        return cls(rounds, intervals, rate := retention.aipfr(accuracies), 1 - rate)


class Tracker:
    def __init__(self, consortium: Consortium, past: Iterable[dict[str, Any]], latest: Model | None) -> None:
        self.consortium, self.latest = consortium, latest
        self.retention = retention.Retention()
        self.waiting: list[tuple[dict[str, Any], Model]] = []
        for entry in past:
            lane = entry["lanes"].get(MAIN, {})
            self.retention.local |= lane.get("local_accuracy", {})
            self.retention.when_last_sampled |= lane.get("global_accuracy", {})

    def note(self, entry: dict[str, Any], model: Model) -> None:
        self.waiting.append((entry, model))

    @property
    def bytes_held(self) -> int:
        return sum(model.weights.nbytes for _, model in self.waiting[:1]) * len(self.waiting)

    def measure(self) -> None:
        """Write the metrics into the waiting rounds' entries."""
        if not self.waiting:
            return
        consortium, before = self.consortium, [] if self.latest is None else [self.latest]
        models = (*before, *(model for _, model in self.waiting))
        tasks = dict.fromkeys(
            consortium.sites, Track(consortium.view, models, Rows("holdout", limit=_ROWS_A_SITE))
        )
        if consortium.has_test_set:
            tasks[TEST_SITE] = Track(consortium.view, models, Rows("holdout"))
        replies = {site: reply for site, reply in consortium.federation.run(tasks) if reply.rows}
        judges = [replies.pop(TEST_SITE)] if TEST_SITE in replies else list(replies.values())
        rows = sum(reply.rows for reply in judges)
        right, flipped = (np.sum([reply.arrays[at] for reply in judges], 0) / max(rows, 1) for at in (0, 1))
        by_site = {site: (reply.arrays[0] / reply.rows).round(4).tolist() for site, reply in replies.items()}

        for at, (entry, _) in enumerate(self.waiting, len(before)):
            lane = entry["lanes"].get(MAIN, {})
            at_sites = {site: accuracies[at] for site, accuracies in by_site.items()}
            sampled: Sequence[str] = list(lane.get("weights", ()))
            lane["global_accuracy"] = {site: at_sites[site] for site in sampled if site in at_sites}
            accuracy = float(right[at]) if rows else None
            metrics = self.retention.observe(accuracy, at_sites, sampled, lane.get("local_accuracy", {}))
            metrics["negative_flip_rate"] = float(flipped[at - 1]) if rows and at else None
            entry["metrics"] = {name: value and round(value, 6) for name, value in metrics.items()}
        self.latest, self.waiting = models[-1], []
