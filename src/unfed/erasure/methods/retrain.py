"""Replay the record from round zero: the same rounds, settings, joins and absences, without the erased data."""

from unfed.coordinator.consent import kept_level
from unfed.coordinator.evaluation import tuned
from unfed.coordinator.lanes import Lane
from unfed.erasure.context import Context, Method, Outcome
from unfed.store.events import MAIN, Kept
from unfed.training.rounds import replay


def retrain(context: Context, kept: Kept | None = None) -> Outcome:
    """`kept` is a memory whose files may be used again, as far as they still hold."""
    cohort = context.cohort
    lane = Lane(
        MAIN,
        memory=cohort.family.memory(context.files, kept_level(context.cohort, context.settings), kept, 1),
    )
    replay(cohort, [lane], context.specs, "refit" if kept else "retrain")
    lane.model = tuned(cohort, lane.trained(), lane.present)
    return Outcome(lane.model, len(context.specs), lane.details, lane)


METHOD = Method("retrain", retrain, ("site", "class", "people"), exact=True, works_on=None)
