"""Images held in files: folders by class, or a table that lists them."""

import os
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from unfed.data.cells import as_text
from unfed.data.table import Table
from unfed.errors import InputError

SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".tif", ".tiff", ".bmp", ".gif", ".webp")
_SPLIT_FOLDERS = {"train", "training", "val", "valid", "validation", "test", "testing"}
_OTHER_IMAGES = (".dcm", ".heic", ".nii", ".svs", ".avif", ".jp2")


@dataclass(frozen=True)
class ImageFiles:
    file: str
    root: Path
    paths: tuple[str, ...]
    place: Callable[[int], str]
    """How an error refers to the image at a position."""
    folders: pl.Series | None = None
    """Each image's class folder."""


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def from_folder(path: Path, *, labelled: bool) -> ImageFiles:
    """Every image under a folder in order of path, or the one image that `path` is."""
    root, paths = (path, _walk(path)) if path.is_dir() else (path.parent, [path.name])
    name = path.resolve().name
    if not paths:
        raise InputError(f"{name} holds no images. unfed reads {', '.join(SUFFIXES)}.")
    folders = [relative.partition("/")[0] if "/" in relative else None for relative in paths]
    if labelled and None in folders:
        raise InputError(
            f"{name} has {folders.count(None):,} image(s) outside any class folder. "
            "Put each image in a folder named for its class."
        )
    if labelled and {str(folder).lower() for folder in folders} <= _SPLIT_FOLDERS:
        raise InputError(
            f"{name} holds folders such as {folders[0]}, not classes. Give one of those folders."
        )

    def place(position: int) -> str:
        if not labelled:
            return str(root / paths[position])
        # A site's errors reach the coordinator, and file names often carry a patient's name or number.
        number = position - bisect_left(paths, f"{folders[position]}/") + 1
        return f"{name}/{folders[position]}: image {number} in order of name"

    return ImageFiles(name, root, tuple(paths), place, pl.Series("folder", folders, pl.String))


def _walk(root: Path) -> list[str]:
    def stop(error: OSError) -> None:
        raise InputError(f"A folder in {root.name} cannot be read: {error.strerror}.") from error

    paths: list[str] = []
    for folder, folders, files in os.walk(root, onerror=stop, followlinks=True):
        here = Path(folder)
        above = {parent.resolve() for parent in (here, *here.parents)} if folders else set()
        folders[:] = [
            name for name in folders if not _is_stray(name) and (here / name).resolve() not in above
        ]
        prefix = "" if here == root else f"{here.relative_to(root).as_posix()}/"
        for name in files:
            if name.lower().endswith(_OTHER_IMAGES) and not _is_stray(name):
                raise InputError(
                    f"{root.name} holds {Path(name).suffix} images. Convert them to PNG or TIFF."
                )
        paths += [prefix + name for name in files if name.lower().endswith(SUFFIXES) and not _is_stray(name)]
    return sorted(paths)


def _is_stray(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def path_column(table: Table) -> pl.Series | None:
    """The first column that holds paths of images."""
    for name, column in zip(table.names, table.columns, strict=True):
        cells = column.head(50).to_list() if column.dtype == pl.String else []
        sample = [cell.strip() for cell in cells if cell and cell.strip()]
        if 2 * sum(cell.lower().endswith(SUFFIXES) for cell in sample) > len(sample):
            return column.alias(name)
    return None


def from_list(table: Table, column: pl.Series, root: Path) -> ImageFiles:
    paths = as_text(column).str.replace_all("\\", "/", literal=True)
    if paths.has_nulls():
        raise InputError(
            f"{table.place(column, paths.is_null().arg_true()[0])} is empty. Give the image's path."
        )
    return ImageFiles(table.file, root, tuple(paths), lambda at: f"{table.place(column, at)}: the image")
