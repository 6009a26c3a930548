"""Shapley-guided pruning (Kundalwal et al.), guarded."""

from unfed.erasure import needs
from unfed.erasure.case import Case, Method, Outcome
from unfed.erasure.pruning import top
from unfed.tasks import Rows


def shapley(case: Case) -> Outcome:
    how = {"statistic": "shapley", "draws": 4, "zeroed": 0.25}
    [forgotten] = case.gradients([case.start], case.capped(Rows(side="forgotten"), 640), **how)
    [retained] = case.gradients([case.start], case.capped(Rows(), 640), **how)
    score = forgotten / (retained + retained.mean())
    [model] = case.recover([case.start.zeroed(top(score, 0.002))], 1, case.recipe())
    return Outcome(model, 1)


METHOD = Method("shapley", shapley, ("class",), (needs.forgotten_rows, needs.validation_rows))
