"""The control messages. Unlike a sum, each has a reply of one site's own."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from unfed.config.budget import Plan, Spent
from unfed.config.permissions import Permission
from unfed.config.schema import Schema
from unfed.data.schema.profile import Profile
from unfed.models.model import Model
from unfed.protocol.tasks import DataTask, Disclosure, Message, Task
from unfed.runtime.tensors import Array


@dataclass(frozen=True)
class Done(Message):
    pass


# Agreeing on the data


@dataclass(frozen=True)
class Describe(Task[Profile]):
    draft: Schema
    """What is settled already: the label and id columns, and how files spell things."""
    privacy: Plan | None = None
    opens: bool = True
    """Whether the site is new to the project, and so may begin a privacy budget."""
    discloses = Disclosure.PROFILE


@dataclass(frozen=True)
class Doubt:
    """New rows that may be an erased person's."""

    rows: int
    """0 where they may not be counted."""
    first_row: int
    same_id: bool
    """Whether their id is the very one that was erased at another site, and not just near an erased one."""


@dataclass(frozen=True)
class Changes:
    """How many retained rows differ from those that were trained on."""

    added: int = 0
    removed: int = 0
    corrected: int = 0

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.corrected)


@dataclass(frozen=True)
class Consent:
    """What a site's operator has agreed to, and asks for."""

    allows: frozenset[Permission] = frozenset(Permission)
    statistics: bool = True
    personal_model: bool = False
    """Whether the site is to have one under any strategy."""
    public_key: str | None = None
    """With which its updates can be checked, if it signs them."""


@dataclass(frozen=True)
class SiteStatus(Message):
    """How a site's data stands under a view."""

    problem: str | None = None
    """Why the site's data can't be used now, if it can't."""
    changed: bool = False
    """Whether the view's rows may be other than those that were trained on."""
    changes: Changes = Changes()
    """Counted on the whole file, whatever the view leaves out."""
    unknown_lists: tuple[str, ...] = ()
    """The requests of the view whose lists of people it does not have."""
    doubt: Doubt | None = None
    content_hash: str | None = None
    """Of a site on the coordinator's machine that is new, changed or leaving: its data, known wherever it lies."""
    training_rows: dict[str, int] = field(default_factory=dict)
    """Retained training rows by class. With several labels they are one group, `ALL_ROWS`."""
    answers: dict[str, tuple[int, int]] = field(default_factory=dict, kw_only=True)
    """With several labels, how many of those rows say no and yes to each."""
    validation_rows: int = 0
    rows: int = 0
    forgotten_training_rows: int = 0
    forgotten_rows: int = 0
    rows_without_id: int = 0
    """Those that sit out for that reason."""
    left_out: dict[str, int] = field(default_factory=dict)
    """Rows of the file that the view leaves out, by their label."""
    offline: bool = False
    """Set by the coordinator, in place of a reply that did not come."""
    waiting_people: int = 0
    """How many people its operator has entered for erasure."""
    consent: Consent = Consent()
    spent: Spent | None = None
    """Of its privacy budget. Its rows are then noisy counts of people, and the other counts are not given."""


@dataclass(frozen=True)
class GetStatus(DataTask[SiteStatus]):
    founders: tuple[str, ...] = ()
    """The sites of a new study, so that an operator can approve them together with it."""
    discloses = Disclosure.STATUS

    def possible(self, reply: SiteStatus) -> bool:
        counts = reply.rows, reply.validation_rows, reply.forgotten_rows, reply.forgotten_training_rows
        answers = (rows for pair in reply.answers.values() for rows in pair)
        return min(*counts, *answers) >= 0 and all(count > 0 for count in reply.training_rows.values())


@dataclass(frozen=True)
class Enrol(DataTask[Done]):
    """Remember the data as it now stands as the data that is trained on."""

    refresh: str | None = None
    """With a token, that holds only once a `Purge` names it: the refresh may never be committed."""
    discloses = Disclosure.STATUS

    def file_names(self) -> Iterable[str]:
        return *super().file_names(), *filter(None, [self.refresh])


@dataclass(frozen=True)
class KeepPersonalModel(DataTask[Done]):
    model: Model
    parent: str
    """The hash of the model that it descends from."""
    discloses = Disclosure.STATUS

    def file_names(self) -> Iterable[str]:
        return *super().file_names(), self.parent


# Erasing


@dataclass(frozen=True, eq=False)
class Matches(Message):
    """The arrays have one entry for each id on the list."""

    listed: Array
    """Whether this site holds or has trained on that person."""
    already_erased: Array
    near: Array
    """Whether it knows an unlisted id that differs only in letter case, punctuation or leading zeros."""
    spelling_of: Array
    """The place of the first id on the list that is near this one, or its own."""
    rows_in_file: int
    same_as: tuple[str, ...]
    """Earlier requests that listed exactly these people."""
    own_list: bool = False
    """Whether the list was entered at this site, and so is not the other sites' list."""
    file_unread: bool = False
    """Whether it could look only among those whom it has trained on."""


@dataclass(frozen=True)
class FindPeople(DataTask[Matches]):
    """Read the id list that the site's operator gave it, and look for those people. Nothing is stored."""

    token: str
    discloses = Disclosure.PEOPLE

    def file_names(self) -> Iterable[str]:
        return *super().file_names(), self.token

    def possible(self, reply: Matches) -> bool:
        flags = reply.listed, reply.already_erased, reply.near, reply.spelling_of
        return all(array.shape == (reply.listed.size,) for array in flags)


@dataclass(frozen=True)
class Lists(Message):
    """Which lists of people a site has, of those that it was asked about."""

    unknown: tuple[str, ...] = ()
    copies: dict[str, str] = field(default_factory=dict)
    """By token, for the ledger: lists encrypted under the site's key."""
    missed_purge: bool = False
    """Whether its own state is from before the last erasure, as a restored backup may be."""


@dataclass(frozen=True)
class CheckLists(Task[Lists]):
    """Hold the site's own state against the ledger. No data is read."""

    erased_people: tuple[str, ...]
    pending_people: tuple[str, ...]
    erasures: int
    restore: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """By token, the ledger's copies of lists that the site lacks."""
    copy: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The tokens of lists that the ledger has no copy of, each with the sites that its request reached."""
    refreshes: tuple[str, ...] = ()
    discloses = Disclosure.PEOPLE

    def file_names(self) -> Iterable[str]:
        return *self.erased_people, *self.pending_people, *self.restore, *self.copy


@dataclass(frozen=True, eq=False)
class ListPeople(Task[Lists]):
    """Know the people that `FindPeople` found as `token` from now on."""

    token: str
    matched: dict[str, Array]
    """For each site, which of the ids are meant there. A site works that out itself for a list of its own."""
    only_there: bool
    remember: bool
    """False for a rehearsal, which leaves nothing on disk."""
    discloses = Disclosure.PEOPLE

    def file_names(self) -> Iterable[str]:
        return [self.token]


@dataclass(frozen=True)
class Repeats(Message):
    people: int = 0


@dataclass(frozen=True)
class CountRepeats(Task[Repeats]):
    """How many of the site's people on these lists are on an earlier one of them too. No data is read."""

    tokens: tuple[str, ...]
    shared_ids: bool
    discloses = Disclosure.PEOPLE

    def file_names(self) -> Iterable[str]:
        return self.tokens


@dataclass(frozen=True)
class Purged(Message):
    """What a site had to delete."""

    personal_model: bool = False
    row_hashes: bool = False


@dataclass(frozen=True)
class Purge(Task[Purged]):
    """Drop whatever the site keeps that descends from erased data, and so its personal model."""

    erased: bool
    """Whether it is this site that was erased."""
    erased_labels: tuple[str, ...]
    erased_people: tuple[str, ...]
    pending_people: tuple[str, ...]
    shared_ids: bool = False
    erased_categories: dict[str, tuple[int, ...]] = field(default_factory=dict)
    erasures: int = 0
    refreshes: tuple[str, ...] = ()
    """The tokens of committed refreshes. A training manifest that waits under one of them now holds."""
    discloses = Disclosure.PEOPLE

    def file_names(self) -> Iterable[str]:
        return *self.erased_people, *self.pending_people
