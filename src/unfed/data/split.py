"""Splitting one dataset into sites, to rehearse a federation."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from unfed.config.schema import Schema
from unfed.data import limits
from unfed.data.dataset import Dataset, open_dataset
from unfed.data.parsing.cells import code_labels
from unfed.data.parsing.names import LABEL_NAMES
from unfed.data.readers.sources import file_errors
from unfed.data.tools import partition
from unfed.data.tools.partition import Codes
from unfed.data.tools.parts import save_parts
from unfed.errors import InputError, unknown

WAYS = ("iid", "dirichlet", "label-quantile", "column")
DEFAULT_ALPHA = 0.5
DEFAULT_NOISE = 2.0


@dataclass(frozen=True)
class SitePart:
    path: Path
    rows: int
    label_counts: dict[str, int]
    """Empty for a table whose label is not known."""


@dataclass(frozen=True)
class SplitResult:
    sites: dict[str, SitePart]
    test: Path | None


@file_errors()
def split(
    file: Path,
    out: Path,
    sites: int | None,
    *,
    label: str | None = None,
    id: str | None = None,
    by: str = "iid",
    alpha: float | None = None,
    column: str | None = None,
    noise: float | None = None,
    rates: Sequence[float] | None = None,
    seed: int = 0,
) -> SplitResult:
    """Write one file or folder a site. Rows keep their order, and a person's stay together.

    Args:
        file: A table, an npz, or a folder of images by class.
        out: The folder to write into. No file in it is overwritten.
        sites: How many sites. May be None with `rates` or `column`, which imply it.
        label: The label's column. Without it, a column named like `label` or `target` is taken.
        id: The column that names a person. With it, people are assigned to sites instead of rows.
        by: `iid` for equal random sites, `dirichlet` or `label-quantile` for label skew, or `column`.
        alpha: For `dirichlet`, the concentration (default 0.5). The smaller, the more skewed.
        column: For `column`, the column that gives one site for each of its values.
        noise: For `label-quantile`, the standard deviation added to labels before sorting (default 2).
        rates: With two classes, each site's share of the second. They must average about the file's.
        seed: The same seed gives the same split.

    Returns:
        Each site's path, rows and label counts, and the path of an npz's test set.
    """
    sites = len(rates) if sites is None and rates is not None else sites
    _check_options(sites, by, column, rates, seed)
    for name, value, way in (("alpha", alpha, "dirichlet"), ("noise", noise, "label-quantile")):
        if value is not None and by != way:
            raise InputError(f"--{name} goes with --by {way}.")
    file, draft = Path(file), Schema(kind="table", classes=(), label=label, id=id)
    by_label = rates is not None or by in ("dirichlet", "label-quantile")
    dataset = open_dataset(file, draft, "site", need_labels=by_label or label is not None, follow_paths=False)
    if dataset.table is None and (id or column):
        raise InputError(f"{file.name} has no columns for --id or --column. List its images in a CSV.")
    labels, classes = _labels(dataset, draft)
    first_rows, people = _people(dataset.ids, len(labels))
    if dataset.table and column is not None:
        names, site_of = partition.by_column(dataset.table, column, sites, first_rows[people])
    else:
        assert sites is not None
        rng, own = np.random.default_rng(seed), labels[first_rows]  # a person has their first row's label
        if rates is not None:
            if len(classes) != 2:
                raise InputError(f"--rates needs two classes, and {file.name} has {len(classes)}.")
            site_of = partition.with_rates(own == 1, rates, rng)
        elif by == "dirichlet":
            site_of = partition.dirichlet(own, sites, DEFAULT_ALPHA if alpha is None else alpha, rng)
        elif by == "label-quantile":
            site_of = partition.label_quantile(own, sites, DEFAULT_NOISE if noise is None else noise, rng)
        else:
            site_of = partition.iid(len(own), sites, rng)
        names, site_of = [f"site-{n:0{len(str(sites))}}" for n in range(1, sites + 1)], site_of[people]
    groups = np.split(np.argsort(site_of, kind="stable"), np.cumsum(np.bincount(site_of))[:-1])
    rows = dict(zip(names, groups, strict=True))
    paths, test = save_parts(dataset, file, rows, Path(out))
    parts = {}
    for name, path in paths.items():
        counts = np.bincount(labels[rows[name]] + 1, minlength=len(classes) + 1)[1:]
        parts[name] = SitePart(path, len(rows[name]), dict(zip(classes, counts.tolist(), strict=True)))
    return SplitResult(parts, test)


def _check_options(
    sites: int | None, by: str, column: str | None, rates: Sequence[float] | None, seed: int
) -> None:
    if by not in WAYS:
        raise unknown("way to split", by, WAYS)
    if (by == "column") != (column is not None):
        raise InputError("--by column and --column COL go together. Give both or neither.")
    if rates is not None and by in ("dirichlet", "column"):
        raise InputError(f"--rates sets each site's labels itself, so it cannot go with --by {by}.")
    if rates is not None and len(rates) != sites:
        raise InputError(f"There are {len(rates)} rates for {sites} sites. Give one rate a site.")
    if sites is None and by != "column":
        raise InputError("How many sites? Give --sites N.")
    if sites is not None and not 1 <= sites <= limits.SITES:
        raise InputError(f"--sites must lie between 1 and {limits.SITES:,}.")
    if seed < 0:
        raise InputError("--seed must be 0 or more.")


def _labels(dataset: Dataset, draft: Schema) -> tuple[Codes, tuple[str, ...]]:
    if dataset.labels is not None:
        return code_labels(dataset.labels, draft, dataset.examples.file)
    assert dataset.table is not None
    named = [dataset.table.column(name) for name in LABEL_NAMES if dataset.table.has(name)]
    if len(named) == 1 and named[0].n_unique() <= limits.CLASSES:
        return code_labels(named[0], draft, dataset.table.file)
    return np.full(len(dataset.table), -1), ()


def _people(ids: pl.Series | None, count: int) -> tuple[Codes, Codes]:
    """Each person's first row, and each row's person. A row without an id is a person of its own."""
    if ids is None:
        return np.arange(count), np.arange(count)
    row = pl.col("row")
    first_row = pl.when(pl.col("id").is_null()).then(row).otherwise(row.min().over("id"))
    first = ids.to_frame("id").with_row_index("row").select(first_row).to_series().to_numpy()
    return np.unique(first, return_inverse=True)
