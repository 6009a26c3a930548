"""Which method a request gets, and why."""

from unfed.coordinator import private
from unfed.erasure.context import Context, Method
from unfed.erasure.methods import METHODS
from unfed.errors import RefusedError, unknown
from unfed.store.state import State

# Best first, as the benchmarks rank them. The last of each needs nothing.
_APPROXIMATE = {"site": ("finetune",), "class": ("shapley", "finetune")}


def named(name: str, context: Context) -> Method:
    if name not in METHODS:
        raise unknown("method", name, ["auto", *METHODS])
    if (missing := METHODS[name].lacks(context)) is not None:
        usable = ", ".join(method.name for method in METHODS.values() if method.lacks(context) is None)
        raise RefusedError(f"{name} can't erase {context.scope}: {missing}. These can: {usable}.")
    return METHODS[name]


def choose(name: str, context: Context, state: State) -> tuple[Method, str]:
    if context.cohort.view.privacy is not None and name == "auto":
        if not context.untouched.retired and METHODS["standby"].lacks(context) is None:
            return METHODS["standby"], "The model never saw this site's data."
        if context.untouched.retired or not private.can_run(context.cohort):
            return METHODS[
                "retire"
            ], "The privacy budget has no run left, so the model goes and none takes its place."
        free = not (context.cohort.family.incremental or context.scope.tokens)
        left = private.spending(context.cohort).runs_left
        cost = "It uses statistics that are paid for" if free else f"It can cost a run, of {left} left"
        return METHODS["retrain"], f"Under differential privacy, only a retrain is exact and private. {cost}."
    gone = {*context.scope.classes} - {*context.untouched.classes}
    if context.scope.again or gone:
        if name not in ("auto", "retrain"):
            raise RefusedError(
                f"An earlier request has erased {context.scope}. Only --method retrain can add to that."
            )
        return METHODS["retrain"], "An earlier request erased this data; a retrain makes that exact."
    if name != "auto":
        return named(name, context), "It was asked for by name."
    if METHODS["refit"].lacks(context) is None:
        return METHODS["refit"], "A closed-form model is solved again from the statistics that remain."
    if METHODS["standby"].lacks(context) is None:
        return METHODS["standby"], "A model that never saw this data is ready."
    if context.scope.kind == "people":
        return METHODS["retrain"], "People are erased exactly, unless another method is asked for."
    if not METHODS["finetune"].suits(context):
        return METHODS["retrain"], "No approximate method works on this model."
    budget, skipped = context.settings.erasure.exact_budget, context.rounds_skipped(METHODS["retrain"])
    training_seconds = state.seconds_after(skipped)
    seconds = f"{training_seconds:.3g}" if training_seconds < 1000 else f"{training_seconds:,.0f}"
    took = f"The model's own rounds{' since the checkpoint' if skipped else ''} took about {seconds} s"
    if training_seconds <= budget:
        return METHODS["retrain"], f"{took}, which is within erasure.exact_budget ({budget:g} s)."
    method = next(
        METHODS[name] for name in _APPROXIMATE[context.scope.kind] if METHODS[name].lacks(context) is None
    )
    return (
        method,
        f"{took}, past erasure.exact_budget ({budget:g} s), and this is the best method that does not retrain.",
    )
