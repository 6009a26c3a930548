"""Changing a network's outputs."""

from collections.abc import Mapping, Sequence

import numpy as np

from unfed.coordinator.cohort import Cohort
from unfed.coordinator.evaluation import positive_index
from unfed.families.neural.architecture import network_of
from unfed.models.model import Model


def with_classes(cohort: Cohort, model: Model, sources: Mapping[str, Sequence[str]] | None = None) -> Model:
    """`model` with new outputs, each the mean of the old ones that `sources` gives for it.

    By default it keeps just the outputs of the cohort's classes.
    """
    sources = sources or {name: [name] for name in cohort.classes}
    mix = np.array([[old in olds for old in model.classes] for olds in sources.values()], float)
    mix /= np.maximum(mix.sum(1, keepdims=True), 1)
    network = network_of(cohort.view, model.classes)
    head = model.head if network.with_outputs(len(mix)).solvable == network.solvable else None
    positive = positive_index(cohort, (*sources,), cohort.sites)
    return Model(
        network.remix_outputs(model.weights, mix),
        model.scaler,
        (*sources,),
        positive=positive,
        multi_label=model.multi_label,
        wants_head=model.wants_head,
        head=None if head is None else (mix @ head).astype(np.float32),
    )
