"""The full audit: train reference retrains, and set each result among them."""

from collections.abc import Sequence

from unfed.audit.drift import drift
from unfed.audit.evidence import Evidence, weigh, weigh_exactly
from unfed.audit.membership import attacks
from unfed.audit.probe import probe
from unfed.audit.relearning import relearning
from unfed.config.settings import AuditSettings
from unfed.coordinator.cohort import Cohort
from unfed.coordinator.evaluation import tuned
from unfed.coordinator.lanes import Lane, RoundSpec
from unfed.models.model import Model
from unfed.training.rounds import replay

# 19 is the fewest with which a rank test reaches p = 0.05.
_SMALL_MODEL_REFERENCES, _LARGE_MODEL_REFERENCES = 19, 5


def quick(exact: bool) -> Evidence:
    if exact:
        return Evidence(
            "clear", "The erased data had no part in this model. That is by construction, not by test."
        )
    return Evidence("inconclusive", "A quick audit does not test for forgetting. A full audit does.")


def train_references(cohort: Cohort, specs: Sequence[RoundSpec], policy: AuditSettings) -> list[Model]:
    """Retrains with seeds of their own, shared with neither the project's model nor each other.

    A family that has no seed gets one: a fit for which everything is asked afresh.
    """
    count = policy.references if cohort.family.seeded else 1
    if count == "auto":
        count = (
            _SMALL_MODEL_REFERENCES if cohort.family.cheap_lanes(cohort.classes) else _LARGE_MODEL_REFERENCES
        )
    references = [Lane(f"reference {number}", variant=number) for number in range(1, count + 1)]
    replay(cohort.unrecorded(), references, specs, "references")
    return [tuned(cohort, reference.trained(), reference.present) for reference in references]


def examine(
    cohort: Cohort,
    untouched: Model,
    results: Sequence[Model],
    references: Sequence[Model],
    policy: AuditSettings,
) -> list[Evidence]:
    # Residue lies in the weights. A calibration or a head from retained rows could mask it, but not remove it.
    models, count = [model.bare() for model in (untouched, *results, *references)], len(references)
    if not cohort.family.seeded:
        distances = drift(cohort, models, count)
        return [weigh_exactly(distances, at) for at in range(1, len(results) + 1)]
    measurements = [*drift(cohort, models, count), *attacks(cohort, models, count)]
    if cohort.view.forgotten_classes and "gradients" in cohort.offers:
        measurements += [probe(cohort, models), relearning(cohort, models)]
    return [weigh(measurements, at, count, policy.significance) for at in range(1, len(results) + 1)]
