"""Shapley-guided pruning as Kundalwal et al. published it.

Each site that holds the class scores every weight by |g ⊙ θ| under random zeroing, zeroes its own
top 1%, and fine-tunes; the sites' models are then averaged. We differ in two ways: a site scores
on at most 64 rows, and one that lacks the class fine-tunes too, where the authors' code skips it.
"""

from collections.abc import Iterator
from functools import partial

from unfed.erasure.context import Context, Method, Outcome
from unfed.erasure.toolkit import needs
from unfed.erasure.toolkit.pruning import top
from unfed.erasure.toolkit.recovery import single_updates
from unfed.families.neural.average import Average
from unfed.families.neural.tasks import Gradients, LaneTask, LocalTraining
from unfed.models.model import Model
from unfed.protocol.sums import Contribution
from unfed.protocol.view import Rows
from unfed.runtime.tensors import Array

_SHARE, _ROWS_A_SITE, _DRAWS, _ZEROED = 0.01, 64, 10, 0.25
# Sites' models are made and sent this many at a time, so that memory does not grow with the sites.
_SITES_AT_ONCE = 10


def shapley_paper(context: Context, epochs: int) -> Outcome:
    cohort, start = context.cohort, context.start
    local = LocalTraining(
        epochs, context.specs[-1].settings.batch_size, lr=0.01, momentum=0.9, weight_decay=5e-4
    )
    average = Average(context.network.layout)
    lanes = (
        {site: LaneTask(model, local, context.seed) for site, model in pruned.items()}
        for pruned in _pruned_at_each_site(context, local.batch_size)
    )

    def take(site: str, lane: LaneTask, update: Array | float) -> None:
        status = cohort.statuses[site]
        average.add(
            lane.model.weights - start.weights + update,
            sum(status.training_rows.values()) + status.forgotten_training_rows,
        )

    if epochs:
        single_updates(context, "recovery", lanes, take)
    else:
        for site, lane in (pair for batch in lanes for pair in batch.items()):
            take(site, lane, 0.0)
    return Outcome(start.moved(average.delta()), int(epochs > 0), {"share": _SHARE, "epochs": epochs})


def _pruned_at_each_site(context: Context, batch_size: int) -> Iterator[dict[str, Model]]:
    cohort, start = context.cohort, context.start
    rows = Rows("train", "forgotten", max(_ROWS_A_SITE, cohort.view.min_group))
    task = Gradients(
        cohort.view, (start,), rows, "shapley", batch_size, context.seed, _DRAWS, _ZEROED, by_site=True
    )
    sites = sorted({*cohort.sites, *cohort.holders})
    pruned: dict[str, Model] = {}

    def prune(site: str, reply: Contribution) -> None:
        pruned[site] = start.zeroed(top(reply.arrays["0"], _SHARE))

    for first in range(0, len(sites), _SITES_AT_ONCE):
        batch = sites[first : first + _SITES_AT_ONCE]
        cohort.federation.sum(dict.fromkeys(batch, task), everyone=True, disclose=prune)
        yield {site: pruned.pop(site, start) for site in batch}


METHOD = Method(
    "shapley-paper",
    partial(shapley_paper, epochs=5),
    ("class",),
    (needs.forgotten_rows, needs.single_updates),
)
PRUNING_ALONE = Method(
    "shapley-paper-no-ft",
    partial(shapley_paper, epochs=0),
    ("class",),
    (needs.forgotten_rows, needs.single_updates),
)
