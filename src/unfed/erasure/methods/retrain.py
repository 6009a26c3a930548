"""Replay the record without the erased data: the same rounds, settings, joins and absences.

The rounds up to the last checkpoint that such a replay would pass through are not played again.
"""

from unfed.coordinator.consent import kept_level
from unfed.coordinator.evaluation import tuned
from unfed.erasure.context import Context, Method, Outcome
from unfed.store.events import Kept
from unfed.training.checkpoints import replay_model


def retrain(context: Context, kept: Kept | None = None) -> Outcome:
    """`kept` is a memory whose files may be used again, as far as they still hold."""
    cohort, specs = context.cohort, context.specs
    level, purpose = kept_level(cohort, context.settings), "refit" if kept else "retrain"
    lane = replay_model(cohort, specs, purpose, context.files, level, context.resumable, kept)
    lane.model = tuned(cohort, lane.trained(), lane.present)
    return Outcome(lane.model, len(specs) - context.rounds_skipped(METHOD), lane.details, lane)


METHOD = Method("retrain", retrain, ("site", "class", "people"), exact=True, works_on=None)
