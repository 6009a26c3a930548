"""From what the user asked for to the scope of a request."""

from collections.abc import Sequence
from dataclasses import dataclass

from unfed.coordinator.session import Session
from unfed.data.parsing.labels import class_named, label_key
from unfed.erasure.people import find_people
from unfed.errors import InputError, RefusedError, unknown
from unfed.store.events import Scope

AT_NEEDS_IDS = "--at says whose people --ids lists. To erase a whole site, use --site."


@dataclass(frozen=True)
class _Joint(Scope):
    """What several requests erase together. The ledger holds only their own scopes."""

    lists: tuple[str, ...] = ()

    @property
    def tokens(self) -> tuple[str, ...]:
        return self.lists

    def __str__(self) -> str:
        parts = Scope(sites=self.sites), Scope(classes=self.classes), Scope(people=self.people)
        return " and ".join(str(part) for part in parts if part != Scope()) or str(Scope())


def together(scopes: Sequence[Scope]) -> Scope:
    if len(scopes) == 1:
        return scopes[0]
    return _Joint(
        sites=tuple(sorted({site for scope in scopes for site in scope.sites})),
        classes=tuple(dict.fromkeys(name for scope in scopes for name in scope.classes)),
        people=sum(scope.people for scope in scopes),
        again=any(scope.again for scope in scopes),
        lists=tuple(token for scope in scopes for token in scope.tokens),
    )


def to_rehearse(
    session: Session, sites: Sequence[str], classes: Sequence[str], ids: bool, at: Sequence[str]
) -> Scope:
    if sum(map(bool, (sites, classes, ids))) != 1:
        raise InputError("Say what to erase with one of --site, --class and --ids.")
    if at and not ids:
        raise InputError(AT_NEEDS_IDS)
    session.version  # noqa: B018  refuses where nothing is trained yet
    if not ids:
        return named(session, sites, classes)
    scope, people, _ = find_people(session, at)
    if scope.token is None:
        raise RefusedError(
            f"None of the {people.listed} ids matches a person at {', '.join(at) or 'any site'}, "
            "so there is nothing to rehearse."
        )
    return scope


def named(session: Session, sites: Sequence[str], classes: Sequence[str]) -> Scope:
    """Of sites, or else of classes."""
    known = _unfinished(session, sites, classes)
    return known or (_sites(session, sites) if sites else _classes(session, classes))


def _unfinished(session: Session, sites: Sequence[str], classes: Sequence[str]) -> Scope | None:
    """The pending request with these names, or one that makes their approximate erasure exact."""
    asked = {*sites, *(("class", label_key(name)) for name in classes)}

    def names(scope: Scope) -> set[object]:
        return {*scope.sites, *(("class", label_key(name)) for name in scope.classes)}

    for pending in session.state.scopes("pending"):
        if asked and asked == names(pending):
            return pending
    if asked and asked <= {name for scope in session.state.residue for name in names(scope)}:
        return Scope(tuple(sorted({*sites})), tuple(sorted({*classes})), again=True)
    return None


def _sites(session: Session, sites: Sequence[str]) -> Scope:
    state = session.state
    for site in sites:
        if site in state.erased_sites:
            raise RefusedError(f"Site {site} is already erased. `unfed log` has the record.")
        if site not in state.members:
            if site in session.settings.sites:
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


def _classes(session: Session, names: Sequence[str]) -> Scope:
    book = session.book
    for name in names:
        if label_key(name) in map(label_key, book.erased):
            raise RefusedError(f"Class {name} is already erased. `unfed log` has the record.")
    chosen = {class_named(name, book.classes) for name in names}
    leaving = session.state.pending_classes
    remaining = {*book.classes} - chosen - leaving
    if not remaining and session.settings.data.multi_label:
        raise RefusedError(
            f"{_subject(leaving)} would leave no label, and so no model. "
            "To erase everything, delete the project's folder."
        )
    if len(remaining) < session.view().target.fewest_classes:
        raise RefusedError(
            f"The model has {len(book.classes)} classes. {_subject(leaving)} would leave fewer than two: a model "
            "with one class has nothing to decide. To erase everything, delete the project's folder."
        )
    return Scope(classes=tuple(name for name in book.classes if name in chosen))


def _subject(pending: set[str]) -> str:
    return f"With the pending erasure of {', '.join(sorted(pending))}, that" if pending else "That"
