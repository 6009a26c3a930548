"""Noticing a ledger that was restored from before an erasure: the receipts beside it still tell of that erasure."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from unfed.errors import RefusedError
from unfed.runtime.durable import sync_folder
from unfed.store.state import State

SET_ASIDE = "earlier"
"""The folder, among the receipts, of those that a repair has replaced."""


def orphans(receipts: Path, state: State) -> Iterator[tuple[Path, dict[str, Any]]]:
    """The receipts that sign a ledger entry which this ledger lacks, with what they state."""
    for path in sorted(receipts.rglob("request-*.json")):
        try:
            statement = json.loads(path.read_bytes())["receipt"]
            number, head = statement["ledger"]["entries"], statement["ledger"]["head"]
            signed = [entry.hash for entry in state.entries[number - 1 : number]]
        except OSError, ValueError, KeyError, TypeError:  # `verify` reports a damaged receipt
            continue
        if signed != [head] and head not in state.receipts_settled:
            yield path, statement


def require_upheld(receipts: Path, state: State) -> None:
    for path, _ in orphans(receipts, state):
        raise RefusedError(
            f"{path} records an erasure that the ledger does not have, so the project's state was restored from "
            "an older backup. Restore the latest one; or run `unfed repair`, which carries out such erasures again."
        )
    for request in state.with_status("pending"):
        if request.redone is not None:
            raise RefusedError(
                f"The model was restored from before the erasure of {request.scope}, and holds that data again. "
                "Run `unfed repair` to finish erasing it."
            )


def set_aside(receipts: Path, file: Path, head: str) -> None:
    """A receipt stays valid, but its request's number may now be another's."""
    (folder := receipts / SET_ASIDE).mkdir(exist_ok=True)
    file.replace(folder / f"{file.stem}-{head[:12]}{file.suffix}")
    sync_folder(folder)
    sync_folder(receipts)
