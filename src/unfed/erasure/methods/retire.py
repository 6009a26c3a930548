"""Delete the model and put none in its place. It is what remains when a privacy budget has no run left."""

from dataclasses import asdict

import numpy as np

from unfed.coordinator import private
from unfed.coordinator.lanes import Lane
from unfed.erasure.context import Context, Method, Outcome
from unfed.models.model import Model
from unfed.store.events import MAIN


def retire(context: Context) -> Outcome:
    cohort = context.cohort
    model = Model(np.empty(0, np.float32), np.empty((2, 0), np.float32), cohort.classes)
    details = {"privacy": asdict(private.spending(cohort))}
    return Outcome(model, 0, details, Lane(MAIN, model, details=details))


def _budget(context: Context) -> str | None:
    return None if context.cohort.view.privacy else "it is for projects with privacy.epsilon"


METHOD = Method(
    "retire", retire, ("site", "class", "people"), (_budget,), exact=True, uses_data=False, works_on=None
)
