"""`unfed verify`: is everything as it was written?"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from unfed.errors import InputError, RefusedError
from unfed.runtime.durable import exists
from unfed.store.ledger import Entry
from unfed.store.rollback import orphans
from unfed.store.state import State
from unfed.store.store import Store


@dataclass(frozen=True)
class Verification:
    ok: bool
    problems: list[str]
    entries: int = 0
    files: int = 0
    receipts: int = 0
    head: str | None = None
    signatures: int = 0
    """How many updates bear their site's signature."""
    purge_pending: bool = False
    """Whether an erasure is committed and its purge is not yet done."""


def verify(
    store: Store, receipts: Sequence[Path], key: Path | None, site_faults: Callable[[State], list[str]]
) -> Verification:
    """Check the chain, the tensor files, the keys, and the project's own receipts as well as those given."""
    while True:
        try:
            state = store.read()
        except RefusedError as error:
            return Verification(False, [str(error)])
        result = _verify(store, state, receipts, key, site_faults(state))
        # A command that commits meanwhile deletes files which the state that was read still names.
        if result.ok or store.ledger.head() == result.head:
            return result


def _verify(
    store: Store, state: State, receipts: Sequence[Path], key: Path | None, site_faults: list[str]
) -> Verification:
    entries = state.entries
    files = state.live_files
    problems = [fault for file in files if (fault := store.files.fault(file)) is not None]
    papers = [*sorted(store.receipts.glob("request-*.json")), *receipts]
    for paper in papers:
        try:
            problems += filter(None, [_receipt_fault(store, entries, paper, key)])
        except InputError as error:
            if paper in receipts or key is not None:
                raise
            problems += [str(error)] if exists(paper) else []  # or else it is being signed again
    if papers or exists(store.signing_key):
        from unfed.store.receipts import signing_key_fault

        problems += filter(None, [signing_key_fault(store)])
    problems += site_faults
    problems += [
        f"{path} records an erasure that the ledger does not have. Run `unfed repair`."
        for path, _ in orphans(store.receipts, state)
        if path.parent != store.receipts
    ]
    problems += [
        f"Request {request.number} ({request.scope}) was met before a restore, and is not met now. Run `unfed repair`."
        for request in state.with_status("pending")
        if request.redone is not None
    ]
    signed = list(_signature_faults(entries)) if state.keys else []
    problems += filter(None, signed)
    counts, pending = (len(entries), len(files), len(papers)), bool(state.with_status("committed"))
    return Verification(not problems, problems, *counts, entries[-1].hash, signed.count(None), pending)


def verify_receipt(receipt: Path, key: Path) -> Verification:
    """Check a receipt with nothing but the public key.

    Args:
        receipt: The receipt's file.
        key: The PEM file of the project's public key.

    Returns:
        `ok` if that key signed the receipt as it stands, and then the ledger `head` that it names.

    Raises:
        InputError: The receipt or the key can't be read.
    """
    from unfed.store import receipts

    try:
        head = receipts.check(receipt, key)["ledger"]["head"]
    except RefusedError as error:
        return Verification(False, [str(error)], receipts=1)
    return Verification(True, [], receipts=1, head=head)


def _signature_faults(entries: list[Entry]) -> Iterator[str | None]:
    """For each update of a site that had a key at the time, what is wrong with its signature."""
    from unfed.protocol import signatures  # slow to import, and only a deployment has signatures

    keys: dict[str, str | None] = {}
    for entry in entries:
        keys |= entry.body.get("keys", {})
        for lane in entry.body["lanes"].values() if entry.kind == "round" else ():
            for site, digest in lane["hashes"].items():
                if (key := keys.get(site)) is not None:
                    signature = lane.get("signatures", {}).get(site)
                    good = signatures.holds(signature, key, site, entry.body["number"], digest)
                    yield (
                        None
                        if good
                        else f"Ledger entry {entry.number} holds an update that {site} did not sign."
                    )


def _receipt_fault(store: Store, entries: list[Entry], receipt: Path, key: Path | None) -> str | None:
    from unfed.store import receipts  # cryptography is slow to import, and many projects have no receipt

    try:
        stated = receipts.check(receipt, key or receipts.public_key_path(store))["ledger"]
    except RefusedError as error:
        return str(error)
    if any(entry.body["head"] == stated["head"] for entry in entries if entry.kind == "restore"):
        return None
    if stated["entries"] > len(entries):
        return (
            f"The ledger was cut short: {receipt} signs entry {stated['entries']}, and it has {len(entries)}."
        )
    if entries[stated["entries"] - 1].hash != stated["head"]:
        return f"The ledger was rewritten, or is another project's: {receipt} signs another entry {stated['entries']}."
    return None
