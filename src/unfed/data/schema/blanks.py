"""How often each input was missing in training, and whether rows to predict lack it far more often.

A model scores a missing value like an average one, so a broken feed makes everyone look average.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfed.config.schema import Schema
from unfed.data.packing import category_flags
from unfed.data.parsing.labels import category_coder
from unfed.data.parsing.names import column_key
from unfed.data.schema.profile import ColumnProfile, Profile
from unfed.runtime.words import first_few

GAP_SHARE = 0.05
_BROKEN_SHARE, _BROKEN_IF_NEVER_MISSING = 0.2, 0.1
_FEW_ROWS = 3
_LONG_RUN = 20


def how_often_missing(profiles: Mapping[str, Profile], schema: Schema) -> dict[str, tuple[str, ...]]:
    """The schema's `often_missing` and `seldom_missing`, chosen so that no site's own file looks broken."""
    often, seldom = set(schema.gaps), set()
    for profile in profiles.values():
        columns = {column_key(column.name): column for column in profile.columns}
        for name in (*schema.numbers, *schema.categories):
            blank = _blank_count(profile.rows, columns[column_key(name)], name, schema)
            if blank == profile.rows or blank >= max(_FEW_ROWS, GAP_SHARE * profile.rows):
                often.add(name)
            elif blank:
                seldom.add(name)
    return {"often_missing": tuple(sorted(often)), "seldom_missing": tuple(sorted(seldom - often))}


def _blank_count(rows: int, column: ColumnProfile, name: str, schema: Schema) -> int:
    """How many of a site's rows lack the input, or have a value that is none of its categories."""
    if name in schema.numbers:
        return rows - column.filled
    code_of, categories = category_coder(name, schema), schema.categories[name]
    named = column.categories | ({"NA": column.na} if column.na else {})
    known = {value: count for value, count in named.items() if code_of(value) >= 0}
    at_most = rows - sum(known.values())
    # A site does not name its rare values. Where they are too few to stop `predict`, and other sites name
    # categories that this one does not, they are taken for those.
    few = at_most < min(_LONG_RUN, _BROKEN_IF_NEVER_MISSING * rows)
    if few and len(set(map(code_of, known))) < len(categories):
        return at_most - (column.filled - sum(column.categories.values()))
    return at_most


def unusual_blanks(features: NDArray[Any], schema: Schema) -> tuple[str | None, bool]:
    """A sentence on the inputs that these rows lack and training hardly did, and whether that is beyond chance."""
    rows, blanks = len(features), _blank_rows(features, schema)
    recorded = schema.often_missing is not None  # release 0.1 did not record it
    unusual = {
        n: blank for n, blank in blanks.items() if n not in (*schema.gaps, *(schema.often_missing or ()))
    }
    never_missing = unusual.keys() - {*schema.seldom_missing} if recorded else set()
    # Without a record, nothing says how often a category was missing, and some nearly always are.
    broken = {
        name
        for name, blank in unusual.items()
        if blank.all() or ((recorded or name in schema.numbers) and _too_many(blank, name in never_missing))
    }
    if not broken and not never_missing:
        return None, False
    if recorded:
        beyond_chance = bool(broken) and (rows > 1 or len(broken) > 1 or bool(never_missing))
        if (
            never_missing
            and not schema.encoded
            and len(blanks) == len(schema.numbers) + len(schema.categories) > 1
        ):
            beyond_chance |= bool(np.all([*blanks.values()], axis=0).any())  # a row has no input at all
    else:
        beyond_chance = rows >= _FEW_ROWS or rows * len(broken & {*schema.numbers}) > 1
    columns = first_few(
        f"{name!r} is blank{'' if name in schema.numbers else ' or no known category'} in {blank.sum():,}"
        for name, blank in unusual.items()
        if name in broken | never_missing
    )
    training = "though hardly ever in training" if recorded else "and nothing records that as usual"
    return f"Of {rows:,} row(s), {columns}, {training}.", beyond_chance


def _blank_rows(features: NDArray[Any], schema: Schema) -> dict[str, NDArray[np.bool_]]:
    """Each input that some row lacks, with the rows that do."""
    is_nan = np.isnan(features[:, : len(schema.numbers)])
    blanks = {schema.numbers[at]: is_nan[:, at] for at in np.flatnonzero(is_nan.any(axis=0))}
    for name, span in category_flags(schema).items():
        flags = features[:, span.start : span.stop]
        if (blank := np.einsum("ij->i", flags) == 0).any():  # several times as fast as `any` over short rows
            blanks[name] = blank
    return blanks


def _too_many(blank: NDArray[np.bool_], never_missing: bool) -> bool:
    """A large share of the rows, or a long stretch of them, as when a feed breaks towards its end."""
    if (count := int(np.count_nonzero(blank))) < max(_FEW_ROWS, GAP_SHARE * len(blank)):
        return False
    edges = np.flatnonzero(np.diff(blank, prepend=False, append=False))
    share = _BROKEN_IF_NEVER_MISSING if never_missing else _BROKEN_SHARE
    return count >= share * len(blank) or int((edges[1::2] - edges[::2]).max()) >= _LONG_RUN
