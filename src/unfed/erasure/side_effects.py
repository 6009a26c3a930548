"""All that an erasure changes beside what it erases. The plan says it first, and the receipt repeats it."""

from collections.abc import Collection, Iterable

from unfed.coordinator.session import Session
from unfed.erasure.context import Context, Method
from unfed.protocol.messages import Changes
from unfed.store.state import State
from unfed.store.statements import requests_named


def side_effects(session: Session, context: Context, method: Method, numbers: Collection[int]) -> list[str]:
    """`numbers` are the requests that it meets."""
    if not method.uses_data:
        return []
    cohort, state = context.cohort, session.state
    said = [
        _left_out(site, changes) if cohort.view.as_trained else _taken_in(site, changes)
        for site, changes in cohort.changes.items()
    ]
    waiting = [request.number for request in state.with_status("pending") if request.number not in numbers]
    if waiting:
        said.append(f"The data of {requests_named(waiting)}, still pending, is left out too.")
    if context.untouched.head is not None and (refusing := cohort.refusing_statistics(cohort.sites)):
        said.append(
            f"The model loses its solved head, since these sites now send no statistics: {', '.join(refusing)}."
        )
    if method.exact and cohort.family.incremental:
        said += _since_last_trained_afresh(state, {*cohort.statuses} - {*context.scope.sites}, numbers)
    return said


def _left_out(site: str, changes: Changes) -> str:
    lost = changes.removed or changes.corrected
    moves = " The model loses what it had learned from the removed and corrected ones." if lost else ""
    return (
        f"At {site}, the rows that changed since training are left out: {_counts(changes)}.{moves} "
        "`unfed refresh` trains on today's data."
    )


def _taken_in(site: str, changes: Changes) -> str:
    return f"At {site}, the data is taken as it now is, as the operator accepted: {_counts(changes)}."


def _counts(changes: Changes) -> str:
    return f"{changes.added:,} new, {changes.removed:,} removed and {changes.corrected:,} corrected"


def _since_last_trained_afresh(state: State, staying: set[str], numbers: Collection[int]) -> Iterable[str]:
    """The ways in which the present model is not the replay of its own record."""
    if sites := sorted(state.accepted_changes & staying):
        yield (
            f"The retrain also takes in the changed data of {', '.join(sites)}, which was accepted earlier, and "
            "which the model's first rounds never saw."
        )
    if sites := sorted(state.lacking & staying):
        yield f"The retrain also takes {', '.join(sites)} back in, which the last one had to do without."
    if withdrawn := sorted(n for n in state.left_out if state.requests[n].status == "withdrawn"):
        yield f"The retrain also takes back in the data of {requests_named(withdrawn)}, since withdrawn."
    if state.adapted:
        yield "The retrain also learns today's classes from round zero. The model had only been adapted to them."
    again = any(state.requests[number].scope.again for number in numbers if number in state.requests)
    if state.version and (residue := state.version.model.residue) and not again:
        yield f"The retrain also makes the approximate erasure of {requests_named(residue)} exact."
