"""A site's side of `unfed evaluate`, and of counting flipped decisions."""

from collections.abc import Callable, Iterator

import numpy as np

from unfed.config.schema import COLUMNS, IMAGE
from unfed.models.model import Model
from unfed.performance.estimates import Estimates
from unfed.performance.minimum import assessed_enough
from unfed.performance.summary import summarise_rows
from unfed.performance.tally import Scored, Tally, tally
from unfed.protocol.sums import Contribution
from unfed.protocol.validating import (
    BRIGHTNESS_BINS,
    CountFlips,
    CountInputs,
    CountScores,
    MeasureSpread,
    ScoreTask,
    TallyGroups,
)
from unfed.protocol.view import Rows
from unfed.runtime.tensors import Array, digest
from unfed.site.dataset import Sample, VisibleRows
from unfed.site.groups import groups_of
from unfed.site.handlers import answers, answers_on_rows
from unfed.site.scoring import outputs
from unfed.site.site import Site
from unfed.targets.calibration import log_odds

_FAR = 1e30


def _answers_on_scores[OnScores: ScoreTask](
    kind: type[OnScores],
) -> Callable[[Callable[[Site, OnScores, Scored], Contribution]], object]:
    """The function is not called below the minimum group, which here counts people."""

    def register(answer: Callable[[Site, OnScores, Scored], Contribution]) -> object:
        @answers_on_rows(kind)
        def if_enough(site: Site, task: OnScores, sample: Sample) -> Contribution:
            scored = _scored(site.see(task.view), task.models[0], task.rows)
            return answer(site, task, scored) if scored.headcount >= task.view.min_group else Contribution()

        return if_enough

    return register


@_answers_on_scores(CountScores)
def _count_scores(site: Site, task: CountScores, scored: Scored) -> Contribution:
    counts = scored.count(scored.bins(task.edges), task.bins)
    return Contribution.of(len(scored), {"scores": counts})


@_answers_on_scores(TallyGroups)
def _tally_groups(site: Site, task: TallyGroups, scored: Scored) -> Contribution:
    tallies = [tally(group, group.bins(task.edges), task.bins) for group in _groups(site, task, scored)]
    arrays = dict(zip(Tally._fields, map(np.stack, zip(*tallies, strict=True)), strict=True))
    if task.grouping is not None:
        return Contribution.of(len(scored), arrays)
    own = summarise_rows(scored, task.positive, task.view.min_group)
    return Contribution.of(len(scored), arrays, **own._asdict())


@_answers_on_scores(MeasureSpread)
def _measure_spread(site: Site, task: MeasureSpread, scored: Scored) -> Contribution:
    spread = np.zeros(task.quantities["spread"].shape)
    for at, group in enumerate(_groups(site, task, scored)):
        if len(group):
            pooled = Tally(**{name: array[at] for name, array in task.tallies.items()})
            spread[at] = Estimates(pooled, task.positive).spread(group, group.bins(task.edges))
    return Contribution.of(len(scored), {"spread": spread})


@answers_on_rows(CountFlips)
def _count_flips(site: Site, task: CountFlips, sample: Sample) -> Contribution:
    (old, new), visible = task.models, site.see(task.view)
    before, after = (_scored(visible, model, task.rows).decided for model in task.models)
    # An erasure may have taken classes away, so they are matched by name.
    carried = before @ (np.array(old.classes)[:, None] == np.array(new.classes))
    flipped = (carried != after).any(1)
    return Contribution.of(
        len(sample), {"flipped": np.array(flipped.sum()), "gained": (after & ~carried).sum(0)}
    )


@answers(CountInputs)
def _count_inputs(site: Site, task: CountInputs) -> Contribution:
    visible, schema = site.see(task.view), task.view.schema
    inputs, rows = visible.dataset.records.inputs, visible.sample(task.rows, ()).feed.rows
    if len(np.unique(_people(visible, rows))) < task.view.min_group:
        return Contribution()
    arrays = {name: np.zeros(one.shape, int) for name, one in task.quantities.items() if name != "rows"}
    chosen = np.zeros(len(visible.present), bool)
    chosen[rows] = True
    if COLUMNS in inputs:
        for at, (line, cuts) in enumerate(zip(arrays["numbers"], task.cuts, strict=True)):
            values = inputs[COLUMNS][chosen, at]
            bins = np.where(np.isnan(values), len(line) - 1, np.searchsorted(cuts, values, "right"))
            line += np.bincount(bins, minlength=len(line))
        here, anywhere = (
            visible.dataset.records.category_counts(schema, mask) for mask in (chosen, visible.remaining)
        )
        # A file's rare categories may be common in training, and it is its user's own.
        shown = visible.dataset.never_trains | (anywhere >= task.view.min_group)
        arrays["categories"] += (here * shown).astype(int)
    if IMAGE in inputs:
        means = inputs[IMAGE].reshape(len(chosen), -1).mean(1)[chosen]
        arrays["brightness"] += np.histogram(means, BRIGHTNESS_BINS, (0, 256))[0]
    return Contribution.of(len(rows), arrays)


def _groups(site: Site, task: TallyGroups | MeasureSpread, scored: Scored) -> Iterator[Scored]:
    if task.grouping is None:
        return iter([scored])
    rows = site.see(task.view).sample(task.rows, task.models[0].classes).feed.rows
    groups = groups_of(site, task.view, task.grouping, rows)
    scored = assessed_enough(scored, groups, task.grouping.size, task.view.min_group)
    return (scored.take(np.flatnonzero(groups == at)) for at in range(task.grouping.size))


def _scored(visible: VisibleRows, model: Model, rows: Rows) -> Scored:
    """An evaluation asks about one model several times, so the latest is remembered."""
    cache, key = visible.caches[rows], digest(np.frombuffer(model.to_bytes(), np.uint8))
    if cache.get("scored", (None,))[0] != key:
        [(_, sample, logits)] = outputs(visible, [model], rows)
        cache["scored"] = key, _score(model, logits, sample.targets, _people(visible, sample.feed.rows))
    scored: Scored = cache["scored"][1]
    return scored


def _score(model: Model, logits: Array, targets: Array, people: Array) -> Scored:
    # A model that has diverged scores badly, but in numbers that add up.
    logits = np.nan_to_num(logits.astype(float), posinf=_FAR, neginf=-_FAR)
    decided = model.decide(model.target.probabilities(logits))
    if model.multi_label:
        return Scored(logits, targets == 1, decided, people, targets >= 0)
    truth, decided = (model.target.encode(one, len(model.classes)) for one in (targets, decided))
    return Scored(log_odds(model.target.log_probabilities(logits)), truth, decided, people)


def _people(visible: VisibleRows, rows: Array) -> Array:
    """For each row, the place of its person's first. A row without an id is a person of its own."""
    hashes = visible.dataset.people[rows]
    _, first, person = np.unique(hashes, return_index=True, return_inverse=True)
    return np.where(hashes > 0, first[person], np.arange(len(rows)))
