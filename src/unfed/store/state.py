"""A project's state, which is nothing but its ledger read from the start."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from unfed.store.classes import ClassBook
from unfed.store.ledger import Draft, Entry


@dataclass(frozen=True)
class Scope:
    """What a request erases: sites, classes or people."""

    sites: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    token: str | None = None
    """The random name under which the sites keep the request's list of people."""
    people: int = 0
    again: bool = False
    """The data is already erased, but only approximately. This request is to make that exact."""

    @property
    def kind(self) -> str:
        return "site" if self.sites else "class" if self.classes else "people"

    def __str__(self) -> str:
        if self.token:
            return "1 person" if self.people == 1 else f"{self.people:,} people"
        names = self.sites or self.classes
        return f"{self.kind if len(names) == 1 else 'sites' if self.sites else 'classes'} {', '.join(names)}"

    @classmethod
    def from_body(cls, body: dict[str, Any]) -> "Scope":
        return cls(tuple(body["sites"]), tuple(body["classes"]), body["token"], body["people"], body["again"])


@dataclass(frozen=True)
class Request:
    number: int
    scope: Scope
    reference: str | None
    received: str
    status: Literal["pending", "withdrawn", "committed", "done"] = "pending"
    """Once committed the erasure holds; once done its purge is complete too."""

    @property
    def draft(self) -> Draft:
        stated = {"reference": self.reference, "received": self.received}
        return "request", {"request": self.number, "scope": asdict(self.scope), **stated}


@dataclass(frozen=True)
class Stored:
    """A model's file, and the data that it descends from."""

    file: str
    sites: list[str]
    residue: list[int]
    """The requests that it met only approximately: it still descends from their data."""


@dataclass(frozen=True)
class Version:
    number: int
    reason: str
    rounds: int
    model: Stored
    standbys: dict[str, Stored]
    trace: dict[str, Any] | None
    """The log of updates: its level, its first round and its files. It descends from all that the model does."""
    statistics: list[str] = field(default_factory=list)
    """The files that a closed-form model was summed from."""
    ridge: float | None = None

    @property
    def files(self) -> list[str]:
        logged = self.trace["files"] if self.trace else []
        standbys = [standby.file for standby in self.standbys.values()]
        return [self.model.file, *standbys, *logged, *self.statistics]

    @classmethod
    def from_body(cls, body: dict[str, Any]) -> "Version":
        standbys = {site: Stored(**stored) for site, stored in body["standbys"].items()}
        return replace(cls(**body), model=Stored(**body["model"]), standbys=standbys)

    @property
    def draft(self) -> Draft:
        return "version", asdict(self)


@dataclass(frozen=True)
class PastRound:
    """What a replay needs to know of a round."""

    number: int
    settings: dict[str, Any]
    sites: tuple[str, ...]
    silent: tuple[str, ...]


@dataclass
class State:
    entries: list[Entry] = field(default_factory=list)
    project: str = ""
    terms: dict[str, Any] | None = None
    settings: dict[str, Any] | None = None
    members: tuple[str, ...] = ()
    book: ClassBook = field(default_factory=lambda: ClassBook.of(()))
    rounds: list[PastRound] = field(default_factory=list)
    training_seconds: float = 0.0
    version: Version | None = None
    requests: dict[int, Request] = field(default_factory=dict)
    keys: dict[str, str | None] = field(default_factory=dict)
    """The public key of each site that signs its updates."""
    unconfirmed: dict[str, list[int]] = field(default_factory=dict)
    """The sites that missed an order to purge, each with the erasures among what it missed."""
    left_out: set[int] = field(default_factory=set)
    """The requests that were pending when the model was last trained afresh, and so without their data."""

    def apply(self, entry: Entry) -> None:
        self.entries.append(entry)
        body = entry.body
        if entry.kind in ("erasure", "redefinition") and body["method"] == "retrain":
            self.left_out = {request.number for request in self.with_status("pending")}
        match entry.kind:
            case "init":
                self.project = body["project"]
            case "terms":
                self.terms, self.book = body, ClassBook.of(body["data"]["classes"])
            case "join":
                self.members = tuple(sorted({*self.members, *body["sites"]}))
                self.keys |= body.get("keys", {})
            case "acceptance":
                self.keys |= body.get("keys", {})
            case "settings":
                self.settings = body
            case "round" if body["purpose"] == "train":
                assert self.settings is not None
                absent = set(body["absent"])
                sites = tuple(site for site in self.members if site not in absent) if absent else self.members
                silent = tuple(body.get("silent", ()))
                self.rounds.append(PastRound(body["number"], self.settings, sites, silent))
                self.training_seconds += body["seconds"]
            case "version":
                self.version = Version.from_body(body)
                if self.version.reason == "replay":
                    self.left_out = set()
            case "request":
                scope = Scope.from_body(body["scope"])
                self.requests[body["request"]] = Request(
                    body["request"], scope, body["reference"], body["received"]
                )
            case "withdrawal":
                self.requests[body["request"]] = replace(self.requests[body["request"]], status="withdrawn")
            case "erasure":
                request = self.requests[body["request"]] = replace(
                    self.requests[body["request"]], status="committed"
                )
                self.members = tuple(site for site in self.members if site not in request.scope.sites)
                self.book = self.book.without(request.scope.classes, body["spellings"])
            case "purge":
                self.requests[body["request"]] = replace(self.requests[body["request"]], status="done")
                for site in body.get("unconfirmed", ()):
                    self.unconfirmed.setdefault(site, []).append(body["request"])
            case "unreached":
                self.unconfirmed = {site: [] for site in body["sites"]} | self.unconfirmed
            case "confirmation":
                for site in body["sites"]:
                    del self.unconfirmed[site]
            case "redefinition":
                self.book = self.book.redefined(body["sources"])

    def bodies(self, kind: str) -> list[dict[str, Any]]:
        return [entry.body for entry in self.entries if entry.kind == kind]

    def training_rounds(self) -> list[dict[str, Any]]:
        return [body for body in self.bodies("round") if body["purpose"] == "train"]

    def with_status(self, *statuses: str) -> list[Request]:
        return [request for request in self.requests.values() if request.status in statuses]

    def scopes(self, *statuses: str) -> list[Scope]:
        return [request.scope for request in self.with_status(*statuses)]

    def tokens(self, *statuses: str) -> tuple[str, ...]:
        return tuple(scope.token for scope in self.scopes(*statuses) if scope.token)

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
        """Whether a retrain left out data whose request has since been withdrawn."""
        return any(self.requests[number].status == "withdrawn" for number in self.left_out)

    @property
    def pending_sites(self) -> set[str]:
        return {site for scope in self.scopes("pending") for site in scope.sites}

    @property
    def pending_classes(self) -> set[str]:
        return {name for scope in self.scopes("pending") for name in scope.classes}

    @property
    def erased_sites(self) -> set[str]:
        return {site for scope in self.scopes("committed", "done") for site in scope.sites}

    @property
    def live_files(self) -> list[str]:
        return self.version.files if self.version else []
