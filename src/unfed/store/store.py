"""A project's folder of state, and the one way in which it changes."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from unfed.errors import RefusedError
from unfed.runtime.durable import exists
from unfed.store.events import Event, Init, Version
from unfed.store.files import Files
from unfed.store.ledger import Ledger, first_break
from unfed.store.rollback import require_upheld
from unfed.store.state import State


class BusyError(RefusedError):
    """Another command is changing the project."""


class Store:
    def __init__(self, project: Path) -> None:
        self.folder = project / "state"
        self.ledger = Ledger(self.folder / "ledger.sqlite")
        self.files = Files(self.folder / "tensors")
        self.signing_key = self.folder / "signing.key"
        self.receipts = project / "receipts"

    def create(self) -> None:
        if not exists(self.ledger.path) and any(self.receipts.glob("request-*")):
            raise RefusedError(
                f"{self.receipts} records erasures, but the ledger that upholds them is gone. "
                f"Restore {self.folder} from a backup."
            )
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not exists(self.ledger.path):
            draft = Ledger(self.folder / ".ledger.draft")
            draft.path.unlink(missing_ok=True)
            draft.create(Init(secrets.token_hex(8)))
            draft.path.replace(self.ledger.path)

    def site_folder(self, name: str) -> Path:
        """Where a site that runs on this machine keeps its own state."""
        return self.folder / "sites" / name

    def read(self) -> State:
        entries = self.ledger.entries()
        if (fault := first_break(entries)) is not None:
            raise RefusedError(f"{fault} Restore {self.ledger.path} from a backup.")
        state = State()
        for entry in entries:
            state.apply(entry)
        return state

    def commit(self, state: State, events: Sequence[Event]) -> None:
        """Move from one state to the next. Files come first, so a crash leaves only files that nothing names."""
        for entry in self.ledger.append(events):
            state.apply(entry)

    def sweep(self, state: State) -> None:
        self.files.sweep(state.live_files)

    @contextmanager
    def writing(self, *, repairing: bool = False) -> Iterator[State]:
        """The state, with every other writer shut out. Whatever is left unnamed at the end is deleted."""
        from filelock import FileLock, Timeout  # slow to import, and readers don't need it

        lock = FileLock(self.folder / "lock", blocking=False)
        try:
            lock.acquire()
        except Timeout:
            raise BusyError(
                f"Another unfed command is changing {self.folder.parent}. Wait for it to end."
            ) from None
        try:
            state = self.read()
            if not repairing:
                require_upheld(self.receipts, state)
            if (version := state.version) is not None:
                # A ledger that was cut short names files that are gone. Sweeping by it would destroy the model.
                if not self.files.holds(version.model.file):
                    self.files.checked(version.model.file)
                state.version = self._usable(version, state)
            try:
                yield state
            finally:
                # Ctrl-C may have come between a commit and its effect on `state`.
                self.sweep(state if self.ledger.head() == state.entries[-1].hash else self.read())
        finally:
            lock.release()

    def _usable(self, version: Version, state: State) -> Version:
        """Without the files that are lost. All but the model can be made again, or done without."""
        files, kept = self.files, version.kept
        standbys = {
            site: stored for site, stored in version.standbys.items() if files.fault(stored.file) is None
        }
        # In format 1, a standby skipped the rounds that only the site which it leaves out had played.
        if version.format == 1:
            founders = {*state.rounds[0].sites} & {*state.members}
            standbys = {site: stored for site, stored in standbys.items() if founders - {site}}
        if kept is not None and len(held := [*filter(files.holds, kept.files)]) < len(kept.files):
            kept = replace(kept, files=held) if kept.first_round is None else None
        checkpoints = tuple(
            one if one.kept is None or not any(map(files.fault, one.kept.files)) else replace(one, kept=None)
            for one in version.checkpoints
            if files.fault(one.model.file) is None
        )
        return replace(version, standbys=standbys, kept=kept, checkpoints=checkpoints)
