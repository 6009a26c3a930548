"""The guard's rules on which columns a task may name as labels."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from unfed.config.schema import Schema
from unfed.data.parsing.cells import present
from unfed.data.parsing.labels import NO_VALUE
from unfed.data.parsing.names import column_key
from unfed.errors import RefusedError
from unfed.site.site import SiteSetup


def check_allowed(setup: SiteSetup, schema: Schema) -> None:
    """Where the operator has named the label columns, a task may name some or all of those."""
    allowed = setup.label_columns
    if allowed and not _keys(schema.label_sources or ("",)) <= _keys(allowed):
        raise RefusedError(
            f"Its operator allows only {', '.join(map(repr, allowed))} as the label. "
            f"Pass --label {' --label '.join(allowed)}."
        )


def check_agreed(setup: SiteSetup, schema: Schema, agreed: Mapping[str, Any]) -> None:
    """A label column may be dropped. One that is added would show its cells, so that is the operator's choice."""
    columns = agreed.get("label_columns", ())
    altered = [key for key in ("label", "id", "label_separator") if getattr(schema, key) != agreed.get(key)]
    if altered or bool(schema.label_columns) != bool(columns):
        raise RefusedError("It agreed to other label and id columns, and keeps to them.")
    if not _keys(schema.label_columns) <= _keys((*columns, *setup.label_columns)):
        raise RefusedError(
            "It agreed to other label columns, and keeps to them. Its operator can allow a new one, by naming "
            "every label column with `unfed deploy site --label`."
        )


def check_shared(column: pl.Series, separator: str | None, plain: Schema, min_group: int) -> None:
    """Refuse a column whose values tell rows apart. A list of labels is as rare as its rarest."""
    parts = present(column, NO_VALUE, plain).drop_nulls().str.split(separator or "|")
    cells = parts.to_frame("label").with_row_index("row").explode("label")
    sharing = cells.with_columns(sharing=pl.col("row").n_unique().over(pl.col("label").str.strip_chars()))
    rarest = sharing.group_by("row").agg(pl.col("sharing").min())["sharing"]
    if 2 * (rarest >= min_group).sum() < len(rarest):
        raise RefusedError(
            f"Most of its rows have a label that fewer than {min_group} share. Is --label right? "
            "If so, its operator can allow that column, with `unfed deploy site --label`."
        )


def _keys(columns: tuple[str, ...]) -> set[str]:
    return set(map(column_key, columns))
