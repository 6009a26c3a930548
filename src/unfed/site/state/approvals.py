"""What a site's operator has approved of the study, and what the coordinator has asked for beyond that."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unfed.config.categories import Positions
from unfed.config.schema import ERASED_CATEGORY
from unfed.errors import RefusedError
from unfed.runtime.durable import write_durably

type Part = dict[str, Any]
"""Settings by their dotted names, with values as JSON holds them."""
type Study = dict[str, Part]
"""By name, such as `data` or `model`."""

PROFILE, DATA, MODEL, CLASSES, ROSTER = "profile", "data", "model", "classes", "roster"
GROUPS = "groups"
CATEGORIES = "categories."
# An agreement, a comparison or a redefinition uses two of these in one command.
# Of any other part, only the latest approval holds.
_SEVERAL = (PROFILE, MODEL, CLASSES)
# An erasure takes entries out of the first two, and must not wait for anyone. Fewer groups show less.
_MAY_SHRINK = (CLASSES, ROSTER, GROUPS)


@dataclass(frozen=True)
class Change:
    """One setting that is asked for. `None` stands for one that is not set."""

    setting: str
    approved: Any
    asked: Any


class Approvals:
    def __init__(self, folder: Path) -> None:
        self._approved, self._asked = folder / "study-approved.json", folder / "study-asked.json"

    def lacking(self, study: Study) -> Study:
        """Its parts that are not approved."""
        approved = _read(self._approved)
        return {
            name: part
            for name, part in study.items()
            if part and all(_changes(name, version, part) for version in approved.get(name, ()))
        }

    def asked(self) -> Study:
        return self.lacking(_read(self._asked))

    def ask(self, study: Study) -> None:
        """Keep what is lacking of `study` for the operator, in place of what was asked of the same parts."""
        before = _read(self._asked)
        after = {name: part for name, part in before.items() if name not in study} | self.lacking(study)
        if after != before:
            _write(self._asked, after)

    def changes(self, study: Study) -> list[Change]:
        """Against the latest approval of each part. A part that never had one is listed whole."""
        approved = _read(self._approved)
        return [
            change
            for name, part in study.items()
            for change in _changes(name, approved.get(name, [{}])[-1], part)
        ]

    def approve(self, study: Study) -> None:
        approved = _read(self._approved)
        for name, part in self.lacking(study).items():
            if name in (ROSTER, GROUPS):  # a member or a column stays approved
                part = approved.get(name, [{}])[-1] | part
            approved[name] = [*(approved.get(name, ()) if name in _SEVERAL else ()), part]
        _write(self._approved, approved)

    def withdraw(self) -> None:
        self._approved.unlink(missing_ok=True)

    def strike_out(self, erased: Positions) -> None:
        """Take the names of erased categories out of both files. It never fails on a damaged one."""
        for path in (self._approved, self._asked):
            try:
                content = _read(path)
            except RefusedError:
                path.unlink()
                continue
            if DATA in content:
                for part in content[DATA] if path == self._approved else [content[DATA]]:
                    _strike_out(part, erased)
                _write(path, content)


def _strike_out(data: Part, erased: Positions) -> None:
    for column, places in erased.items():
        if names := data.get(CATEGORIES + column):
            names[:] = [ERASED_CATEGORY if at in places else name for at, name in enumerate(names)]


def _changes(name: str, approved: Part, asked: Part) -> list[Change]:
    keys = asked if name in _MAY_SHRINK else asked | approved
    return [
        Change(f"{name}.{key}", approved.get(key), asked.get(key))
        for key in keys
        if not _same(key, approved.get(key), asked.get(key))
    ]


def _same(key: str, approved: Any, asked: Any) -> bool:
    if key.startswith(CATEGORIES) and approved and asked and len(approved) == len(asked):
        return all(new in (old, ERASED_CATEGORY) for old, new in zip(approved, asked, strict=True))
    return bool(approved == asked)


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return {}
    except ValueError, TypeError:
        raise RefusedError(f"The site's file {path.name} is damaged. Delete it, and approve again.") from None


def _write(path: Path, content: Mapping[str, Any]) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_durably(path, json.dumps(content, indent=2).encode())
