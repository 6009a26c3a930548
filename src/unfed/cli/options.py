"""The arguments that several commands share."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from unfed.errors import InputError

Folder = Annotated[Path, Argument(metavar="DIR", help="The project's folder.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Don't ask first.")]
DryRun = Annotated[bool, Option("--dry-run", help="Show what would be done, and stop.")]
Set = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting, for this command only.")
]
SetToWrite = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting to write.")]
NewSites = Annotated[list[str], Option("--site", metavar="NAME=PATH", help="A site and its data. Repeat it.")]
AcceptChanged = Annotated[
    bool, Option("--accept-changed", help="Use data that has changed since it was trained on.")
]
AcceptMissing = Annotated[
    bool, Option("--accept-missing", help="Go on without sites whose data can't be read.")
]
AcceptBlanks = Annotated[
    bool, Option("--accept-missing", help="Go on though columns are blank that hardly were in training.")
]
Label = Annotated[str | None, Option(metavar="COL", help="The column to predict.")]
Labels = Annotated[
    list[str] | None,
    Option("--label", metavar="COL", help="The column to predict. For several yes-or-no labels, repeat it."),
]
Id = Annotated[str | None, Option(metavar="COL", help="The column that says whose row it is.")]
Positive = Annotated[
    str | None, Option(metavar="CLASS", help="Of two classes, the one to detect. By default the rarer.")
]
TestSet = Annotated[
    Path | None, Option(metavar="PATH", help="A public test set on this machine. It never trains.")
]
Ids = Annotated[Path | None, Option(metavar="FILE", help="People to erase: one id a line.")]
Inputs = Annotated[Path, Argument(help="Rows or images to classify.")]
Predictions = Annotated[Path, Option(metavar="FILE.csv", help="Where to write one prediction for each.")]
InputColumns = Annotated[
    list[str] | None,
    Option(
        "--input", metavar="COL", help="A column to use: images, texts, numbers or categories. Repeat it."
    ),
]
Exclude = Annotated[list[str] | None, Option(metavar="COL", help="A column to leave out. Repeat it.")]

# The other keys of [data] hold lists of names, in which 007 must stay text.
_TEXTS = {
    f"data.{key}"
    for key in ("label", "id", "ids", "positive", "decimal", "date_order", "label_separator", "blank_labels")
} | {"data.holdout_column", "data.holdout_after"}
_NOT_NAMES = {
    f"data.{key}"
    for key in ("height", "width", "channels", "pixel_range", "dicom_window", "exact_ids", "train_without_id")
}


def pairs(texts: Sequence[str] | None, flag: str, form: str) -> dict[str, str]:
    values: dict[str, str] = {}
    for text in texts or ():
        name, equals, value = (part.strip() for part in text.partition("="))
        if not (name and equals and value):
            raise InputError(f"{flag} takes {form}, not {text!r}.")
        if name in values:
            raise InputError(f"{flag} gives {name!r} twice.")
        values[name] = value
    return values


def listed(text: str | None) -> list[str]:
    return [part.strip() for part in (text or "").split(",") if part.strip()]


def settings(texts: Sequence[str] | None) -> dict[str, Any]:
    return {key: _value(key, text) for key, text in pairs(texts, "--set", "KEY=VALUE").items()}


def _value(key: str, text: str) -> Any:
    """A TOML value; but text needs no quotes, and a list no brackets."""
    if key.startswith("data.sites.") and key.count(".") >= 3:
        key = f"data.{key.rpartition('.')[2]}"
    if key in _TEXTS or key.startswith(("data.labels.", "sites.")):
        return text
    if key.startswith("data.") and key not in _NOT_NAMES:
        text = text if text.startswith(("[", "{")) else repr(listed(text))
    for attempt in (text, f"[{text}]"):
        try:
            return tomllib.loads(f"value = {attempt}")["value"]
        except tomllib.TOMLDecodeError:
            continue
    return text
