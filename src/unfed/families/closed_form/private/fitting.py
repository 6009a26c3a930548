"""Linear discriminant analysis on noisy statistics."""

import math
from collections.abc import Sequence

import numpy as np

from unfed.coordinator import private
from unfed.coordinator.cohort import Cohort
from unfed.coordinator.lanes import Lane, record_of
from unfed.errors import RefusedError
from unfed.families.closed_form.archive import TOTAL, Archive
from unfed.families.closed_form.features import head
from unfed.families.closed_form.features.choice import features_of
from unfed.families.closed_form.gram import GramMatrix
from unfed.families.closed_form.private.basis import basis_of
from unfed.families.closed_form.private.tasks import NoisyStatistics
from unfed.models.model import Model
from unfed.runtime.tensors import Array, digest
from unfed.store.events import LaneRecord

# In rows of a feature's usual variance; and in units of the largest eigenvalue that the noise alone would have.
_RIDGE, _RIDGE_FOR_NOISE = 30.0, 1.0
# Features are far from normal, which makes a discriminant too sure. Noisy calibration can mend only part of that.
_TIMID = 0.35
_NEVER = 1e-12


def fit(cohort: Cohort, lane: Lane, sites: Sequence[str], number: int) -> dict[str, LaneRecord]:
    view, features, basis = cohort.view, features_of(cohort.view), basis_of(cohort.view)
    task = NoisyStatistics(view, cohort.classes, round=number)
    totals = cohort.federation.sum(dict.fromkeys(sites, task), everyone=True)
    weight, bias = discriminant(totals["grams"], basis.width)
    model = Model(head.join(features, basis.widen(weight), bias), features.scaler, cohort.classes)
    private.finish(cohort, lane, model, sites)
    if isinstance(lane.memory, Archive):  # reasons and effects are measured from the rows' mean
        total = totals["grams"].sum(0)[:-1]
        lane.memory.keep(TOTAL + digest(total)[:32], GramMatrix(basis.used, total))
    return {"statistics": record_of(totals.reports, "grams")}


def discriminant(grams: Array, width: int) -> tuple[Array, Array]:
    """The weights, [class, feature], and the biases."""
    squares = np.stack([GramMatrix(np.arange(width), gram[:-1]).square() for gram in grams])
    counts = squares[:, 0, 0]
    if (held := counts > 0).sum() < 2:
        raise RefusedError(
            "Fewer than two classes have enough people at a site to stand out of the noise. That needs more people, "
            "or a new project with a larger privacy.epsilon or fewer privacy.runs. "
            "An erasure still goes through, with --method retire."
        )
    people, sizes = counts.sum(), np.maximum(counts, 1)
    means, centre = squares[:, 0, 1:] / sizes[:, None], squares[:, 0, 1:].sum(0) / people
    scatter = squares[:, 1:, 1:].sum(0) - (means.T * counts) @ means
    values, vectors = np.linalg.eigh(scatter)
    values, noise = np.maximum(values, 0), math.sqrt(grams[:, -1].sum() * width)
    ridge = _RIDGE * values.mean() / people + _RIDGE_FOR_NOISE * noise
    offsets = (means - centre) * held[:, None] @ vectors
    weight = (_TIMID if len(counts) == 2 else 1) * people * offsets / (values + ridge) @ vectors.T
    bias = np.log(np.maximum(counts / people, _NEVER)) - (weight * (centre + means) / 2).sum(1)
    return weight, bias
