"""Predictions as a table, and tables as CSV."""

import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unfed.config.schema import Schema
from unfed.data.records import Records
from unfed.errors import InputError
from unfed.runtime.durable import write_durably

_FORMULA = r"^\s*[=+\-@＝＋－＠]|^[\t\r]"
_SUSPECT = r"(^|[;\t\r\n])\s*[=+\-@＝＋－＠]|^[\t\r]"
_NUMBER = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"


def predictions_frame(
    records: Records,
    schema: Schema,
    classes: Sequence[str],
    probabilities: NDArray[Any],
    decisions: NDArray[Any],
) -> pl.DataFrame:
    """One row a record: its id and file where it has them, the class, and each class's probability.

    With several labels, the prediction lists them, and each label's decision follows as 1 or 0.
    """
    if schema.multi_label:
        flags = [pl.Series(f"is_{name}", decisions[:, at], pl.Int8) for at, name in enumerate(classes)]
        named = [
            pl.when(pl.lit(flag) == 1).then(pl.lit(name)) for flag, name in zip(flags, classes, strict=True)
        ]
        results = [pl.select(prediction=pl.concat_str(named, separator="|", ignore_nulls=True)).to_series()]
    else:
        flags, results = [], [pl.Series("prediction", classes, pl.String).gather(np.asarray(decisions))]
    results += [pl.Series(f"p_{name}", np.asarray(probabilities)[:, at]) for at, name in enumerate(classes)]
    results += flags
    if records.files is not None:
        results.insert(0, pl.Series("file", records.files, pl.String))
    if records.ids is not None:
        name = schema.id or "id"
        results.insert(0, records.ids.alias(f"{name}_id" if name in (c.name for c in results) else name))
    return pl.DataFrame(results)


def check_replaceable(path: Path) -> None:
    """Predictions are CSV, and replace nothing but earlier predictions."""
    if path.suffix.lower() not in ("", ".csv", ".txt"):
        raise InputError(f"Predictions are written as CSV, so {path.name} would be misnamed. End it in .csv.")
    if path.is_file():
        with path.open("rb") as file:
            header = file.readline(2**12)
        if header and not re.search(rb'(^|,)prediction,"?p_', header):
            raise InputError(
                f"{path} holds something other than predictions. Delete it, or choose another name."
            )


def write_csv(frame: pl.DataFrame, path: Path) -> None:
    """Write the whole file or nothing."""
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        write_durably(Path(path), as_csv(frame), mode=0o666)
    except OSError as error:
        reason = error.strerror or error
        raise InputError(f"{path} cannot be written: {reason}. Choose another --out.") from error


def as_csv(frame: pl.DataFrame) -> bytes:
    """Text that a spreadsheet would run as a formula gets an apostrophe."""
    texts = [name for name, dtype in frame.schema.items() if dtype in (pl.String, pl.Categorical, pl.Enum)]
    columns = [_escaped(column.cast(pl.String)) if column.name in texts else column for column in frame]
    names = _escaped(pl.Series(frame.columns, dtype=pl.String))
    safe = pl.DataFrame([column.alias(name) for column, name in zip(columns, names, strict=True)])
    safe.write_csv(content := io.BytesIO())
    return content.getvalue()


def _escaped(text: pl.Series) -> pl.Series:
    if not text.str.contains(_SUSPECT).any():
        return text
    formula = (text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)).fill_null(False)
    escaped = ("'" + text).zip_with(formula, text)
    # Where the list separator is a semicolon, a spreadsheet starts a new cell after each one.
    return escaped.str.replace_all(r"([;\t\r\n])(\s*[=+\-@])", "${1}'${2}").alias(text.name)
