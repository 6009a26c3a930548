"""`unfed repair`: after a restore from an older backup, make every erasure hold again."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from unfed.config.schema import ERASED_CATEGORY
from unfed.config.settings import Settings
from unfed.coordinator.enrolment import Accept
from unfed.coordinator.session import Session
from unfed.coordinator.site_state import catch_up, restore_lists
from unfed.erasure import categories
from unfed.erasure.intake import of_pending
from unfed.erasure.people import Search, ask, own_lists, refuse_namesakes
from unfed.erasure.request import Erasure, ForgetOptions
from unfed.erasure.transaction import forget
from unfed.errors import InputError, RefusedError
from unfed.runtime.notebook import Shown
from unfed.store import receipts, rollback
from unfed.store.classes import ClassBook
from unfed.store.events import Copies, Erased, Event, NothingErased, Restore, Scope
from unfed.store.state import Request, State
from unfed.store.store import Store
from unfed.training.run import train


@dataclass(frozen=True)
class Repair(Shown):
    ok: bool
    """Whether every erasure holds now."""
    erasures: list[Erasure]
    """Those that were carried out again."""
    needs: list[str]
    """What the operator must still supply."""


def reinstate(store: Store, state: State, settings: Settings) -> None:
    """Record again each request that only a receipt still tells of."""
    public_key = receipts.public_key_path(store)
    lost = sorted(
        rollback.orphans(store.receipts, state), key=lambda one: (one[1]["done"], one[1]["request"])
    )
    for path, _ in lost:
        stated = receipts.check_with_any(path, store)
        if stated["project"] != state.project:
            raise RefusedError(f"{path} is another project's receipt. Move it away.")
        head, book = (
            stated["ledger"]["head"],
            state.book if state.terms else ClassBook.of(settings.data.classes),
        )
        request = _request(stated, state, book)
        if path.parent == store.receipts:
            rollback.set_aside(store.receipts, path, head)
        known = {key: stated.get("repair", {}).get(key, []) for key in ("labels", "paths")}
        known["listed"] = (stated.get("ids") or {}).get("listed")
        events: list[Event] = [] if request.number in state.requests else [request.event]
        if events and stated.get("outcome", "erased") != "erased":
            events.append(NothingErased(request.number, stated["model"]["after"], ()))
        store.commit(state, [*events, Restore(head, request.number, known)])
    if public_key.exists() and not store.signing_key.exists() and not any(store.receipts.glob("request-*")):
        rollback.set_aside(
            store.receipts, public_key, store.ledger.head()
        )  # the backup is older than that key
    # Names that went with those erasures are gone from unfed.toml, and must not be asked back.
    struck = {
        column: places
        for column, names in settings.data.categories.items()
        if (places := [at for at, name in enumerate(names) if name == ERASED_CATEGORY])
        and not {*places} <= {*state.erased_categories.get(column, ())}
    }
    if struck and state.terms and any(request.redone is not None for request in state.with_status("pending")):
        store.commit(state, [categories.record(store.files, state, settings.data, struck)])


def repair(session: Session, entered: bool, accept: Accept, confirm: Callable[[str], bool]) -> Repair:
    """`entered` says whether the operator has given a list of people again."""
    state = session.state
    catch_up(session)
    if entered:
        if not (lost := _lost_lists(session)):
            raise InputError("No list of people is lost. To erase these people, use `unfed forget`.")
        _enter_again(session, *lost[0], confirm)
    if lost := _lost_lists(session):
        return Repair(False, [], [_need(session, request, sites) for request, sites in lost])
    redo = [request for request in state.with_status("pending") if request.redone is not None]
    if redo and state.version is None:
        train(session, accept)
    cheap = state.training_seconds <= session.settings.erasure.exact_budget
    exactly = ForgetOptions("auto" if cheap else "retrain", accept=accept)
    return Repair(True, [forget(session, of_pending(redo), exactly, lambda plan: True)] if redo else [], [])


def _request(stated: dict[str, Any], state: State, book: ClassBook) -> Request:
    """The ledger's own request if it has this one after all, and lost only what came after it."""
    kept, body = stated.get("repair", {}), stated["scope"]
    token = kept.get("token") or (secrets.token_hex(8) if body["people"] else None)
    # A class may have been renamed or merged since the backup. Its labels say what it was.
    labels = kept.get("labels") or body["classes"]
    classes = [name for name in book.classes if name in map(book.classes_of.get, labels)]
    if body["classes"] and not (classes or kept or {*labels} <= {*book.erased}):
        raise RefusedError(
            f"Request {stated['request']} erased {', '.join(labels)}, which this ledger does not know as a class. "
            "Restore a backup from after that class was defined."
        )
    scope = Scope.from_body(body | {"classes": classes or body["classes"], "token": token, "again": False})
    for known in state.with_status("pending", "committed", "done"):
        if replace(known.scope, token=token, again=False) != scope or scope == Scope(at=scope.at):
            continue
        if token and known.scope.token != token and (kept or known.received != stated["received"]):
            continue
        if not (known.scope in state.residue and stated["method"]["exact"] and not token):
            return known
        scope = replace(scope, again=True)
        break
    asked, copies = kept.get("asked") or (state.members if token else ()), kept.get("copies", ())
    number, reference, received = len(state.requests) + 1, stated["reference"], stated["received"]
    request = Request(number, scope, reference, received, "pending", (*asked,), (*copies,))
    ids = stated["ids"] if "outcome" in stated else None  # an older receipt counts them in another way
    return replace(request, ids=ids, site_reference=stated.get("site_reference"))


def _lost_lists(session: Session) -> list[tuple[Request, list[str]]]:
    """Each request with the sites that lack its list and can open no copy of it, oldest first."""
    state = session.state
    sites = {*state.members, *session.settings.sites} - state.erased_sites - state.pending_sites
    unknown = restore_lists(session, sites)
    lost = [
        (
            request,
            [s for s in unknown if token in unknown[s] and (s in request.asked or not session.deployed)],
        )
        for token, request in state.people_requests().items()
    ]
    return [(request, sites) for request, sites in lost if sites]


def _enter_again(
    session: Session, request: Request, sites: list[str], confirm: Callable[[str], bool]
) -> None:
    token, at, ids = request.scope.token or "", request.scope.at, session.settings.data.ids
    others = {*session.state.members} - session.state.pending_sites
    replies = ask(session, token, sites if session.deployed else {*sites, *others})
    checked = [token in reply.same_as for site, reply in replies.items() if site not in sites]
    known = {site: reply.listed | reply.already_erased for site, reply in replies.items()}
    if not own_lists(replies):
        length, recorded = len(next(iter(known.values()))), _length(session.state, request)
        if not all(checked) or recorded not in (None, length):
            raise InputError(f"That is not the list of {_named(request)}.")
        if not (checked or at or ids == "shared"):
            refuse_namesakes(replies, decided=ids is not None)
        # An id that matches nobody now may be of a person whose rows were deleted, so it is barred too.
        gone = ~np.any([*known.values()], 0)
        known = {
            site: flags | gone for site, flags in known.items() if site in (at or request.asked or known)
        }
    if not checked and not confirm(_named(request)):
        raise RefusedError("Nothing was changed.")
    search = Search(token, {site: replies[site] for site in sites}, known, bool(at))
    copies = search.list_at_sites(session, remember=True)
    session.commit(Copies(request.number, copies, unchecked=not checked))


def _length(state: State, request: Request) -> int | None:
    """How many ids its list had, where that is on record."""
    tallies = [event.rest["people"] for event in state.events(Erased) if event.request == request.number]
    return next(
        (
            int(tally["listed"])
            for tally in (*tallies, request.ids, request.redone)
            if tally and tally["listed"]
        ),
        None,
    )


def _named(request: Request) -> str:
    return f"request {request.number} ({', '.join(filter(None, [str(request.scope), request.reference]))})"


def _need(session: Session, request: Request, sites: list[str]) -> str:
    way = (
        "Have the operators there enter it again with `unfed deploy erase`, and run `unfed repair DIR --waiting`."
        if session.deployed
        else "Give that very list again: `unfed repair DIR --ids FILE`."
    )
    return (
        f"The list of {_named(request)} is lost at {', '.join(sites)}, and no copy of it opens there. {way}"
    )
