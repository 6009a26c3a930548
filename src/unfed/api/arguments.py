"""The Python API's arguments, as callers may write them, checked and made plain."""

import os
from collections.abc import Iterable, Mapping, Sized
from datetime import date
from pathlib import Path
from typing import Any, Literal

from unfed.errors import InputError, unknown

type PathLike = str | os.PathLike[str]
type Names = str | int | Iterable[str | int]
type Ids = PathLike | Iterable[str | int] | None
type Overrides = Mapping[str, Any] | None


def in_memory(sources: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: source for name, source in sources.items() if not isinstance(source, str | os.PathLike | None)
    }


def names(given: Names) -> list[str]:
    # A table would be read by its column names.
    if isinstance(given, Mapping) or len(getattr(given, "shape", ())) > 1:
        raise InputError(f"Give a list or one column, such as frame['ID'], not a {type(given).__name__}.")
    return (
        [str(name) for name in given]
        if isinstance(given, Iterable) and not isinstance(given, str)
        else [str(given)]
    )


def path(given: PathLike | None) -> Path | None:
    if not isinstance(given, str | os.PathLike | None):
        raise InputError(f"Expected the path of a file, not a {type(given).__name__}.")
    return None if given is None else Path(given).expanduser().absolute()


def local[T](given: PathLike | T) -> Path | T:
    """A path as a `Path`, with ~ for the user's home. Anything else, such as a frame, stays as it is."""
    return Path(given).expanduser() if isinstance(given, str | os.PathLike) else given


def columns(
    label: Names | None, id: str | None, inputs: Names, exclude: Names, positive: str | None
) -> dict[str, Any]:
    """The settings that those arguments of `init` stand for."""
    labels = [] if label is None else [name for name in names(label) if name]
    settings = {
        "data.label": labels[0] if len(labels) == 1 else None,
        "data.label_columns": labels if len(labels) > 1 else None,
        "data.id": id,
        "data.inputs": names(inputs) or None,
        "data.positive": None if positive is None else str(positive),
        "data.exclude": names(exclude) or None,
    }
    return {key: value for key, value in settings.items() if value is not None}


def id_list(ids: Ids, waiting: bool) -> Path | tuple[Any, ...] | None:
    if ids is not None and waiting:
        raise InputError("Give one of --ids and --waiting.")
    if not isinstance(ids, str | os.PathLike | None):
        names(ids if isinstance(ids, Sized) else ())  # refuses a table
        # As NumPy's values, a column's floats still show whether their type has rounded them.
        return tuple(
            ids.to_numpy() if hasattr(ids, "to_numpy") else ids if isinstance(ids, Iterable) else [ids]
        )
    if (file := path(ids)) is not None and not file.exists():
        raise InputError(
            f"--ids takes a file with one id a line, or in Python a list. There is no file {ids}."
        )
    return file


def day(given: date | str | None) -> str | None:
    try:
        return None if given is None else date.fromisoformat(str(given)[:10]).isoformat()
    except ValueError:
        raise InputError(f"{given!r} is not a date like 2027-01-31.") from None


def depth(audit: str) -> Literal["quick", "full"]:
    if audit not in ("quick", "full"):
        raise unknown("audit", str(audit), ["quick", "full"])
    return "full" if audit == "full" else "quick"


def seeds(count: int) -> int:
    if count < 1:
        raise InputError("--seeds must be at least 1.")
    return count
