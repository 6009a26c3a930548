"""Training a method's result further, on what is retained."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from unfed.coordinator.lanes import Lane, Played, RoundSpec
from unfed.erasure.context import Context, Outcome
from unfed.families.neural import average
from unfed.families.neural.rounds import lane_record, train_lanes
from unfed.families.neural.strategies import STRATEGIES
from unfed.families.neural.tasks import LaneTask, LocalTraining, Train
from unfed.models.model import Model
from unfed.protocol.sums import Contribution, Totals
from unfed.runtime.tensors import Array
from unfed.training.rounds import timed_round


def a_fifth(context: Context) -> int:
    """Of the recorded rounds, and at least two."""
    return max(2, len(context.specs) // 5)


def recovery_rounds(context: Context, default: int) -> int:
    given = context.settings.erasure.recovery_rounds
    return default if given == "auto" else given


def local_training(context: Context, **changes: Any) -> LocalTraining:
    """As the next round would have done it."""
    settings = context.specs[-1].settings
    return replace(STRATEGIES[settings.strategy].local_training(settings, len(context.specs) + 1), **changes)


def recover(
    context: Context,
    models: Sequence[Model],
    rounds: int,
    local: LocalTraining,
    trainable: Array | None = None,
) -> list[Model]:
    """Train each model at all the remaining sites."""
    cohort, lanes = context.cohort, [Lane(f"candidate {at}", model) for at, model in enumerate(models, 1)]
    plain = {"sites_per_round": 0, "server_momentum": 0.0, "seed": context.seed}
    settings = context.specs[-1].settings.model_copy(update=plain)
    for done in range(rounds):
        cohort.progress("recovery", done, rounds)
        spec = RoundSpec(next(context.round_numbers), settings, tuple(sorted(cohort.statuses)))
        run = partial(train_lanes, cohort, lanes, spec, local, trainable)
        cohort.journal.append(timed_round(spec, "recovery", run))
    cohort.progress("recovery", rounds, rounds)
    return [lane.trained() for lane in lanes]


def relearn(context: Context, model: Model) -> Outcome:
    """For a model that has much to make up: a fifth of the rounds, all but the last at the first round's rate."""
    rounds = recovery_rounds(context, a_fifth(context))
    models = recover(context, [model], rounds - 1, local_training(context, lr=context.specs[0].settings.lr))
    return Outcome(recover(context, models, 1, local_training(context))[0], rounds)


def logit_adjusted(context: Context) -> Context:
    """The same request, recovering under logit adjustment: a round then does not carry the sites' label skew."""
    if context.specs[-1].settings.strategy == "fast":
        return context
    changes = {"strategy": "fedkper-prior", "distil": False, "reweight": True}
    last = replace(context.specs[-1], settings=context.specs[-1].settings.model_copy(update=changes))
    return replace(context, specs=[*context.specs[:-1], last])


def single_updates(
    context: Context,
    purpose: str,
    batches: Iterable[Mapping[str, LaneTask]],
    take: Callable[[str, LaneTask, Array], None],
) -> None:
    """One recorded round, for a method that averages in its own way. `take` gets each site's own update."""
    cohort, layout = context.cohort, context.network.layout
    spec = RoundSpec(next(context.round_numbers), context.specs[-1].settings, cohort.sites)

    def disclose(lanes: Mapping[str, LaneTask], site: str, reply: Contribution) -> None:
        if not reply.figures["diverged"][0]:
            take(
                site,
                lanes[site],
                average.unweighted(layout, reply.arrays["update 0"], float(reply.figures["weight"][0]) or 1),
            )

    def run() -> Played:
        everything = Totals({})
        for lanes in batches:
            tasks = {
                site: Train(cohort.view, (replace(lane, disclosed=True),), round=spec.number)
                for site, lane in lanes.items()
            }
            everything.reports |= cohort.federation.sum(
                tasks, everyone=True, disclose=partial(disclose, lanes)
            ).reports
        record = lane_record(everything, 0, dict.fromkeys(everything.reports, 0))
        return Played({"candidate 1": replace(record, weights=None)}, set())

    cohort.journal.append(timed_round(spec, purpose, run))
