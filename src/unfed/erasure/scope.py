"""From what the user asked for to the scope of a request."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from unfed.data.labels import label_key
from unfed.errors import InputError, RefusedError, unknown
from unfed.federation import unanswered
from unfed.store.state import Scope
from unfed.tasks import FindPeople, Matches
from unfed.tensors import Array
from unfed.training.workspace import Workspace


@dataclass(frozen=True)
class People:
    listed: int
    unmatched: int
    already_erased: int
    still_in_files: dict[str, int] = field(default_factory=dict)
    """Rows that each site's file still holds. unfed never edits those files."""


def resolve(
    workspace: Workspace, sites: Sequence[str], classes: Sequence[str], ids: bool
) -> tuple[Scope, People | None]:
    if sum(map(bool, (sites, classes, ids))) != 1:
        raise InputError("Say what to erase with one of --site, --class and --ids.")
    workspace.version  # noqa: B018  refuses where nothing is trained yet
    if (known := _unfinished(workspace, sites, classes)) is not None:
        return known, None
    if sites:
        return _sites(workspace, sites), None
    return (_classes(workspace, classes), None) if classes else _people(workspace)


def class_named(name: str, classes: Sequence[str]) -> str:
    for known in classes:
        if label_key(known) == label_key(name):
            return known
    raise unknown("class", name, classes)


def list_at_sites(workspace: Workspace, token: str, *, remember: bool) -> dict[str, Matches]:
    sites = {*workspace.state.members, *workspace.settings.sites} - workspace.state.erased_sites
    task = FindPeople(workspace.view(), token, remember)
    replies = dict(workspace.federation.run(dict.fromkeys(workspace.purged(sites), task)))
    # A site's own list can wait for it. A list for all would never reach a site that misses it now.
    if (silent := sites - {*replies}) and not (replies and _own_lists(replies)):
        raise unanswered(workspace.federation, silent, "It may hold people on the list.")
    return replies


def matched(replies: dict[str, Matches]) -> Array:
    """For each listed person, whether a site knows them."""
    return _per_person(replies, [reply.listed for reply in replies.values()])


def _own_lists(replies: dict[str, Matches]) -> bool:
    return any(reply.own_list for reply in replies.values())


def _per_person(replies: dict[str, Matches], flags: list[Array]) -> Array:
    return np.concatenate(flags).astype(bool) if _own_lists(replies) else np.asarray(np.any(flags, 0))


def _unfinished(workspace: Workspace, sites: Sequence[str], classes: Sequence[str]) -> Scope | None:
    """The pending request with these names, or one that makes their approximate erasure exact."""
    asked = {*sites, *(("class", label_key(name)) for name in classes)}

    def names(scope: Scope) -> set[object]:
        return {*scope.sites, *(("class", label_key(name)) for name in scope.classes)}

    for pending in workspace.state.scopes("pending"):
        if asked and asked == names(pending):
            return pending
    if asked and asked <= {name for scope in workspace.state.residue for name in names(scope)}:
        return Scope(tuple(sorted({*sites})), tuple(sorted({*classes})), again=True)
    return None


def _sites(workspace: Workspace, sites: Sequence[str]) -> Scope:
    state = workspace.state
    for site in sites:
        if site in state.erased_sites:
            raise RefusedError(f"Site {site} is already erased. `unfed log` has the record.")
        if site not in state.members:
            if site in workspace.settings.sites:
                raise RefusedError(f"Site {site} has not joined yet. Just take it out of unfed.toml.")
            if "," in site:
                raise InputError(f"There is no site {site!r}. For several, give --site once for each.")
            raise unknown("site", site, state.members)
    leaving = state.pending_sites
    if {*state.members} <= {*sites, *leaving}:
        raise RefusedError(
            f"{_subject(leaving)} would leave no site, and so no model. "
            "To erase everything, delete the project's folder."
        )
    return Scope(sites=tuple(sorted(set(sites))))


def _classes(workspace: Workspace, names: Sequence[str]) -> Scope:
    book = workspace.book
    for name in names:
        if label_key(name) in map(label_key, book.erased):
            raise RefusedError(f"Class {name} is already erased. `unfed log` has the record.")
    chosen = {class_named(name, book.classes) for name in names}
    leaving = workspace.state.pending_classes
    if len({*book.classes} - chosen - leaving) < 2:
        raise RefusedError(
            f"The model has {len(book.classes)} classes. {_subject(leaving)} would leave fewer than two: a model "
            "with one class has nothing to decide. To erase everything, delete the project's folder."
        )
    return Scope(classes=tuple(name for name in book.classes if name in chosen))


def _subject(pending: set[str]) -> str:
    return f"With the pending erasure of {', '.join(sorted(pending))}, that" if pending else "That"


def _people(workspace: Workspace) -> tuple[Scope, People]:
    if workspace.settings.data.id is None:
        raise RefusedError(
            "This project has no id column, so it can't tell whose rows are whose. "
            "People can be erased from a project that was started with `unfed init --id COLUMN`."
        )
    token = secrets.token_hex(8)
    replies = list_at_sites(workspace, token, remember=False)
    found = matched(replies)
    if not len(found):
        raise RefusedError(
            "No site that answered has people waiting to be erased. "
            "A site's operator enters them with `unfed deploy erase`."
        )
    earlier = _per_person(replies, [reply.already_erased for reply in replies.values()]) & ~found
    holding = {site: reply.rows_in_file for site, reply in replies.items() if reply.rows_in_file}
    people = People(len(found), int((~found & ~earlier).sum()), int(earlier.sum()), holding)
    for pending in workspace.state.scopes("pending"):
        same = [pending.token in reply.same_as for reply in replies.values()]
        if all(same) if _own_lists(replies) else any(same):
            return pending, people
    if found.any():
        return Scope(token=token, people=int(found.sum())), people
    if earlier.any() and any(scope.token for scope in workspace.state.residue):
        return Scope(token=token, people=people.already_erased, again=True), people
    known = f" {people.already_erased} of them are already erased." if people.already_erased else ""
    raise RefusedError(
        f"None of the {people.listed} ids matches a person at any site, so nothing was changed.{known}"
        + "".join(
            f" The model still descends from site {site}, which left approximately: if they were there, "
            f"`unfed forget DIR --site {site}` makes that exact."
            for scope in workspace.state.residue
            for site in scope.sites
        )
    )
