"""A model's figures on the holdout rows of some sites: pooled, by site, and by group."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unfed.errors import RefusedError
from unfed.federation.federation import Federation
from unfed.models.model import Model
from unfed.performance import bins
from unfed.performance.estimates import Estimates
from unfed.performance.summary import Summary, summarise
from unfed.performance.tally import Tally
from unfed.protocol.sums import SumTask, Totals
from unfed.protocol.validating import CountScores, Grouping, MeasureSpread, TallyGroups
from unfed.protocol.view import Rows, View
from unfed.runtime.tensors import Array
from unfed.validation.results import Curve, Performance, performance

HOLDOUT = Rows("holdout")
_CURVE_POINTS = 100


@dataclass(frozen=True)
class Panel:
    """The sites that are asked about a model. A labelled file is served as one site."""

    federation: Federation
    view: View
    sites: tuple[str, ...]
    model: Model

    def sum(self, task: SumTask) -> Totals:
        return self.federation.sum(dict.fromkeys(self.sites, task), everyone=True)

    def count_scores(self, rows: Rows) -> Array:
        """[class, is the true class, bin] in the first bins, which are the same for any rows."""
        edges = bins.first_edges(len(self.model.classes))
        totals = self.sum(CountScores(self.view, (self.model,), rows, edges))
        if not totals.rows:
            raise RefusedError(
                f"No site whose data can be read now has enough {rows.part} rows: each needs those of "
                f"{self.view.min_group} people (audit.min_group)."
            )
        return totals["scores"]

    @cached_property
    def scores(self) -> Array:
        return self.count_scores(HOLDOUT)


@dataclass(frozen=True)
class Measured:
    groups: list[Performance | None]
    """None for a group without rows."""
    sites: dict[str, Performance]
    """Without a grouping, the own figures of those that had enough rows."""
    tallies: list[Tally]


def measure(panel: Panel, grouping: Grouping | None = None) -> Measured:
    classes, size = panel.model.classes, grouping.size if grouping else 1
    edges = bins.fitted_edges(panel.scores, bins.affordable(size * len(classes)))
    task = TallyGroups(panel.view, (panel.model,), HOLDOUT, edges, grouping)
    totals = panel.sum(task)
    sums = {name: totals[name] for name in Tally._fields}
    spreads = panel.sum(MeasureSpread(task.view, task.models, task.rows, edges, grouping, sums))["spread"]
    tallies = [Tally(*parts) for parts in zip(*sums.values(), strict=True)]
    groups = [
        performance(summarise(Estimates(tally, task.positive), spread, panel.view.min_group), classes)
        if tally.rows
        else None
        for tally, spread in zip(tallies, spreads, strict=True)
    ]
    own = {site: report.figures for site, report in totals.reports.items() if report.figures}
    return Measured(groups, {site: performance(Summary(**own[site]), classes) for site in own}, tallies)


def curve(scores: Array, least: int) -> Curve | None:
    """From [is the true class, bin]. Each step covers at least `least` rows, so that none shows a single one."""
    if not scores.any(1).all():
        return None
    falling = scores[:, ::-1]
    starts = bins.runs(falling.sum(0), _CURVE_POINTS, least, bins.balanced(falling))
    wrong, right = np.add.reduceat(falling, starts, axis=1).cumsum(1)
    rates = right / right[-1], 1 - wrong / wrong[-1], right / (right + wrong)
    return Curve(*(rate.tolist() for rate in rates))
