"""How well models serve the sites that remain."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from unfed.coordinator.cohort import Cohort
from unfed.coordinator.evaluation import evaluate
from unfed.coordinator.private import recorded_figures
from unfed.models.model import Model
from unfed.protocol.view import TEST_SITE, Rows
from unfed.targets.metrics import Figures, headline


@dataclass(frozen=True)
class Utility:
    """Figures on retained holdout rows. A group below the minimum size has None."""

    pooled: Figures | None
    test: Figures | None
    sites: dict[str, Figures | None]
    worst_site: str | None


def assess(cohort: Cohort, models: Sequence[Model]) -> list[Utility]:
    rows = Rows("holdout")
    holdout = evaluate(cohort, models, rows, by_site=True)
    test = evaluate(cohort, models, rows, [TEST_SITE] if cohort.has_test_set else [])
    utilities = []
    for at in range(len(models)):
        sites = {site: holdout.at(site, at) for site in cohort.holding(rows) if cohort.view.privacy is None}
        scores = {site: headline(f, len(cohort.classes))[1] for site, f in sites.items() if f is not None}
        utilities.append(
            Utility(
                holdout.figures(at),
                test.figures(at),
                sites,
                min(scores, key=scores.__getitem__, default=None),
            )
        )
    return utilities


def as_recorded(utility: Utility, details: Mapping[str, Any]) -> Utility:
    """With the noisy figures that a private run kept in its model's `details`, if there are any."""
    return replace(utility, pooled=utility.pooled or recorded_figures(details))


def forget_accuracies(cohort: Cohort, models: Sequence[Model]) -> list[float | None]:
    """Accuracy on held-out rows of the erased data: the test set's for a class, if there is one."""
    rows = Rows("holdout", "forgotten")
    on_test = cohort.has_test_set and bool(cohort.view.forgotten_classes)
    evaluation = evaluate(cohort, models, rows, [TEST_SITE] if on_test else None)
    erased = cohort.view.forgotten_classes
    return [
        None
        if (state := evaluation.state(at)) is None
        else model.target.forget_accuracy(model, state, erased)
        for at, model in enumerate(models)
    ]


def over_budget(before: Figures | None, after: Figures | None, classes: int, budget: float) -> str | None:
    """How the utility budget is broken, if it is known to be."""
    if before is None or after is None:
        return None
    (name, was), (_, now) = headline(before, classes), headline(after, classes)
    if was - now <= budget:
        return None
    return f"{name} on retained rows would fall from {was:.3f} to {now:.3f}, past the budget of {budget:g}"
