"""`unfed verify`: is everything as it was written?"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from unfed.errors import RefusedError
from unfed.store.ledger import Entry, first_break
from unfed.store.store import Store


@dataclass(frozen=True)
class Verification:
    ok: bool
    problems: list[str]
    entries: int = 0
    files: int = 0
    receipts: int = 0
    head: str | None = None


def verify(store: Store, receipts: Sequence[Path] = (), key: Path | None = None) -> Verification:
    """Check the chain, the tensor files, and the project's own receipts as well as those given."""
    try:
        entries = store.ledger.entries()
    except RefusedError as error:
        return Verification(False, [str(error)])
    if (fault := first_break(entries)) is not None:
        return Verification(False, [fault], len(entries))
    files = store.read().live_files
    problems = [fault for file in files if (fault := store.files.fault(file)) is not None]
    papers = [*sorted(store.receipts.glob("request-*.json")), *receipts]
    problems += [
        fault for paper in papers if (fault := _receipt_fault(store, entries, paper, key)) is not None
    ]
    return Verification(not problems, problems, len(entries), len(files), len(papers), entries[-1].hash)


def verify_receipt(receipt: Path, key: Path) -> Verification:
    """Check a receipt with nothing but the public key."""
    from unfed.store import receipts

    try:
        head = receipts.check(receipt, key)["ledger"]["head"]
    except RefusedError as error:
        return Verification(False, [str(error)], receipts=1)
    return Verification(True, [], receipts=1, head=head)


def _receipt_fault(store: Store, entries: list[Entry], receipt: Path, key: Path | None) -> str | None:
    from unfed.store import receipts  # cryptography is slow to import, and many projects have no receipt

    try:
        stated = receipts.check(receipt, key or receipts.public_key_path(store))["ledger"]
    except RefusedError as error:
        return str(error)
    if stated["entries"] > len(entries):
        return (
            f"The ledger was cut short: {receipt} signs entry {stated['entries']}, and it has {len(entries)}."
        )
    if entries[stated["entries"] - 1].hash != stated["head"]:
        return f"The ledger was rewritten, or is another project's: {receipt} signs another entry {stated['entries']}."
    return None
