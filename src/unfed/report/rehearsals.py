"""The results of `unfed compare` as tables. The ledger has no record of them: the user hands them in."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from unfed.erasure.compare import Comparison
from unfed.errors import InputError

_HEADINGS = {
    "class": "Class",
    "method": "Method",
    "exact": "Exact",
    "forget_accuracy": "Forget accuracy",
    "retain_accuracy": "Retain accuracy",
    "keep_f1": "F1",
    "keep_auc": "AUC",
    "drift": "Drift",
    "mia_auc": "Attack AUC",
    "probe_excess": "Probe excess",
    "global_accuracy": "Global accuracy",
    "global_auc": "Global AUC",
    "mean_local_accuracy": "Local accuracy",
    "worst_local_accuracy": "Worst site",
    "consistency": "Consistency",
    "rounds": "Rounds",
    "seconds": "Seconds",
    "verdict": "Verdict",
}


class _Row(BaseModel, extra="allow"):
    method: str
    spread: dict[str, float | None] = {}


class _Saved(BaseModel):
    scope: str
    rows: list[_Row] = Field(min_length=1)
    noise_floor: float | None = None
    seeds: int = 1
    skipped: dict[str, str] = {}


@dataclass(frozen=True)
class Rehearsal:
    title: str
    headings: dict[str, str]
    rows: list[dict[str, Any]]
    noise_floor: float | None
    seeds: int
    skipped: dict[str, str]


def rehearsal(given: Comparison | Path) -> Rehearsal:
    saved = _load(given) if isinstance(given, Path) else _Saved.model_validate(given, from_attributes=True)
    rows = [row.model_dump() for row in saved.rows]
    headings = {key: heading for key, heading in _HEADINGS.items() if any(key in row for row in rows)}
    if "keep_f1" in headings and (positive := rows[0].get("positive")):
        headings["keep_f1"] = f"F1 of {positive}"
    title = "Training strategies" if saved.scope == "strategies" else f"Erasing {saved.scope}"
    return Rehearsal(title, headings, rows, saved.noise_floor, saved.seeds, saved.skipped)


def _load(path: Path) -> _Saved:
    try:
        content = path.read_bytes()
        # Windows PowerShell's > writes UTF-16.
        return _Saved.model_validate_json(
            content.decode("utf-16" if content[:2] == b"\xff\xfe" else "utf-8-sig")
        )
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from None
    except ValidationError, UnicodeError:
        raise InputError(
            f"{path} is not a comparison. Make one with `unfed compare DIR ... --json > FILE.json`."
        ) from None
