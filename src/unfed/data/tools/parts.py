"""Saving some of a dataset's rows in the form that they came in."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from unfed.data.dataset import Dataset
from unfed.data.images.arrays import ImageArrays, parts_of, read_npz
from unfed.data.images.files import ImageFiles, lists_images
from unfed.data.parsing.cells import as_text, is_readable
from unfed.data.parsing.names import named_like_id
from unfed.data.readers.ids import ids_of
from unfed.data.tools.partition import Codes
from unfed.errors import InputError


def save_parts(
    dataset: Dataset, file: Path, rows: Mapping[str, Codes], out: Path
) -> tuple[dict[str, Path], Path | None]:
    """Each site's path, and that of the test set which an npz may hold."""
    examples = dataset.examples
    is_npz = isinstance(examples, ImageArrays)
    paths = {site: out / (site + (".csv" if dataset.table else ".npz" if is_npz else "")) for site in rows}
    test = out / "test.npz" if is_npz and "test" in parts_of(file) else None
    written = [*paths.values(), *([test] if test else [])]
    for path in written:
        if path.exists() or path.is_symlink():
            raise InputError(f"{path} exists already, and split never overwrites. Choose another --out.")
    out.mkdir(parents=True, exist_ok=True)
    # A split that fails half way must not leave parts that look whole.
    with TemporaryDirectory(prefix=".split-", dir=out) as drafts:
        for site, path in paths.items():
            draft = Path(drafts, path.name)
            if dataset.table:
                _save_table(dataset, rows[site], draft, out)
            elif isinstance(examples, ImageArrays):
                _save_arrays(examples, rows[site], draft, "train")
            elif isinstance(examples, ImageFiles):
                for relative in (examples.paths[row] for row in rows[site]):
                    (draft / relative).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(examples.root / relative, draft / relative)
        if test:
            _save_arrays(read_npz(file, "test"), slice(None), Path(drafts, test.name), "test")
        for path in written:
            Path(drafts, path.name).rename(path)
    return paths, test


def _save_arrays(arrays: ImageArrays, rows: Codes | slice, path: Path, part: str) -> None:
    assert arrays.labels is not None
    contents = {f"{part}_images": arrays.images[rows], f"{part}_labels": arrays.labels[rows, None]}
    np.savez(path, allow_pickle=False, **contents)


def _save_table(dataset: Dataset, rows: Codes, path: Path, final_folder: Path) -> None:
    """`final_folder` is where the part will end up, which the paths in a list of images count from."""
    table = dataset.table
    assert table is not None
    columns = [column.gather(rows) for column in table.columns]
    for at, name in enumerate(table.names):
        # CSV has no number formats, and an id must stay what the workbook showed.
        if table.sheet and (named_like_id(name) or (dataset.ids is not None and name == dataset.ids.name)):
            columns[at] = ids_of(table, name, "predict").gather(rows)
        elif lists_images(table, table.columns[at].alias(name), dataset.root):
            columns[at] = _moved(columns[at], dataset.root.resolve(), final_folder.resolve())
    # For a column that CSV cannot hold, as_text raises an error that names it.
    cells = {str(at): c if is_readable(c) else as_text(c) for at, c in enumerate(columns)}
    # Semicolons stay, as they tell a reader that 1.234 need not be a decimal.
    separator = ";" if table.separator == ";" else ","
    with path.open("wb") as stream:
        pl.DataFrame([table.names], orient="row").write_csv(stream, include_header=False, separator=separator)
        pl.DataFrame(cells).write_csv(stream, include_header=False, separator=separator)


def _moved(paths: pl.Series, root: Path, folder: Path) -> pl.Series:
    """Each relative path to a file, as counted from `folder` instead of `root`. Other cells stay as they are."""

    def moved(cell: str | None) -> str | None:
        path = Path((cell or "").strip().replace("\\", "/"))
        if path.is_absolute() or not (root / path).is_file():
            return cell
        return Path(os.path.relpath(root / path, folder)).as_posix()

    return pl.Series([*map(moved, paths)], dtype=pl.String)
