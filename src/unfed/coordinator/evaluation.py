"""Measuring models on the sites' rows, and tuning a model's calibration and threshold on them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from unfed.coordinator.cohort import Cohort
from unfed.coordinator.thresholds import by_rule
from unfed.data.parsing.labels import class_named
from unfed.data.schema.positive import rarer
from unfed.models.model import Model
from unfed.protocol.measures import Evaluate
from unfed.protocol.sums import Totals
from unfed.protocol.view import TEST_SITE, Rows
from unfed.runtime.tensors import Array
from unfed.targets.metrics import Figures, MetricState


@dataclass(frozen=True)
class Evaluation:
    """Several models on the same rows. Sites whose group was too small are left out."""

    models: Sequence[Model]
    totals: Totals

    def state(self, model: int) -> MetricState | None:
        if not self.totals.rows:
            return None
        return MetricState(*(self.totals[f"{name} {model}"] for name in MetricState._fields))

    def figures(self, model: int) -> Figures | None:
        state, judged = self.state(model), self.models[model]
        return None if state is None else judged.target.figures(judged, state)

    def at(self, site: str, model: int) -> Figures | None:
        """The site's own figures, if they were asked for with `by_site`."""
        if (report := self.totals.reports.get(site)) is None:
            return None
        return Figures.from_array(report.figures["figures"][model], self.models[model])

    @property
    def drift(self) -> Array | None:
        """[model, model]: the mean total variation between predictions; with two classes, mean |p − q|."""
        return self.totals["distances"] / self.totals.rows if self.totals.rows else None


def evaluate(
    cohort: Cohort,
    models: Sequence[Model],
    rows: Rows,
    sites: Iterable[str] | None = None,
    *,
    drift: bool = False,
    by_site: bool = False,
) -> Evaluation:
    task = Evaluate(cohort.view, tuple(models), rows, drift, by_site)
    asked = cohort.holding(rows) if sites is None else sites
    if cohort.view.privacy is not None:  # a private run measures its own model, once
        asked = [site for site in asked if site == TEST_SITE and not any(model.retired for model in models)]
    return Evaluation(task.models, cohort.sum(task, asked))


def tuned(cohort: Cohort, model: Model, sites: Iterable[str], *, solve: bool = True) -> Model:
    """`model` ready for use: with the head, the calibration and the threshold that suit those sites' rows.

    Without `solve`, its head stays as it is.
    """
    asked = [site for site in sites if site in cohort.sites]
    model = replace(model, positive=positive_index(cohort, model.classes, asked))
    if cohort.view.privacy is not None:  # a private run tunes its own model, once
        return model
    if solve:
        model = cohort.family.with_solved_head(cohort, model, asked)
    return fitted_to(
        cohort, model, lambda rows: evaluate(cohort, [model.uncalibrated()], rows, asked).state(0)
    )


def fitted_to(cohort: Cohort, model: Model, measure: Callable[[Rows], MetricState | None]) -> Model:
    """`measure` gives the results of the model without a calibration."""
    target = model.target
    model = target.with_thresholds(model.uncalibrated(), None)
    wanted = target.has_thresholds(len(model.classes)) or _calibrates(cohort)
    if wanted and (state := measure(Rows("validation"))) is not None:
        model = target.with_thresholds(
            target.calibrated(model, state) if _calibrates(cohort) else model, state
        )
    return by_rule(cohort.decision, model, measure)


def _calibrates(cohort: Cohort) -> bool:
    return cohort.view.model.calibrate and not cohort.family.calibrates_itself


def positive_index(cohort: Cohort, classes: tuple[str, ...], sites: Sequence[str]) -> int:
    """The agreed class under today's name, where it is one of two."""
    view = cohort.view
    if len(classes) != 2 or view.schema.multi_label:
        return 1
    if view.schema.positive is not None:
        name = view.classes_of.get(class_named(view.schema.positive, [*view.classes_of], "positive class"))
        if name in classes:
            return classes.index(name)
    if view.model.default_positive == "second" or not sites:
        return 1
    return rarer(*cohort.class_counts(sites, classes).sum(0))
