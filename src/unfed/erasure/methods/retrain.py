"""Replay the record from round zero: the same rounds, settings, joins and absences, without the erased data."""

from unfed.erasure.case import Case, Method, Outcome
from unfed.training.rounds import Learner, play
from unfed.training.trace import Trace
from unfed.training.tracking import MAIN


def retrain(case: Case) -> Outcome:
    learner = Learner(MAIN, trace=Trace.start(case.files, case.settings.erasure.keep, first_round=1))
    play(case.consortium, [learner], case.plans, "retrain")
    model = case.consortium.with_threshold(learner.trained(), learner.sites)
    return Outcome(model, len(case.plans), learner=learner)


METHOD = Method("retrain", retrain, ("site", "class", "people"), exact=True)
