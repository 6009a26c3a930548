"""The end of a private run: calibrating and measuring the model from noisy histograms, and what that has cost."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, Literal

from unfed.config.budget import Spending
from unfed.config.settings import Settings
from unfed.coordinator.cohort import Cohort
from unfed.coordinator.evaluation import fitted_to, tuned
from unfed.coordinator.lanes import Lane
from unfed.coordinator.session import Session
from unfed.errors import InputError, RefusedError
from unfed.families.base import Family
from unfed.models.model import Model
from unfed.protocol.measures import NoisyScores
from unfed.protocol.messages import GetStatus
from unfed.targets import coarse
from unfed.targets.metrics import Figures, MetricState


def finish(cohort: Cohort, lane: Lane, model: Model, sites: Sequence[str]) -> None:
    """Give the lane its model, ready for use. Its figures go on the record, since measuring again would cost."""
    model = tuned(cohort, model, sites)
    if two := len(model.classes) == 2:  # of more classes, only decisions are counted
        validation = _measured(cohort, model, "validation", sites)
        model = fitted_to(cohort, model, lambda rows: validation)
    lane.model, lane.sites, lane.present, lane.details = model, lane.sites | {*sites}, {*sites}, {}
    if (state := _measured(cohort, model, "holdout", sites)) is not None:
        figures = model.target.figures(model, state)
        if not two:
            figures = replace(figures, auc=None, chance_auc=None, loss=None, calibration_error=None)
        lane.details["holdout"] = asdict(figures)
    lane.details["privacy"] = asdict(spending(cohort))


def _measured(
    cohort: Cohort, model: Model, part: Literal["validation", "holdout"], sites: Sequence[str]
) -> MetricState | None:
    """None if the noise leaves nothing."""
    totals = cohort.federation.sum(dict.fromkeys(sites, NoisyScores(cohort.view, model, part)), everyone=True)
    logits, targets = coarse.stand_ins(totals["counts"], math.sqrt(totals["variance"]))
    return model.target.measure(model, logits, targets) if len(targets) else None


def spending(cohort: Cohort) -> Spending:
    """As the sites now state it."""
    plan = cohort.view.privacy
    assert plan is not None
    statuses = cohort.federation.each(dict.fromkeys(cohort.statuses, GetStatus(cohort.view)))
    spent = [status.spent for status in statuses.values() if status.spent is not None]
    staying = (statuses[site].spent for site in statuses.keys() - {*cohort.view.forgotten_sites})
    runs = max((one.runs for one in staying if one is not None), default=0)
    return Spending(
        max([cohort.spent, *(one.epsilon for one in spent)]), plan.epsilon, plan.delta, plan.runs - runs
    )


def can_run(cohort: Cohort) -> bool:
    return all(spent.can_run for site in cohort.sites if (spent := cohort.statuses[site].spent))


def recorded_figures(details: Mapping[str, Any]) -> Figures | None:
    return Figures(**details["holdout"]) if "holdout" in details else None


def refuse_if_private(session: Session, what: str) -> None:
    if session.settings.privacy.epsilon is not None:
        raise RefusedError(
            f"{what} has no private form: under privacy.epsilon, each look at the rows costs budget."
        )


def require_private_form(family: Family, settings: Settings) -> None:
    if settings.privacy.epsilon is not None and (objection := family.objection_to_noise()) is not None:
        raise InputError(f"privacy.epsilon can't be used here: {objection}.")


def statement(details: Mapping[str, Any]) -> list[str]:
    """What a model's record says of the budget: one sentence, or none."""
    return [spent.statement] if (spent := Spending.recorded(details)) else []
