"""Evaluating models on a site's rows. Only sums and the site's own figures leave."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from unfed.models.model import Model
from unfed.protocol.measures import Evaluate, Track
from unfed.protocol.messages import Done, KeepPersonalModel
from unfed.protocol.sums import Contribution
from unfed.protocol.view import Rows
from unfed.runtime.tensors import Array
from unfed.site.dataset import Sample, VisibleRows
from unfed.site.handlers import answers, answers_on_rows
from unfed.site.site import Site


def outputs(
    visible: VisibleRows, models: Sequence[Model], rows: Rows
) -> Iterator[tuple[Model, Sample, Array]]:
    """Each model in turn, with the rows as it names their classes and its logits on them."""
    for classes, group in groupby(models, lambda model: model.classes):
        alike, sample = list(group), visible.sample(rows, classes)
        raw = visible.view.family.logits(alike, sample.feed, visible.caches[rows])
        for model, logits in zip(alike, raw, strict=True):
            yield model, sample, model.adjusted(logits)


@answers_on_rows(Evaluate)
def _evaluate(site: Site, task: Evaluate, sample: Sample) -> Contribution:
    visible = site.see(task.view)
    shared = [name for name in task.models[0].classes if all(name in model.classes for model in task.models)]
    arrays, own, predictions = dict[str, Array](), [], []
    for at, (model, named, logits) in enumerate(outputs(visible, task.models, task.rows)):
        state = model.target.measure(model, logits, named.targets)
        arrays |= {f"{name} {at}": array for name, array in state._asdict().items()}
        if task.by_site:
            own.append(model.target.figures(model, state).as_array())
        if task.distances:
            in_common = logits[:, [model.classes.index(name) for name in shared]]
            predictions.append(model.target.distribution(in_common))
    if task.distances:
        stacked = np.nan_to_num(np.stack(predictions))
        arrays["distances"] = np.stack([np.abs(stacked - one).sum((1, 2)) / 2 for one in stacked])
    return Contribution.of(len(sample), arrays, **({"figures": np.stack(own)} if own else {}))


@answers_on_rows(Track)
def _track(site: Site, task: Track, sample: Sample) -> Contribution:
    visible = site.see(task.view)
    # Only the models of saved rounds are calibrated, and the metrics must not depend on which those are.
    models = [model.uncalibrated() for model in task.models]
    right = np.stack(
        [m.target.right(z, named.targets) for m, named, z in outputs(visible, models, task.rows)]
    )
    arrays = {"right": right.sum(1), "flipped": (right[:-1] * (right[1:] == 0)).sum(1)}
    return Contribution.of(len(sample), arrays, accuracy=right.sum(1) / len(sample))


@answers(KeepPersonalModel)
def keep_personal_model(site: Site, task: KeepPersonalModel) -> Done:
    site.keep_terms(task.view)
    site.state.save_personal_model(task.parent, task.model)
    return Done()
