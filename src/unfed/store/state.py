"""A project's state, which is nothing but its ledger read from the start."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from typing import Any, Literal

from unfed.runtime.account import account
from unfed.store.classes import ClassBook
from unfed.store.events import (
    MAIN,
    Acceptance,
    CategoriesErased,
    Confirmation,
    Copies,
    Erased,
    Event,
    IdMeaning,
    Init,
    Join,
    LaneRecord,
    NothingErased,
    PurgeDone,
    Redefined,
    Refreshed,
    Requested,
    Restore,
    Round,
    Scope,
    Terms,
    TrainingSettingsSet,
    Unreached,
    Version,
    Withdrawal,
)
from unfed.store.ledger import Entry


@dataclass(frozen=True)
class Request:
    number: int
    scope: Scope
    reference: str | None
    received: str
    status: Literal["pending", "withdrawn", "committed", "done"] = "pending"
    """Once committed the erasure holds; once done its purge is complete too."""
    asked: tuple[str, ...] = ()
    """The sites that were given its list of people."""
    copies: tuple[str, ...] = ()
    """That list, encrypted under each of their keys. A site that has lost it gets it back from these."""
    redone: Mapping[str, Any] | None = None
    """What a receipt recorded of it, if it was met before in entries that a restore has lost."""
    ids: Mapping[str, Any] | None = None
    """What became of its list's ids, in counts."""
    site_reference: str | None = None
    """In a deployment, the reference of the entry at the site that it came from."""
    erased_nothing: bool = False
    """Whether it was met with the model as it was: nobody matched, or nothing had been trained."""

    @property
    def event(self) -> Requested:
        stated = self.number, self.scope, self.reference, self.received
        return Requested(*stated, self.asked, self.copies, account(), self.ids, self.site_reference)

    def due(self, days: int) -> date:
        """The last day for meeting it, if the project allows that many."""
        return date.fromisoformat(self.received[:10]) + timedelta(days)

    def overdue(self, days: int, today: date | None = None) -> bool:
        return self.status == "pending" and (today or date.today()) > self.due(days)


@dataclass(frozen=True)
class PastRound:
    """What a replay needs to know of a round."""

    number: int
    settings: Mapping[str, Any]
    sites: tuple[str, ...]
    silent: tuple[str, ...]
    void: bool = False
    seconds: float = 0.0
    """What the model's own part of it took, without its standbys'."""


def _share_of_the_model(lanes: Mapping[str, LaneRecord]) -> float:
    """Of a round's work, counted in the sites' updates. A retrain has no standbys to train."""
    updates = {name: len(lane.hashes) for name, lane in lanes.items()}
    return updates[MAIN] / sum(updates.values()) if updates.get(MAIN) else 1.0


@dataclass
class State:
    entries: list[Entry] = field(default_factory=list)
    project: str = ""
    terms: Terms | None = None
    settings: Mapping[str, Any] | None = None
    members: tuple[str, ...] = ()
    book: ClassBook = field(default_factory=lambda: ClassBook.of(()))
    rounds: list[PastRound] = field(default_factory=list)
    """Since the last refresh."""
    version: Version | None = None
    requests: dict[int, Request] = field(default_factory=dict)
    keys: dict[str, str | None] = field(default_factory=dict)
    """The public key of each site that signs its updates."""
    unconfirmed: dict[str, list[int]] = field(default_factory=dict)
    """The sites that missed an order to purge, each with the erasures among what it missed."""
    left_out: set[int] = field(default_factory=set)
    """The requests that were pending when the model was last trained afresh, and so without their data."""
    lacking: set[str] = field(default_factory=set)
    """The members that were missing then."""
    accepted_changes: set[str] = field(default_factory=set)
    """The sites whose data was accepted as changed since then. The earlier rounds saw other rows."""
    revisions: Counter[str] = field(default_factory=Counter)
    """By site, how often since the last refresh the rows that it trains on may have been replaced by others."""
    adapted: bool = False
    """Whether the model was adapted to new classes since then."""
    refresh_tokens: dict[str, str] = field(default_factory=dict)
    """By site, the name of the training manifest that its last refresh gave it."""
    ids: str | None = None
    """What `data.ids` said when it first bore on an erasure."""
    erasures: int = 0
    """How many there were since format 2, whose sites count them."""
    categories_file: str | None = None
    """The file with the agreed categories. Without one, they stand in `terms`."""
    erased_categories: dict[str, tuple[int, ...]] = field(default_factory=dict)
    categories_unchecked: bool = False
    """Whether the last erasure could not ask every site which categories it still has."""
    paths: dict[str, Sequence[str]] = field(default_factory=dict)
    """Hashes of each site's data, and of where it lay, when it joined."""
    receipts_settled: set[str] = field(default_factory=set)
    """The ledger heads on receipts from before a restore, whose erasures have been recorded again."""
    live_files: list[str] = field(default_factory=list)
    """The tensor files that the ledger names. All others are purged."""

    def apply(self, entry: Entry) -> None:
        self.entries.append(entry)
        event = entry.event
        if isinstance(event, Erased | Redefined) and event.method in ("retrain", "refit"):
            self._trained_afresh(event.missing_sites)
        match event:
            case Init():
                self.project = event.project
            case Terms():
                self.terms, self.book = event, ClassBook.of(event.data["classes"])
                self.categories_file = event.categories_file
            case CategoriesErased():
                self.live_files = [*(f for f in self.live_files if f != self.categories_file), event.file]
                self.categories_file, self.categories_unchecked = event.file, False
                self.erased_categories = {column: tuple(places) for column, places in event.erased.items()}
            case IdMeaning():
                self.ids = event.ids
            case Join():
                self.members = tuple(sorted({*self.members, *event.sites}))
                self.paths |= event.paths or {}
                self.keys |= event.keys or {}
            case Acceptance():
                self.keys |= event.keys or {}
                self.accepted_changes |= {*event.changed}
                self.revisions.update(event.changed)
            case Refreshed():
                self.keys |= event.keys or {}
                self.refresh_tokens |= dict.fromkeys(event.changed, event.token)
                self.rounds, self.revisions = [], Counter()
                self._trained_afresh(event.missing_sites)
            case TrainingSettingsSet():
                self.settings = event.rest
            case Round(purpose="train"):
                assert self.settings is not None
                sites = (
                    tuple(s for s in self.members if s not in event.absent) if event.absent else self.members
                )
                silent, seconds = tuple(event.silent or ()), event.seconds * _share_of_the_model(event.lanes)
                self.rounds.append(
                    PastRound(event.number, self.settings, sites, silent, bool(event.void), seconds)
                )
                if event.afresh:
                    self._trained_afresh(event.absent or ())
            case Version():
                self.version, self.live_files = event, [*event.files, *filter(None, [self.categories_file])]
                if event.reason == "replay":
                    self._trained_afresh(())
            case Requested(request=number, scope=scope):
                everyone = self.members if scope.token and not self.keys else ()
                asked = everyone if event.asked is None else tuple(event.asked)
                redone = self.requests[number].redone if number in self.requests else None
                stated, listed = (event.reference, event.received), (asked, (*event.copies,))
                self.requests[number] = Request(
                    number, scope, *stated, "pending", *listed, redone, event.ids, event.site_reference
                )
            case Copies():
                self._amend(event.request, copies=(*self.requests[event.request].copies, *event.copies))
                self.revisions.update(self.members)  # a list that is entered again may bar more people
            case Restore():
                self.receipts_settled.add(event.head)
                if self.requests[event.request].status == "pending":
                    self._amend(event.request, redone=event.erased)
            case Withdrawal():
                self._amend(event.request, status="withdrawn")
            case Erased():
                scope = self._amend(event.request, status="committed").scope
                self.members = tuple(site for site in self.members if site not in scope.sites)
                self.book = self.book.without(scope.classes, event.spellings)
                self.erasures += event.categories_unchecked is not None
                self.categories_unchecked = event.categories_unchecked is not False
            case NothingErased():
                # Only a list that the sites keep leaves them anything to settle.
                listed_at_sites = self.requests[event.request].scope.token is not None
                self._amend(
                    event.request, status="committed" if listed_at_sites else "done", erased_nothing=True
                )
                self.categories_unchecked |= listed_at_sites and event.model is None
            case PurgeDone():
                request = self.requests[event.request]
                asked = request.asked or tuple(event.confirmed if request.scope.token else ())
                self._amend(event.request, status="done", asked=asked)
                for site in event.unconfirmed:
                    self.unconfirmed.setdefault(site, []).append(event.request)
            case Unreached():
                self.unconfirmed = {site: [] for site in event.sites} | self.unconfirmed
            case Confirmation():
                for site in event.sites:
                    del self.unconfirmed[site]
            case Redefined():
                self.book = self.book.redefined(event.sources)
                self.adapted |= event.method == "adapt"

    def _trained_afresh(self, missing_sites: Sequence[str]) -> None:
        self.left_out = {request.number for request in self.with_status("pending")}
        self.lacking, self.accepted_changes = set(missing_sites), set()
        self.adapted = False

    def _amend(self, number: int, **changes: Any) -> Request:
        self.requests[number] = replace(self.requests[number], **changes)
        return self.requests[number]

    def events[E: Event](self, kind: type[E]) -> list[E]:
        return [entry.event for entry in self.entries if isinstance(entry.event, kind)]

    def training_rounds(self) -> list[Round]:
        """Since the last refresh."""
        rounds = [past for past in self.events(Round) if past.purpose == "train"]
        return rounds[len(rounds) - len(self.rounds) :]

    def seconds_after(self, rounds: int) -> float:
        """What the model's own rounds took, but for that many at the start."""
        return sum(past.seconds for past in self.rounds[rounds:])

    @property
    def training_seconds(self) -> float:
        return self.seconds_after(0)

    def with_status(self, *statuses: str) -> list[Request]:
        return [request for request in self.requests.values() if request.status in statuses]

    def scopes(self, *statuses: str) -> list[Scope]:
        return [request.scope for request in self.with_status(*statuses)]

    def tokens(self, *statuses: str) -> tuple[str, ...]:
        return tuple(scope.token for scope in self.scopes(*statuses) if scope.token)

    def people_requests(self) -> dict[str, Request]:
        """By token, those that keep people out of training."""
        requests = self.with_status("pending", "committed", "done")
        return {request.scope.token: request for request in requests if request.scope.token}

    def exports_to_recall(self, request: int) -> list[Entry]:
        """The copies of other models that were made before that request's erasure, which can't reach them."""
        erasures = [e for e in self.entries if e.kind == "erasure" and e.body["request"] == request]
        return [
            entry
            for erasure in erasures
            for entry in self.entries[: erasure.number]
            if entry.kind == "export" and entry.body["model"] != erasure.body["model_after"]
        ]

    @property
    def residue(self) -> list[Scope]:
        """The erased data that the model still descends from."""
        return [
            self.requests[number].scope for number in (self.version.model.residue if self.version else ())
        ]

    @property
    def replay_due(self) -> bool:
        """Whether a retrain left out a member that was missing, or data whose request has since been withdrawn."""
        withdrawn = any(self.requests[number].status == "withdrawn" for number in self.left_out)
        return withdrawn or not self.lacking.isdisjoint(self.members)

    @property
    def pending_sites(self) -> set[str]:
        return {site for scope in self.scopes("pending") for site in scope.sites}

    @property
    def pending_classes(self) -> set[str]:
        return {name for scope in self.scopes("pending") for name in scope.classes}

    @property
    def erased_sites(self) -> set[str]:
        return {site for scope in self.scopes("committed", "done") for site in scope.sites}
