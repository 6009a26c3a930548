"""Ways to assign rows to sites. Each gives every row the number of its site, and leaves no site empty."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unfed.data import limits
from unfed.data.parsing.cells import as_text, spellings
from unfed.data.parsing.labels import label_key, merge_spellings
from unfed.data.readers.table import Table
from unfed.errors import InputError

type Codes = NDArray[np.integer]

FEWEST_ROWS = 10
"""What a Dirichlet split gives every site, where there are that many to give."""
RATE_TOLERANCE = 0.03


def iid(count: int, sites: int, rng: np.random.Generator) -> Codes:
    return _cut(rng.permutation(count), sites)


def dirichlet(labels: Codes, sites: int, alpha: float, rng: np.random.Generator) -> Codes:
    """Each class is shared out in proportions drawn from Dirichlet(α) (Hsu et al., 2019; Li et al., 2022).

    Drawing again until every site has enough may never end, so short sites are topped up from the others.
    """
    _check_count(len(labels), sites)
    if not 0 < alpha < np.inf:
        raise InputError("--alpha must be above 0. The smaller it is, the more the sites differ.")
    site_of = np.empty(len(labels), np.int64)
    for label in np.unique(labels):
        rows = rng.permutation(np.flatnonzero(labels == label))
        counts = _whole_shares(rng.dirichlet(np.full(sites, alpha)), len(rows))
        site_of[rows] = np.repeat(np.arange(sites), counts)
    fewest = min(FEWEST_ROWS, len(labels) // sites)
    sizes = np.bincount(site_of, minlength=sites)
    shuffled = rng.permutation(len(labels))
    by_site = shuffled[np.argsort(site_of[shuffled], kind="stable")]
    rank_at_site = np.arange(len(labels)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    takers = np.repeat(np.arange(sites), np.maximum(fewest - sizes, 0))
    given = rng.choice(by_site[rank_at_site >= fewest], len(takers), replace=False)
    site_of[given[np.argsort(labels[given], kind="stable")]] = takers  # in label order, to keep the skew
    return site_of


def label_quantile(labels: Codes, sites: int, noise: float, rng: np.random.Generator) -> Codes:
    """Sort by label plus Gaussian noise and cut into equal parts, so later sites hold later classes."""
    if not 0 <= noise < np.inf:
        raise InputError("--noise must be 0 or more. With 0 the rows are sorted by label.")
    shuffled = rng.permutation(len(labels))
    noisy = labels[shuffled] + rng.normal(0, noise, len(labels))
    return _cut(shuffled[np.argsort(noisy, kind="stable")], sites)


def with_rates(positive: NDArray[np.bool_], rates: Sequence[float], rng: np.random.Generator) -> Codes:
    """Equal sites that use every row, with shares of positives as near to `rates` as that allows."""
    _check_count(len(positive), len(rates))
    wanted = np.asarray(rates, float)
    if not ((wanted >= 0) & (wanted <= 1)).all():
        raise InputError("Each rate must lie between 0 and 1, as in --rates 0.10,0.17,0.39.")
    if abs(wanted.mean() - positive.mean()) > RATE_TOLERANCE:
        raise InputError(
            f"The rates average {wanted.mean():.3f}, but {positive.mean():.3f} of the rows are positive. "
            "Equal sites need rates with about that average."
        )
    sizes = np.bincount(_cut(np.arange(len(positive)), len(rates)))
    ideal = wanted * sizes
    gap = positive.sum() - ideal.sum()
    room = sizes - ideal if gap > 0 else ideal
    if gap:
        ideal += gap * room / room.sum()
    positives = _whole_shares(ideal, int(positive.sum()))
    site_of = np.empty(len(positive), np.int64)
    for rows, counts in ((positive, positives), (~positive, sizes - positives)):
        site_of[rng.permutation(np.flatnonzero(rows))] = np.repeat(np.arange(len(rates)), counts)
    return site_of


def by_column(table: Table, name: str, sites: int | None, first_rows: Codes) -> tuple[list[str], Codes]:
    """One site for each value of a column, and their names. `first_rows` has the first row of each row's person."""
    column = as_text(table.column(name))
    table.refuse(column, column.is_null(), "the cell is empty, so the row has no site.")
    texts = spellings(column)
    limits.at_most(len(texts.cells), limits.SITES, f"Column {name!r}", "values", "Is --column right?")
    values = merge_spellings([dict(column.alias("cell").value_counts().iter_rows())])
    if sites not in (None, len(values)):
        raise InputError(
            f"Column {name!r} has {len(values)} different values, not {sites}. Leave out --sites."
        )
    code_of = {label_key(value): code for code, value in enumerate(values)}
    site_of = texts.codes_by_row([code_of[label_key(text)] for text in texts.cells])
    fault = "this person has an earlier row at another site. Leave out --id to let a person be at several."
    table.refuse(column, pl.Series(site_of != site_of[first_rows]), fault)
    names: dict[str, None] = {}
    for value in values:
        plain = unicodedata.normalize("NFKD", value.casefold()).encode("ascii", "ignore").decode()
        slug = re.sub(r"[^a-z0-9_]+", "-", plain)[:40].strip("-_") or "site"
        candidates = (f"{slug}-{n}" if n > 1 else slug for n in range(1, len(values) + 1))
        names[next(candidate for candidate in candidates if candidate not in names)] = None
    return list(names), site_of


def _check_count(count: int, sites: int) -> None:
    if not 1 <= sites <= count:
        raise InputError(f"{count:,} rows or people cannot fill {sites:,} sites. Ask for 1 to {count:,}.")


def _cut(order: Codes, sites: int) -> Codes:
    _check_count(len(order), sites)
    site_of = np.empty(len(order), np.int64)
    site_of[order] = np.arange(len(order)) * sites // len(order)
    return site_of


def _whole_shares(weights: NDArray[np.float64], total: int) -> Codes:
    """Whole numbers in proportion to `weights` that add up to `total`, by largest remainder."""
    exact = weights / (weights.sum() or 1) * total
    counts: NDArray[np.int64] = np.floor(exact).astype(np.int64)
    counts[np.argsort(counts - exact, kind="stable")[: total - counts.sum()]] += 1
    return counts
