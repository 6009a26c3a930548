"""Ours: undo the leaver's pull relative to the others, by as much as suits the retained training rows."""

import numpy as np

from unfed.erasure import needs
from unfed.erasure.case import Case, Method, Outcome
from unfed.tasks import Rows

_SCALES = (0.0, *np.geomspace(0.002, 1, 28).tolist())


def counterweight(case: Case) -> Outcome:
    assert case.trace is not None
    pull = case.trace.pull(case.scope.sites)[: case.network.layout.trainable]
    models = [case.start.moved(scale * pull) for scale in _SCALES]
    best = int(case.validate(models, Rows())[1].argmin())
    return Outcome(models[best], details={"scale": _SCALES[best]})


METHOD = Method("counterweight", counterweight, ("site",), (needs.footprint, needs.validation_rows))
