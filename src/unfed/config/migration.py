"""Format 1, which release 0.1 wrote, as format 2 states it.

Nothing stored is rewritten, so ledgers and receipts still verify. Where format 1 only lacks a field, that
field has a default.
"""

from collections.abc import Mapping
from typing import Any


def migrate(raw: Mapping[str, Any]) -> dict[str, Any]:
    """Where a default has changed, a file of format 1 keeps the one that its model was trained under."""
    if raw.get("format", 1) != 1 or not isinstance(raw.get("data"), dict):
        return dict(raw)
    data = {"train_without_id": True} | raw["data"]
    model = {"scaling": "standard", "calibrate": False, "default_positive": "second"} | raw.get("model", {})
    training = {"strategy": "fedavg"} | raw.get("training", {})
    return {**raw, "format": 2, "data": data, "model": model, "training": training}


def migrate_version(body: Mapping[str, Any]) -> dict[str, Any]:
    """A ledger's `version` entry. Format 1 had fields for each family."""
    if "format" in body:
        return dict(body)
    kept = {"what": "statistics", "files": body["statistics"]} if body["statistics"] else None
    if trace := body["trace"]:
        kept = {"what": trace["level"], "files": trace["files"], "first_round": trace["first_round"]}
    return {**body, "format": 1, "kept": kept, "details": {"ridge": body["ridge"]} if body["ridge"] else {}}
