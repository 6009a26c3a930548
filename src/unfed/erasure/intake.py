"""From what the user ordered to the requests that one command deals with. Nothing is recorded here."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial

from unfed.coordinator.session import Session
from unfed.coordinator.site_state import catch_up
from unfed.erasure import entries
from unfed.erasure.people import NOBODY_WAITS, People, count_repeats, find_people, makes_exact
from unfed.erasure.request import ForgetOptions
from unfed.erasure.scope import AT_NEEDS_IDS, named, together
from unfed.errors import InputError, RefusedError
from unfed.store.events import Scope
from unfed.store.ledger import now
from unfed.store.state import Request, State


@dataclass(frozen=True)
class Order:
    """What the user asked to have erased."""

    sites: Sequence[str] = ()
    classes: Sequence[str] = ()
    ids: bool = False
    at: Sequence[str] = ()
    in_advance: bool = False
    waiting: bool = False
    pending: bool = False

    def __post_init__(self) -> None:
        if sum(map(bool, (self.sites, self.classes, self.ids, self.waiting or self.pending))) != 1:
            raise InputError("Say what to erase with one of --site, --class, --ids, --waiting and --pending.")
        if self.waiting and (self.at or self.in_advance):
            raise InputError(
                "--at and --in-advance go with --ids. With --waiting, each site's list is its own already, "
                "and its operator says if it is given in advance."
            )
        if self.at and not self.ids:
            raise InputError(AT_NEEDS_IDS)
        if self.in_advance and not self.ids:
            raise InputError("--in-advance goes with --ids.")


@dataclass(frozen=True)
class Intake:
    """Requests as they are to stand in the ledger. Those that need no change to the model say `erased_nothing`."""

    requests: Sequence[Request]
    people: People | None = None
    """What became of all their ids."""
    keep_lists: Callable[[], Mapping[str, tuple[str, ...]]] = dict
    """Has the sites keep the new lists of people, and gives their encrypted copies by token."""
    notes: list[str] = field(default_factory=list)
    repeats: int = 0
    """How often a person is in a further request."""

    @property
    def scope(self) -> Scope:
        scope = together([request.scope for request in self.requests])
        return replace(scope, people=scope.people - self.repeats)

    @property
    def for_the_model(self) -> list[Request]:
        return [request for request in self.requests if not request.erased_nothing]


def take_in(session: Session, order: Order, options: ForgetOptions) -> Intake:
    if order.pending and (options.later or options.reference or options.received):
        raise InputError(
            "--pending meets requests that are recorded already, each with its own reference and date. "
            "It takes no --later, --reference or --received."
        )
    if session.state.version is None and not (order.in_advance or order.waiting):
        way = ", or pass --in-advance to bar these people before they train" if order.ids else ""
        raise RefusedError(f"There is no model yet. Run `unfed train` first{way}.")
    catch_up(session)
    if order.ids:
        return _listed(session, order, options)
    if order.waiting or order.pending:
        pending = session.state.with_status("pending")
        intake = _waiting(session, order, options) if order.waiting else of_pending(pending)
        return replace(intake, repeats=count_repeats(session, intake.scope.tokens))
    return Intake([_request(session.state, named(session, order.sites, order.classes), options)])


def of_pending(requests: Sequence[Request]) -> Intake:
    return Intake(requests, _total(_recorded_tallies(requests)))


def _listed(session: Session, order: Order, options: ForgetOptions) -> Intake:
    state = session.state
    scope, people, search = find_people(
        session,
        order.at,
        in_advance=order.in_advance,
        accept_missing=options.accept.missing,
        resumable=_resumable(state, options.reference),
    )
    if scope.token is None and people.already_erased and _adds_nothing(state, options.reference):
        raise RefusedError(
            f"None of the {people.listed} ids matches a person at {', '.join(scope.at) or 'any site'}, so nothing "
            f"was changed. {people.already_erased} of them are already erased. "
            "For a receipt that says so, give this request a --reference of its own."
        )
    request = replace(_request(state, scope, options), ids=people.for_the_record())
    if request.number not in state.requests:
        request = replace(request, erased_nothing=_leaves_the_model(state, scope, people))
    if search is None:
        return Intake([request], people)
    return Intake(
        [replace(request, asked=(*search.replies,))],
        people,
        lambda: {search.token: search.list_at_sites(session, remember=True)},
    )


def _waiting(session: Session, order: Order, options: ForgetOptions) -> Intake:
    state, waiting = session.state, entries.find_entries(session, options.accept.missing)
    requests = [
        one for one in state.with_status("pending") if order.pending or one.scope.token in waiting.recorded
    ]
    tallies, number = _recorded_tallies(requests), len(state.requests)
    # By date and token, since the order of the sites would say whose each entry is.
    new = [(site, entry) for site, own in waiting.by_site.items() for entry in own]
    for site, entry in sorted(new, key=lambda one: (one[1].received or date.min, one[1].token)):
        people, number = entries.tally(site, entry), number + 1
        again = makes_exact(state, people)
        count = entry.matched + entry.already_erased * again + people.unmatched * entry.in_advance
        scope = Scope(token=entry.token, people=count, again=again)
        request = Request(
            number,
            scope,
            options.reference or entry.reference,
            options.received or (entry.received.isoformat() if entry.received else now()),
            asked=(*waiting.by_site,),
            ids=people.for_the_record(),
            site_reference=entry.reference,
            erased_nothing=_leaves_the_model(state, scope, people),
        )
        requests.append(request)
        tallies.append(people)
    if waiting.doubts and not requests:
        raise RefusedError("\n".join(["Nothing was erased.", *waiting.doubts]))
    if not (requests or order.pending):
        raise RefusedError(NOBODY_WAITS)
    if not options.later:  # the plan is made under these lists
        waiting.list_at_sites(session, remember=False)
    return Intake(
        requests, _total(tallies), partial(waiting.list_at_sites, session, remember=True), waiting.doubts
    )


def _request(state: State, scope: Scope, options: ForgetOptions) -> Request:
    """The pending request with that scope, or else a new one."""
    pending = next((one for one in _resumable(state, options.reference) if one.scope == scope), None)
    request = pending or Request(len(state.requests) + 1, scope, None, now())
    return replace(
        request,
        reference=options.reference or request.reference,
        received=options.received or request.received,
    )


def _resumable(state: State, reference: str | None) -> list[Request]:
    """The pending requests that a command with that reference may take up again.

    Another reference is another case, which is owed its own receipt and due date. Only a request that the
    check has stopped is run again under a new one.
    """
    stopped = {entry.body["request"] for entry in state.entries if entry.kind == "stop"}
    pending = sorted(state.with_status("pending"), key=lambda request: request.reference != reference)
    return [
        request
        for request in pending
        if reference is None or request.reference in (None, reference) or request.number in stopped
    ]


def _leaves_the_model(state: State, scope: Scope, people: People) -> bool:
    return state.version is None or not (people.matched or scope.again)


def _adds_nothing(state: State, reference: str | None) -> bool:
    """Whether this may be an earlier command that is run again, and not another request by the same people."""
    return reference is None or any(request.reference == reference for request in state.requests.values())


def _recorded_tallies(requests: Sequence[Request]) -> list[People]:
    return [People.from_the_record(request.ids) for request in requests if request.ids]


def _total(tallies: Sequence[People]) -> People | None:
    return sum(tallies[1:], tallies[0]) if tallies else None
