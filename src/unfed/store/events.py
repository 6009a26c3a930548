"""What the ledger's entries say. An event is made whole, and never changed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

from unfed.config.migration import migrate_version

MAIN = "model"
"""The lane of the project's own model."""


@dataclass(frozen=True)
class Event:
    """Its fields are the keys of the entry's JSON body. An optional one is left out while it is None.

    A field named `rest` stands for all the body's other keys.
    """

    kind: ClassVar[str]
    kinds: ClassVar[dict[str, type[Event]]] = {}

    def __init_subclass__(cls, kind: str) -> None:
        cls.kind, Event.kinds[kind] = kind, cls

    @classmethod
    def from_body(cls, body: Mapping[str, Any]) -> Self:
        names = {field.name for field in fields(cls)}
        rest = (
            {"rest": {name: value for name, value in body.items() if name not in names}}
            if "rest" in names
            else {}
        )
        return cls(**{name: value for name, value in body.items() if name in names}, **rest)


def as_body(value: Any) -> dict[str, Any]:
    """An event, or a dataclass inside one, for `json.dumps`."""
    body = {
        f.name: held
        for f in fields(value)
        if (held := getattr(value, f.name)) is not None or f.default is not None
    }
    return {**body.pop("rest", {}), **body}


# Setting up


@dataclass(frozen=True)
class Init(Event, kind="init"):
    project: str


@dataclass(frozen=True)
class Terms(Event, kind="terms"):
    data: Mapping[str, Any]
    model: Mapping[str, Any]
    categories_file: str | None = None


@dataclass(frozen=True)
class IdMeaning(Event, kind="ids"):
    ids: str


@dataclass(frozen=True)
class Join(Event, kind="join"):
    sites: Mapping[str, int]
    """Each one's rows."""
    paths: Mapping[str, Sequence[str]] | None = None
    keys: Mapping[str, str | None] | None = None


@dataclass(frozen=True)
class Acceptance(Event, kind="acceptance"):
    """The operator agreed to go on with these sites' data missing or changed."""

    missing: Sequence[str] = ()
    changed: Sequence[str] = ()
    keys: Mapping[str, str | None] | None = None


# Training


@dataclass(frozen=True)
class TrainingSettingsSet(Event, kind="settings"):
    rest: Mapping[str, Any]


@dataclass(frozen=True)
class LaneRecord:
    """One lane in one round, by site."""

    hashes: Mapping[str, str]
    signatures: Mapping[str, str | None] | None = None
    weights: Mapping[str, float] | None = None
    dropped: Sequence[str] | None = None
    """The sites whose update was not finite."""
    local_accuracy: Mapping[str, float] | None = None
    global_accuracy: Mapping[str, float] | None = None


@dataclass(frozen=True)
class Round(Event, kind="round"):
    purpose: str
    number: int
    lanes: Mapping[str, LaneRecord]
    seconds: float
    silent: Sequence[str] | None = None
    """The sites that were asked and gave no good reply."""
    absent: Sequence[str] | None = None
    """The members that were not asked."""
    metrics: Mapping[str, float | None] | None = None
    measured_on: str | None = None
    measured_rows: int | None = None
    void: bool | None = None
    """Whether a site dropped out of its masked sum, so that it changed nothing."""
    afresh: bool | None = None
    """Whether it fitted the model from nothing."""

    @classmethod
    def from_body(cls, body: Mapping[str, Any]) -> Self:
        return super().from_body(
            {**body, "lanes": {name: LaneRecord(**lane) for name, lane in body["lanes"].items()}}
        )

    @property
    def main(self) -> LaneRecord:
        return self.lanes.get(MAIN, LaneRecord({}))


@dataclass(frozen=True)
class Stored:
    """A model's file, and the data that it descends from."""

    file: str
    sites: Sequence[str]
    residue: Sequence[int]
    """The requests that it met only approximately: it still descends from their data."""
    trail: str | None = None
    """A hash of all that its rounds were a function of, if it came from nothing else. See `training/trails.py`."""


@dataclass(frozen=True)
class Kept:
    """The files of a model's memory. They descend from all that the model does."""

    what: str
    """In a word, such as "footprints" or "statistics"."""
    files: Sequence[str]
    first_round: int | None = None
    """Where the files are one log, of no use without each other: the round that it starts at."""


@dataclass(frozen=True)
class Checkpoint:
    """The model as it stood before a site's first round, with its memory."""

    rounds: int
    model: Stored
    kept: Kept | None

    @classmethod
    def from_body(cls, body: Mapping[str, Any]) -> Self:
        return cls(body["rounds"], Stored(**body["model"]), body["kept"] and Kept(**body["kept"]))


@dataclass(frozen=True)
class Version(Event, kind="version"):
    number: int
    reason: str
    rounds: int
    model: Stored
    standbys: Mapping[str, Stored]
    kept: Kept | None
    details: Mapping[str, Any]
    """The settings that the model's family chose."""
    format: int = 2
    decision: Mapping[str, float] | None = None
    """The `[decision]` settings that gave its threshold, if the user stated any."""
    checkpoints: Sequence[Checkpoint] = ()

    @property
    def memories(self) -> list[Kept]:
        return [*filter(None, [self.kept, *(one.kept for one in self.checkpoints)])]

    @property
    def files(self) -> list[str]:
        models = self.model, *self.standbys.values(), *(one.model for one in self.checkpoints)
        kept = (file for memory in self.memories for file in memory.files)
        return [*dict.fromkeys([*(stored.file for stored in models), *kept])]

    @classmethod
    def from_body(cls, body: Mapping[str, Any]) -> Self:
        body = migrate_version(body)
        standbys = {site: Stored(**stored) for site, stored in body["standbys"].items()}
        parts = {
            "model": Stored(**body["model"]),
            "standbys": standbys,
            "kept": body["kept"] and Kept(**body["kept"]),
            "checkpoints": (*map(Checkpoint.from_body, body.get("checkpoints", ())),),
        }
        return super().from_body(body | parts)


@dataclass(frozen=True)
class Refreshed(Event, kind="refresh"):
    """The record starts again: the rounds that follow train a new model on the sites' data as it then stood."""

    token: str
    """The random name under which the changed sites hold their new training manifests ready."""
    changed: Sequence[str]
    changes: Mapping[str, Mapping[str, int]]
    """By site, the rows added, removed and corrected."""
    missing_sites: Sequence[str]
    keys: Mapping[str, str | None] | None = None
    flips: Mapping[str, Any] | None = None
    """The holdout decisions that the new model changed."""


@dataclass(frozen=True)
class Redefined(Event, kind="redefinition"):
    sources: Mapping[str, Sequence[str]]
    method: str
    rounds: int
    not_updated: Mapping[str, str]
    missing_sites: Sequence[str] = ()


@dataclass(frozen=True)
class Exported(Event, kind="export"):
    model: str
    version: int
    to: str
    files: Mapping[str, str]


# Erasing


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
    at: tuple[str, ...] = ()
    """The sites whose people are meant, if the request named any."""

    @property
    def kind(self) -> str:
        return "site" if self.sites else "class" if self.classes else "people"

    @property
    def tokens(self) -> tuple[str, ...]:
        return (self.token,) if self.token else ()

    def __str__(self) -> str:
        if self.kind == "people":
            people = {0: "nobody", 1: "1 person"}.get(self.people, f"{self.people:,} people")
            return f"{people} at {', '.join(self.at)}" if self.at else people
        names = self.sites or self.classes
        return f"{self.kind if len(names) == 1 else 'sites' if self.sites else 'classes'} {', '.join(names)}"

    @classmethod
    def from_body(cls, body: Mapping[str, Any]) -> Scope:
        names = {key: tuple(body.get(key, ())) for key in ("sites", "classes", "at")}
        return cls(token=body.get("token"), people=body["people"], again=body["again"], **names)


@dataclass(frozen=True)
class Requested(Event, kind="request"):
    request: int
    scope: Scope
    reference: str | None
    received: str
    asked: Sequence[str] | None = None
    copies: Sequence[str] = ()
    account: str | None = None
    """Whose command recorded it. Entries of release 0.1 do not say."""
    ids: Mapping[str, Any] | None = None
    """What became of its list's ids, in counts."""
    site_reference: str | None = None

    @classmethod
    def from_body(cls, body: Mapping[str, Any]) -> Self:
        return super().from_body({**body, "scope": Scope.from_body(body["scope"])})


@dataclass(frozen=True)
class Policy(Event, kind="policy"):
    """The acceptance policy that will judge a request, recorded before any result."""

    request: int
    sha256: str
    policy: Mapping[str, Any]


@dataclass(frozen=True)
class Copies(Event, kind="copies"):
    """Further encrypted copies of a request's list of people."""

    request: int
    copies: Sequence[str]
    unchecked: bool


@dataclass(frozen=True)
class Restore(Event, kind="restore"):
    """A receipt told of an erasure that the ledger had lost."""

    head: str
    request: int
    erased: Mapping[str, Any]


@dataclass(frozen=True)
class Withdrawal(Event, kind="withdrawal"):
    request: int
    account: str | None = None


@dataclass(frozen=True)
class Stop(Event, kind="stop"):
    """The check stopped a result. The body is the `Erasure` that the user was shown."""

    rest: Mapping[str, Any]


@dataclass(frozen=True)
class Erased(Event, kind="erasure"):
    rest: Mapping[str, Any]
    """The other fields of the `Erasure` that the user was shown."""
    request: int
    method: str
    missing_sites: Sequence[str]
    override: str | None
    model_before: str
    model_after: str
    purged_files: Sequence[str]
    paths: Sequence[str]
    """The hashes by which an erased site's data is known again."""
    spellings: Sequence[str]
    labels: Sequence[str] = ()
    classes_emptied: int = 0
    categories_erased: int = 0
    categories_unchecked: bool | None = None
    masked: bool | None = None
    """Whether its sums were masked."""
    played_alone: Sequence[str] | None = None
    """The sites that had no mask in some round, since no other site was left in it."""


@dataclass(frozen=True)
class NothingErased(Event, kind="no-erasure"):
    """A request is met with the model as it is: nobody matched, or nothing has been trained yet."""

    request: int
    model: str | None
    residue_sites: Sequence[str]
    """Erased sites that the model still descends from. They can't be asked whom they held."""


@dataclass(frozen=True)
class CategoriesErased(Event, kind="categories"):
    file: str
    erased: Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class PurgeDone(Event, kind="purge"):
    request: int
    confirmed: Sequence[str]
    unconfirmed: Sequence[str] = ()
    personal_models: Sequence[str] = ()
    row_hashes: bool = False
    """Not by site, which would say where a person was a client."""


@dataclass(frozen=True)
class Unreached(Event, kind="unreached"):
    """These sites missed a purge that followed no erasure."""

    sites: Sequence[str]


@dataclass(frozen=True)
class Confirmation(Event, kind="confirmation"):
    sites: Sequence[str]
    requests: Sequence[int]
