"""A project opened for work: its settings, its ledger and its sites."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from unfed.config.decision import DecisionRule
from unfed.config.settings import Settings, TrainingSettings
from unfed.coordinator.lanes import Lane, RoundSpec
from unfed.errors import RefusedError
from unfed.families.base import Family, family_of
from unfed.federation.federation import Federation
from unfed.models.model import Model
from unfed.protocol.view import View, plan_of
from unfed.runtime.progress import Progress
from unfed.store.classes import ClassBook
from unfed.store.events import Event, Scope, Stored, Version
from unfed.store.state import State
from unfed.store.store import Store

_log = logging.getLogger(__name__)


@dataclass
class Session:
    settings: Settings
    store: Store
    state: State
    federation: Federation
    progress: Progress
    paths: dict[str, Path]
    """Where each site's data lies, for those that read it from this machine."""
    deployed: bool
    writes: bool = True
    """False for a report or a rehearsal, which must leave the ledger as it is."""

    def commit(self, *events: Event) -> None:
        if events:
            assert self.writes
            self.store.commit(self.state, events)
            _log.info("Recorded %s", ", ".join(dict.fromkeys(event.kind for event in events)))

    @property
    def folder(self) -> Path:
        return self.store.folder.parent

    @property
    def family(self) -> Family:
        return family_of(self.settings.model, self.settings.data)

    @property
    def version(self) -> Version:
        if self.state.version is None:
            raise RefusedError("There is no model yet. Run `unfed train` first.")
        return self.state.version

    @property
    def decision(self) -> DecisionRule:
        """The model's own rule. Only `train` and `refresh` take up another from the settings."""
        version = self.state.version
        return self.settings.decision if version is None else DecisionRule(**version.decision or {})

    def load(self, stored: Stored, *, even_retired: bool = False) -> Model:
        model = Model.from_bytes(self.store.files.read(stored.file))
        if not model.retired:
            self.family.check(model)
        return model if even_retired else model.in_use()

    def next_version(self, reason: str, rounds: int, lane: Lane, residue: Iterable[int] = ()) -> Version:
        """Store the lane's model and its memory. The version has its checkpoints, but no standbys yet."""
        number = 1 + (self.state.version.number if self.state.version else 0)
        model, kept = lane.stored(self.store.files, residue), lane.memory.save() if lane.memory else None
        rule, held = self.decision.stated or None, tuple(lane.checkpoints)
        return Version(number, reason, rounds, model, {}, kept, lane.details, decision=rule, checkpoints=held)

    def specs(self) -> list[RoundSpec]:
        """The record that a retrain replays."""
        rounds = self.state.rounds if self.family.incremental else self.state.rounds[-1:]
        distinct = {id(past.settings): past.settings for past in rounds}
        settings = {at: TrainingSettings.model_validate(raw) for at, raw in distinct.items()}
        return [
            RoundSpec(past.number, settings[id(past.settings)], past.sites, past.silent, past.void)
            for past in rounds
        ]

    @property
    def book(self) -> ClassBook:
        return self.state.book if self.state.terms else ClassBook.of(self.settings.data.classes)

    def view(
        self, scope: Scope | None = None, book: ClassBook | None = None, *, as_trained: bool = False
    ) -> View:
        """The data without all that is erased or waiting to be, and with `scope` set apart."""
        scope, book = scope or Scope(), book or self.book
        waiting = self.state.pending_classes - {*scope.classes}
        return View(
            book.current(self.settings.data),
            self.settings.model,
            self.settings.audit.min_group,
            classes_of={label: None if name in waiting else name for label, name in book.classes_of.items()},
            erased_labels=book.erased,
            absent_people=tuple(
                t for t in self.state.tokens("pending", "committed", "done") if t not in scope.tokens
            ),
            forgotten_sites=scope.sites,
            forgotten_classes=scope.classes,
            forgotten_people=scope.tokens,
            erasures=self.state.erasures,
            as_trained=as_trained,
            privacy=plan_of(self.settings),
        )
