"""What a site works out for boosted trees."""

import secrets
from typing import cast

import numpy as np

from unfed.errors import RefusedError
from unfed.families.trees import counting
from unfed.families.trees.forest import Forest
from unfed.families.trees.tasks import LOST_TRACK, CountFiner, CountValues, Grow, TryBlends
from unfed.families.trees.units import UNIT
from unfed.protocol.sums import Contribution
from unfed.protocol.view import Rows
from unfed.runtime.tensors import Array, digest
from unfed.site.dataset import Sample, VisibleRows
from unfed.site.handlers import answers, answers_on_rows
from unfed.site.site import Site

_SORTED, _GROWING, _SCORES = "sorted numbers", "growing trees", "boosters' scores"


@answers(CountValues)
def _count_values(site: Site, task: CountValues) -> Contribution:
    visible = site.see(task.view)
    sample = visible.sample(Rows(), task.classes)
    values, categories = _survey(visible, sample)
    arrays = {"classes": sample.counts, "categories": categories, "numbers": counting.coarse(values)}
    return Contribution({"rows": np.array(len(sample)), **arrays}, salt=secrets.token_hex(16))


@answers(CountFiner)
def _count_finer(site: Site, task: CountFiner) -> Contribution:
    visible = site.see(task.view)
    values, _ = _survey(visible, sample := visible.sample(Rows(), task.classes))
    return Contribution.of(
        len(sample), {"counts": counting.finer(values, task.columns, task.starts, task.shift)}
    )


def _survey(visible: VisibleRows, sample: Sample) -> tuple[Array, Array]:
    schema, cache = visible.view.schema, visible.caches[Rows()]
    if _SORTED not in cache:
        records, rows = visible.dataset.records, np.sort(sample.feed.rows)
        values = counting.sorted_numbers(records.joined(), rows, len(schema.numbers))
        cache[_SORTED] = values, records.category_counts(schema, rows)
    return cast(tuple[Array, Array], cache[_SORTED])


@answers(Grow)
def _grow(site: Site, task: Grow) -> Contribution:
    from unfed.families.trees.fit_state import FitState  # imports Numba

    visible = site.see(task.view)
    cache = visible.caches[Rows()]
    # Put back only after success, since a step that fails leaves the rows half sorted.
    state = cache.pop(_GROWING, None)
    if task.setup is not None and not task.done:
        cache.pop(_SORTED, None)
        del state  # frees its memory before more is taken
        parts = [visible.sample(Rows(part), task.setup.classes) for part in ("train", "validation")]
        parts = [part if len(part) >= task.view.min_group else part.take(slice(0)) for part in parts]
        rows = [(part.feed.rows, part.targets) for part in parts]
        state = FitState(task.fit, task.setup, task.view.schema, visible.dataset.records.joined(), *rows)
    if state is None or not state.follows(task):
        raise RefusedError(LOST_TRACK)
    histograms, losses = state.answer(task)
    cache[_GROWING] = state
    return Contribution.of(state.rows, {"histograms": histograms, "losses": losses})


@answers_on_rows(TryBlends)
def _try_blends(site: Site, task: TryBlends, sample: Sample) -> Contribution:
    from unfed.families.trees.fit_state import encoded
    from unfed.families.trees.kernels.growing import DECAY, derive, unpacked

    visible = site.see(task.view)
    visible.caches[Rows()].pop(_GROWING, None)
    members = _scores(visible, task, sample)
    labels, softmax = encoded(sample.targets, task.models[0].classes)
    packed, sums = np.empty(labels.shape, np.int64), []
    for weights, biases in zip(task.weights, task.biases, strict=True):
        scores = sum(
            (weight * own for weight, own in zip(weights, members, strict=True)), UNIT * biases[:, None]
        )
        if scores.shape != labels.shape:
            raise RefusedError("It refused a blend that does not fit the classes.")
        loss = derive(np.rint(scores).astype(np.int32, order="C"), labels, softmax, DECAY, packed, True)
        sums.append((loss, *(part.sum(1) for part in unpacked(packed))))
    arrays = map(np.array, zip(*sums, strict=True))
    return Contribution.of(len(sample), dict(zip(("losses", "gradients", "hessians"), arrays, strict=True)))


def _scores(visible: VisibleRows, task: TryBlends, sample: Sample) -> list[Array]:
    """Each model's. The same models come several times in a row."""
    cache = visible.caches[task.rows]
    key = digest(*(model.weights for model in task.models)), task.models[0].classes
    if cache.get(_SCORES, (None,))[0] != key:
        features = visible.dataset.records.joined()
        forests = (Forest.from_model(model, task.view.schema) for model in task.models)
        cache[_SCORES] = key, [one.scores(one.bins.code(features, sample.feed.rows)) for one in forests]
    return cast(list[Array], cache[_SCORES][1])
