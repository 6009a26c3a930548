"""Receipts: what the ledger says of one erasure, signed with the project's Ed25519 key.

A receipt follows from the ledger alone, so one that a crash left unwritten can be written later.
"""

import base64
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from unfed.errors import InputError, RefusedError
from unfed.runtime.durable import exists, write_durably
from unfed.store import statements
from unfed.store.state import Request, State
from unfed.store.store import Store

FORMAT = 2
_KEY_BYTES = 32


def path(store: Store, request: int) -> Path:
    return store.receipts / f"request-{request}.json"


def public_key_path(store: Store) -> Path:
    return store.receipts / "public-key.pem"


def issue_missing(store: Store, state: State) -> None:
    if not (missing := [one for one in state.with_status("done") if not exists(path(store, one.number))]):
        return
    key = _signing_key(store)
    for request in missing:
        statement = _statement(state, request)
        signed = {
            "format": FORMAT,
            "receipt": statement,
            "signature": base64.b64encode(key.sign(_canonical(statement))).decode(),
        }
        write_durably(path(store, request.number), json.dumps(signed, indent=2, ensure_ascii=False).encode())


def check(receipt: Path, public_key: Path) -> dict[str, Any]:
    """What the receipt states, if that key signed it."""
    try:
        key = serialization.load_pem_public_key(public_key.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"Can't read a public key from {public_key}: {error}") from None
    if not isinstance(key, Ed25519PublicKey):
        raise InputError(f"{public_key} is not an Ed25519 key, so it is not an unfed project's.")
    try:
        signed = json.loads(receipt.read_bytes())
        if signed["format"] not in (1, FORMAT):
            raise InputError(
                f"{receipt} has format {signed['format']}; this unfed reads {FORMAT}. Upgrade unfed."
            )
        key.verify(base64.b64decode(signed["signature"]), _canonical(signed["receipt"]))
    except InvalidSignature:
        raise RefusedError(
            f"{receipt} was changed after it was signed, or was signed with another key."
        ) from None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{receipt} can't be read as a receipt: {error}") from None
    return dict(signed["receipt"])


def check_with_any(receipt: Path, store: Store) -> dict[str, Any]:
    """`check`, under the project's key or one that it had before a restore."""
    *others, last = [*store.receipts.rglob("public-key*.pem")] or [public_key_path(store)]
    for key in others:
        with suppress(RefusedError):
            return check(receipt, key)
    return check(receipt, last)


def _canonical(statement: object) -> bytes:
    return json.dumps(statement, sort_keys=True, separators=(",", ":")).encode()


def signing_key_fault(store: Store) -> str | None:
    """Why the next receipt could not be signed with the key that signed the others, if it could not."""
    secret, public = store.signing_key, public_key_path(store)
    if not exists(secret):
        fault = "is gone" if exists(public) else None
    else:
        sound = len(raw := secret.read_bytes()) == _KEY_BYTES
        fault = (
            None
            if sound and (not exists(public) or _pem(raw).split() == public.read_bytes().split())
            else "is damaged"
        )
    return fault and (
        f"{secret} {fault}, or does not go with {public}, so no receipt can be signed. Restore it from a backup; or "
        f"delete it and move {store.receipts} away, to have all receipts signed again with a new key."
    )


def _pem(secret: bytes) -> bytes:
    public = Ed25519PrivateKey.from_private_bytes(secret).public_key()
    return public.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)


def _signing_key(store: Store) -> Ed25519PrivateKey:
    if (fault := signing_key_fault(store)) is not None:
        raise RefusedError(fault)
    if not exists(store.signing_key):
        write_durably(store.signing_key, Ed25519PrivateKey.generate().private_bytes_raw())
    secret = store.signing_key.read_bytes()
    store.receipts.mkdir(exist_ok=True)
    write_durably(public_key_path(store), _pem(secret))
    return Ed25519PrivateKey.from_private_bytes(secret)


def _statement(state: State, request: Request) -> dict[str, Any]:
    own = {entry.kind: entry for entry in state.entries if entry.body.get("request") == request.number}
    # A request that left no list at the sites has no purge.
    closing = own.get("purge") or own["no-erasure"]
    late = [e for e in state.entries if e.kind == "confirmation" and request.number in e.body["requests"]]
    missed = closing.body.get("unconfirmed", ())
    confirmed_late = {site: e.time for e in reversed(late) for site in e.body["sites"] if site in missed}
    last = [closing, *late][-1]
    versions = (entry.body for entry in reversed(state.entries[: closing.number]) if entry.kind == "version")
    residue: list[int] = next((version["model"]["residue"] for version in versions), [])
    erasure = (
        _as_if_erased(request, own["no-erasure"].body) if request.erased_nothing else own["erasure"].body
    )
    return {
        "project": state.project,
        "request": request.number,
        "reference": request.reference,
        "account": own["request"].body.get("account"),
        "site_reference": request.site_reference,
        "outcome": erasure.get("outcome", "erased"),
        "scope": {
            "sites": request.scope.sites,
            "classes": request.scope.classes,
            "people": request.scope.people,
            "at": request.scope.at,
        },
        "statements": statements.of(state, request),
        "ids": erasure["people"],
        "changes": erasure.get("changes", {}),
        "received": request.received,
        "done": closing.time,
        "method": {
            name: erasure[name]
            for name in ("method", "exact", "reason", "rounds", "resumed_after", "details", "missing_sites")
            if name in erasure
        },
        "model": {
            "before": erasure["model_before"],
            "after": erasure["model_after"],
            "changed": erasure["model_before"] != erasure["model_after"],
            "requests_met_only_approximately": residue,
        },
        "audit": None if request.erased_nothing else _audit(erasure, own["policy"].body),
        "purge": {
            "what": statements.purged(erasure, closing.body),
            "files": erasure["purged_files"],
            "confirmed_by": closing.body.get("confirmed", []),
            "confirmed_late": confirmed_late,
            "unconfirmed": [site for site in missed if site not in confirmed_late],
        },
        "exports_to_recall": [
            {"time": entry.time, **entry.body} for entry in state.exports_to_recall(request.number)
        ],
        "ledger": {"entries": last.number, "head": last.hash},
        # What `unfed repair` needs to carry this out again, should the ledger be restored from before it.
        "repair": {
            "token": request.scope.token,
            "asked": request.asked,
            "copies": request.copies,
            "labels": erasure.get("labels", []),
            "paths": erasure["paths"],
        },
    }


def _as_if_erased(request: Request, body: dict[str, Any]) -> dict[str, Any]:
    """The fields of an erasure for a request that left the model as it was, so that all receipts have one shape."""
    outcome = "nothing trained yet" if body["model"] is None else "nobody matched"
    method = {
        "method": "none",
        "exact": True,
        "reason": f"{outcome.capitalize()}.",
        "rounds": 0,
        "details": {},
    }
    nothing: dict[str, Any] = {name: [] for name in ("missing_sites", "purged", "purged_files", "paths")}
    models = {"model_before": body["model"], "model_after": body["model"]}
    return {"outcome": outcome, "people": request.ids, **method, **models, **nothing}


def _audit(erasure: dict[str, Any], policy: dict[str, Any]) -> dict[str, Any]:
    return {
        "policy_sha256": policy["sha256"],
        **erasure["evidence"],
        "utility_before": erasure["before"]["pooled"],
        "utility_after": erasure["after"]["pooled"],
        **({"flips": erasure["flips"]} if "flips" in erasure else {}),
        "objections": erasure["objections"],
        "override": erasure["override"],
    }
