"""Images held in files: folders by class, or a table that lists them."""

import os
import re
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from unfed.data.images.dicom_files import DICOM_SUFFIXES, dicom_images, has_dicom_content
from unfed.data.parsing.cells import as_text
from unfed.data.readers.table import Table
from unfed.errors import InputError

SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".tif", ".tiff", ".bmp", ".gif", ".webp")
_SPLIT_FOLDERS = {"train", "training", "val", "valid", "validation", "test", "testing"}
_OTHER_IMAGES = (".heic", ".nii", ".svs", ".avif", ".jp2")
_RARER_IMAGES = (".nii.gz", ".nrrd", ".mha", ".mhd", ".ndpi", ".heif", ".pgm", ".ppm", ".npy")
_IMAGE_FOLDER = re.compile(r"im(age|g)s?", re.IGNORECASE)
_MASK = r"(masks?|seg(mentation)?s?|annotations?|ground[ _-]?truths?|gt)"
_MASK_NAME = re.compile(rf"(.*[ _-])?{_MASK}([ _-](path|file|name)s?)?", re.IGNORECASE)
_MASK_FILE = re.compile(rf"(.+)[ _-]{_MASK}([ _-]?\d+)?", re.IGNORECASE)


@dataclass(frozen=True)
class ImageFiles:
    file: str
    root: Path
    paths: tuple[str, ...]
    place: Callable[[int], str]
    """How an error refers to the image at a position."""
    other_columns: tuple[str, ...] = ()
    """A list's columns beside the path, the label and the id."""
    folders: pl.Series | None = None
    """Each image's class folder."""
    notes: tuple[str, ...] = ()
    """What a folder holds that is not read. They give counts only, since names may be patients'."""

    def __len__(self) -> int:
        return len(self.paths)


def is_image(path: Path) -> bool:
    """Those that unfed cannot decode count too, so that they are refused as images and not as tables."""
    return path.suffix.lower() in SUFFIXES + DICOM_SUFFIXES + _OTHER_IMAGES or has_dicom_content(path)


def from_folder(path: Path, *, labelled: bool) -> ImageFiles:
    """The images under a folder in order of path, or the one image that `path` is."""
    root, files = (path, sorted(_walk(path))) if path.is_dir() else (path.parent, [path.name])
    name = path.resolve().name
    _refuse_other_images(files, _OTHER_IMAGES, f"{name} holds")
    images = [file for file in files if file.lower().endswith(SUFFIXES)]
    others = (file for file in files if not file.lower().endswith(SUFFIXES))
    images = sorted(images + dicom_images(root, others, name, labelled=labelled))
    if not images:
        raise InputError(f"{name} holds no images. unfed reads {', '.join(SUFFIXES)} and DICOM scans.")
    masks = _masks(images, labelled=labelled)
    paths = [file for file in images if file not in masks]
    folders = [relative.partition("/")[0] if "/" in relative else None for relative in paths]
    if labelled and None in folders:
        raise InputError(
            f"{name} has {folders.count(None):,} image(s) outside any class folder. "
            "Put each image in a folder named for its class."
        )
    if labelled and {str(folder).lower() for folder in folders} <= _SPLIT_FOLDERS:
        raise InputError(f"{name} holds folders such as {folders[0]}, not classes. Give one of those.")
    if labelled and masks and all(_IMAGE_FOLDER.fullmatch(str(folder)) for folder in set(folders)):
        raise InputError(f"{name} holds images and their masks, not classes. Give one folder a class.")
    subfolders = (file.partition("/")[2].rpartition("/")[0] for file in paths if labelled)
    nested = sum(1 for folder in subfolders if folder and not _IMAGE_FOLDER.fullmatch(folder))
    other_files = len(files) - len(images)
    counts = {
        f"mask(s) in {name}/ are left out": len(masks),
        f"file(s) in {name}/ are left out, being in no image format that unfed reads": other_files,
        f"image(s) in subfolders of {name}/ count under the class folder above them": nested,
    }
    notes = tuple(f"{count:,} {what}." for what, count in counts.items() if count)

    def place(position: int) -> str:
        if not labelled:
            return str(root / paths[position])
        # A site's errors reach the coordinator, and file names often carry a patient's name or number.
        number = position - bisect_left(paths, f"{folders[position]}/") + 1
        return f"{name}/{folders[position]}: image {number} in order of name"

    return ImageFiles(name, root, tuple(paths), place, (), pl.Series("folder", folders, pl.String), notes)


def _walk(root: Path) -> Iterator[str]:
    def stop(error: OSError) -> None:
        raise InputError(f"A folder in {root.name} cannot be read: {error.strerror}.") from error

    for folder, folders, files in os.walk(root, onerror=stop, followlinks=True):
        here = Path(folder)
        above = {parent.resolve() for parent in (here, *here.parents)} if folders else set()
        folders[:] = [
            name for name in folders if not _is_stray(name) and (here / name).resolve() not in above
        ]
        prefix = "" if here == root else f"{here.relative_to(root).as_posix()}/"
        yield from (prefix + name for name in files if not _is_stray(name))


def _is_stray(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini")


def _masks(paths: list[str], *, labelled: bool) -> set[str]:
    """Such as `masks/a.png` or `lungs/a.png` beside `images/a.png`, and `a_mask.png` beside `a.png`."""
    stems: dict[str, dict[str, str]] = {}
    for path in paths:
        folder, _, name = path.rpartition("/")
        has_suffix = name.lower().endswith(SUFFIXES + DICOM_SUFFIXES)
        stems.setdefault(folder, {})[path] = name.rpartition(".")[0] if has_suffix else name
    originals = {
        folder.rpartition("/")[0]: set(files.values())
        for folder, files in stems.items()
        if _IMAGE_FOLDER.fullmatch(folder.rpartition("/")[2])
    }
    masks: set[str] = set()
    for folder, files in stems.items():
        parts, own = folder.split("/"), set(files.values())
        beside = None if _IMAGE_FOLDER.fullmatch(parts[-1]) else originals.get(folder.rpartition("/")[0])
        # A class may itself be called "mask", so the name alone counts only below a class.
        named = parts[-1:] if beside else parts[1:] if labelled else []
        if any(map(_MASK_NAME.fullmatch, named)) or (beside and own <= beside):
            masks.update(files)
        else:
            masks.update(p for p, stem in files.items() if (m := _MASK_FILE.fullmatch(stem)) and m[1] in own)
    return masks


def _refuse_other_images(names: Iterable[str], suffixes: tuple[str, ...], subject: str) -> None:
    for name in map(str.lower, names):
        if name.endswith(suffixes):
            kind = next(filter(name.endswith, suffixes))
            raise InputError(f"{subject} {kind} images, which unfed cannot read. Save them as PNG or TIFF.")


def _first_paths(column: pl.Series, suffixes: tuple[str, ...]) -> list[str]:
    """The column's first cells, if most of them end in one of the suffixes."""
    cells = column.drop_nulls().head(50).to_list() if column.dtype == pl.String else []
    sample = [cell.strip().replace("\\", "/") for cell in cells if cell.strip()]
    return sample if 2 * sum(cell.lower().endswith(suffixes) for cell in sample) > len(sample) else []


def _first_images(column: pl.Series, root: Path) -> list[str]:
    """The column's first cells, if most name images. Only its content tells a DICOM file with no extension."""
    suffixes = SUFFIXES + DICOM_SUFFIXES
    few = _first_paths(column, ("",))[:9]
    images = sum(cell.lower().endswith(suffixes) or has_dicom_content(root / cell) for cell in few)
    on_disk = 2 * images > len(few) and not all(cell.lower().endswith(suffixes) for cell in few)
    return _first_paths(column, suffixes) or (few if on_disk else [])


def path_column(table: Table, root: Path, used: Collection[str] = ()) -> pl.Series | None:
    """The first column that holds paths of images, with those of masks coming last."""
    columns = [column.alias(name) for name, column in zip(table.names, table.columns, strict=True)]
    listed = [column for column in columns if column.name not in used and _first_images(column, root)]
    return min(listed, key=lambda column: bool(_MASK_NAME.fullmatch(column.name)), default=None)


def lists_images(table: Table, column: pl.Series, root: Path) -> bool:
    """Whether the column holds paths of images. Those of a kind that unfed cannot read are refused."""
    _refuse_listed_others(table, column)
    return bool(_first_images(column, root))


def _refuse_listed_others(table: Table, column: pl.Series) -> None:
    others = _OTHER_IMAGES + _RARER_IMAGES
    _refuse_other_images(_first_paths(column, others), others, f"{table.file}: {column.name!r} lists")


def from_list(table: Table, root: Path, used: Collection[str], *, expected: bool) -> ImageFiles | None:
    """The images that a table lists in a column that is not `used`, or None if it is a table in its own right."""
    if (column := path_column(table, root, used)) is None:
        for name, cells in zip(table.names, table.columns, strict=True):
            if name not in used:
                _refuse_listed_others(table, cells.alias(name))
        return None
    # A wide table that merely names a photo is still a table.
    is_wide = not expected and len(table.names) > 3
    if is_wide and not any((root / path).exists() for path in _first_images(column, root)):
        return None
    paths = as_text(column).str.replace_all("\\", "/", literal=True)
    remedy = "Give the image's path. Only one of several inputs, each named with --input, may be missing."
    table.refuse(column, paths.is_null(), f"the cell is empty. {remedy}")
    _refuse_other_images(paths, _OTHER_IMAGES, f"{table.file}: {column.name!r} lists")
    beside = tuple(name for name in table.names if name not in (column.name, *used))
    file = table.file
    return ImageFiles(file, root, tuple(paths), lambda at: f"{table.place(column, at)}: the image", beside)
