"""`unfed compare`: rehearse a request with several methods. Nothing is changed."""

import itertools
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, stdev
from typing import Any

from unfed.audit import full
from unfed.audit.membership import attacks
from unfed.audit.probe import probe
from unfed.audit.utility import assess, forget_accuracies
from unfed.config.permissions import Permission
from unfed.coordinator.consent import kept_level
from unfed.coordinator.enrolment import Accept, everyone, require_data
from unfed.coordinator.evaluation import evaluate, tuned
from unfed.coordinator.lanes import Lane
from unfed.coordinator.private import refuse_if_private
from unfed.coordinator.session import Session
from unfed.coordinator.survey import cohort_of, survey
from unfed.erasure.candidate import Candidate, attempt, descends, open_context
from unfed.erasure.choice import named
from unfed.erasure.context import Context, Method, Outcome
from unfed.erasure.methods import METHODS
from unfed.errors import RefusedError
from unfed.models.model import Model
from unfed.protocol.view import Rows
from unfed.runtime.notebook import Shown
from unfed.store.events import MAIN, Checkpoint, Scope
from unfed.training import checkpoints
from unfed.training.comparison import compare_strategies

type Row = dict[str, Any]


@dataclass(frozen=True)
class Comparison(Shown):
    scope: str
    rows: list[Row]
    """One for each method, `none` first. Over several seeds a figure is the mean, and `spread` has its deviation."""
    noise_floor: float | None = None
    """The drift between two retrains with different seeds. The rows' drift is from the retrain with the same seed."""
    seeds: int = 1
    skipped: dict[str, str] = field(default_factory=dict)
    runs: list[list[Row]] = field(default_factory=list, repr=False)
    """The rows of each seed."""
    models: dict[str, Model] = field(default_factory=dict, repr=False, metadata={"json": False})
    """Each method's model for the first seed, with the erased classes' outputs where it left any."""


def compare(
    session: Session, scope: Scope, names: Sequence[str], depth: str, seeds: int, accept: Accept
) -> Comparison:
    if scope.again:
        raise RefusedError(f"There is nothing to rehearse: an earlier request has erased {scope}.")
    refuse_if_private(session, "A comparison")
    first, statuses = open_context(session, scope, accept)
    session.federation.rehearsing = True
    if not scope.classes:
        what = f"A rehearsal shows what {scope} added, with no erasure to follow, and so"
        session.federation.require(Permission.ALONE, what)
    require_data(session, first.cohort.view, statuses, accept)
    fitting = [
        method
        for method in METHODS.values()
        if scope.kind in method.erases and method.suits(first) and method.name != "retire"
    ]
    methods = [named(name, first) for name in dict.fromkeys(names) if name != "none"] if names else fitting
    skipped = {method.name: missing for method in methods if (missing := method.lacks(first)) is not None}

    runs, floors, models = [], [], dict[str, Model]()
    for shift in range(seeds):
        context, seconds = (
            _trained_anew(session, first, shift) if shift else (first, session.state.training_seconds)
        )
        candidates = {
            "none": Candidate(
                Outcome(context.untouched, len(context.specs)), context.untouched, context.untouched, seconds
            )
        }
        # The retrain comes last: no method can have seen it.
        for method in sorted(
            {*methods, METHODS["retrain"]}, key=lambda method: (method.name == "retrain", method.name)
        ):
            if method.name not in skipped and (candidate := _try(context, method, skipped)) is not None:
                candidates[method.name] = candidate
        order = ["none", *(method.name for method in methods), "retrain"]
        candidates = {name: candidates[name] for name in order if name in candidates}
        rows, floor = _measure(context, candidates, depth)
        runs.append(rows)
        floors += [] if floor is None else [floor]
        models = models or {name: candidate.with_outputs for name, candidate in candidates.items()}
    return Comparison(
        str(scope), summarise(runs), fmean(floors) if floors else None, seeds, skipped, runs, models
    )


def compare_training(session: Session, names: Sequence[str], seeds: int) -> Comparison:
    refuse_if_private(session, "A comparison")
    cohort, training, skipped = everyone(session), session.settings.training, dict[str, str]()
    each = [training.model_copy(update={"seed": training.seed + shift}) for shift in range(seeds)]
    runs = [compare_strategies(cohort, settings, names, skipped) for settings in each]
    return Comparison("strategies", summarise(runs), seeds=seeds, skipped=skipped, runs=runs)


def side_by_side(by_class: Mapping[str, Comparison]) -> Comparison:
    rows = [{"class": name, **row} for name, comparison in by_class.items() for row in comparison.rows]
    skipped = {
        f"{method} for {name}": why
        for name, comparison in by_class.items()
        for method, why in comparison.skipped.items()
    }
    return Comparison(
        "each class", rows, seeds=max(comparison.seeds for comparison in by_class.values()), skipped=skipped
    )


def summarise(runs: Sequence[Sequence[Row]]) -> list[Row]:
    """The mean of each figure over the runs, for the methods that all of them have."""
    if len(runs) == 1:
        return list(runs[0])
    by_method = [
        [row for run in runs for row in run if row["method"] == first["method"]] for first in runs[0]
    ]
    return [_mean(rows) for rows in by_method if len(rows) == len(runs)]


def _mean(rows: Sequence[Row]) -> Row:
    mean: Row = {}
    for key in [key for key in rows[0] if all(row.get(key) is not None for row in rows)]:
        values = [row[key] for row in rows]
        if key == "verdict":
            mean[key] = min(values, key=("residue", "inconclusive", "clear").index)  # the gravest
        elif isinstance(values[0], dict):
            mean[key] = _mean(values)
        elif type(values[0]) in (int, float):
            mean[key], mean.setdefault("spread", {})[key] = fmean(values), stdev(values)
        elif isinstance(values[0], str | bool):
            mean[key] = values[0]
    return mean


def _try(context: Context, method: Method, skipped: dict[str, str]) -> Candidate | None:
    try:
        # A context of its own, so that no method's time gains from what another has worked out.
        return attempt(
            replace(context, cohort=context.cohort.unrecorded(), round_numbers=itertools.count(1)), method
        )
    except RefusedError as error:
        if method.name == "retrain":
            raise
        skipped[method.name] = str(error)
        return None


def _trained_anew(session: Session, context: Context, shift: int) -> tuple[Context, float]:
    """The same request against the model that another seed would have given."""
    view = session.view(context.scope)
    view = replace(view, forgotten_sites=(), forgotten_classes=(), forgotten_people=())
    before = cohort_of(session, view, survey(session, view, context.cohort.statuses), session.book.classes)
    if lacking := sorted({*context.scope.sites} - {*before.sites}):
        raise RefusedError(
            f"Other seeds need the data of {', '.join(lacking)}, to train the model that it then leaves."
        )
    specs = [
        replace(p, settings=p.settings.model_copy(update={"seed": p.settings.seed + shift}))
        for p in context.specs
    ]
    level = kept_level(context.cohort, context.settings)
    main = Lane(MAIN, memory=before.family.memory(context.files, level, None, 1))
    standbys = (
        [Lane("standby", without=frozenset(context.scope.sites))]
        if not METHODS["standby"].lacks(context)
        else []
    )
    began = time.perf_counter()
    starts: dict[Lane, Checkpoint | None] = dict.fromkeys([main, *standbys])
    made = checkpoints.replay_from(before, starts, specs, f"seed {specs[0].settings.seed}", context.files)
    for lane in (main, *standbys):
        lane.model = tuned(before, lane.trained(), lane.present)
    anew = replace(
        context, specs=specs, untouched=main.trained(), kept=main.memory.save() if main.memory else None
    )
    clean = [one for one in made if not descends(one.model, context.scope)]
    return replace(
        anew, open_standby=(lambda: standbys[0]) if standbys else None, checkpoints=clean
    ), time.perf_counter() - began


def _measure(
    context: Context, candidates: dict[str, Candidate], depth: str
) -> tuple[list[Row], float | None]:
    cohort, policy, names = context.cohort, context.settings.audit, list(candidates)
    models, retrain = [candidate.model for candidate in candidates.values()], names.index("retrain")
    exact = [name != "none" and METHODS[name].exact for name in names]
    evidence, others = [full.quick(flag) for flag in exact], list[Model]()
    if depth == "full":
        others = full.train_references(cohort, context.specs, policy)
        evidence = full.examine(cohort, context.untouched, models, others, policy)
    elif not context.scope.classes:
        others = full.train_references(cohort, context.specs, policy.model_copy(update={"references": 1}))

    with_outputs = [candidate.with_outputs for candidate in candidates.values()]
    # A head is solved only once the erased outputs are gone, and without it a method would look worse than it is.
    as_left = context.scope.classes and not context.untouched.wants_head
    kept = [
        utility.test or utility.pooled if context.scope.classes else utility.pooled
        for utility in assess(cohort, with_outputs if as_left else models)
    ]
    columns: dict[str, Sequence[Any]] = {
        "method": names,
        "exact": exact,
        "seconds": [candidate.seconds for candidate in candidates.values()],
        "rounds": [candidate.outcome.rounds for candidate in candidates.values()],
        "verdict": [one.verdict for one in evidence],
        "forget_accuracy": forget_accuracies(cohort, with_outputs),
        "retain_accuracy": [figures and figures.accuracy for figures in kept],
        "positive": [figures and figures.positive for figures in kept],
        "keep_f1": [figures and figures.f1 for figures in kept],
        "keep_auc": [figures and figures.auc for figures in kept],
        "details": [candidate.outcome.details or None for candidate in candidates.values()],
        "evidence": [one if depth == "full" else None for one in evidence],
    }
    floor = None
    if (
        others
        and (drift := evaluate(cohort, [*models, others[0]], Rows("holdout"), drift=True).drift) is not None
    ):
        columns["drift"], floor = drift[retrain, :-1].tolist(), float(drift[retrain, -1])
        floor = floor if cohort.family.seeded else None
    if (aucs := attacks(cohort, models, 0)[0].values) is not None:
        columns["mia_auc"] = aucs.tolist()
    if (
        context.scope.classes
        and "gradients" in cohort.offers
        and (probed := probe(cohort, models).values) is not None
    ):
        columns["probe_auc"], columns["probe_excess"] = probed.tolist(), (probed - probed[retrain]).tolist()
    rows = [
        {key: values[at] for key, values in columns.items() if values[at] is not None}
        for at in range(len(names))
    ]
    return rows, floor
