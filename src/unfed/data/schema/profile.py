"""What a site tells the others about its data: counts, and nothing about a single row."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from unfed.config.schema import Conventions

COMMON = 5
"""A category or label is named only if this many of a site's rows, or people where there are ids, share it."""

LONGEST_VALUE = 60
"""In characters. A longer value is more likely a note than a category."""

INHERITED = {"labels", "missing", "exclude", "train_without_id", "label_columns", "label_separator", "inputs"}
"""The settings that a profile was read with, and that the schema takes over."""


class ColumnProfile(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    numbers: int = 0
    dates: int = 0
    words: int = 0
    """Cells that are not missing, and neither a number nor a date."""
    first_word_row: int | None = None
    """Among numbers or dates, where the first cell is that is neither."""
    varied: bool = False
    """Whether it has more different numbers than a set of codes would."""
    codes: int = 0
    """Those of `words` that are written like V57."""
    varied_codes: bool = False
    """Whether there are three or more different ones, which a stray error code would not give."""
    sheet_errors: bool = False
    """Whether it has cells such as #REF!. They are not among `filled`, and stop its being read."""
    numbers_are_names: bool = False
    """Whether its numbers stand for categories, as its name or their leading zeros show."""
    zeros_count: bool = False
    """Whether it has zeros that are not mere padding, as in 0414 beside 414, or the code 250.10 beside 250.1."""
    na: int = 0
    """Cells that read NA, if those are common. They are not among `filled`."""
    categories: dict[str, int] = {}
    looks_like: Literal["id", "text", "nested", "image"] | None = None
    """Why it is no number or category: it tells rows apart, holds names or free text, is not flat, or lists images."""

    octaves: tuple[int, ...] = ()
    """Under differential privacy, a noisy histogram of its numbers."""

    @property
    def filled(self) -> int:
        return self.numbers + self.dates + self.words


class RareLabel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    rows: int
    people: int
    place: str
    """The file and row of its first cell."""


class Profile(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: Literal["table", "images"]
    rows: int
    label_counts: dict[str, int]
    """After the mapping in `labels`. Rows without a label are not counted."""
    rare_labels: dict[str, RareLabel] = {}
    """The labels that too few people have to be quoted, by `label_digest`. They are not in `label_counts`."""
    label: str | None = None
    label_separator: Literal["|", ";", ","] | None = None
    label_columns: tuple[str, ...] = ()
    id: str | None = None
    rows_without_id: int = 0
    noise: float = 0.0
    """The standard deviation of the noise in each count, if there is any. They are then counts of people."""
    columns: tuple[ColumnProfile, ...] = ()
    passed_over: tuple[str, ...] = ()
    """Notes on the file's rows and columns that are not data."""
    excluded: tuple[str, ...] = ()
    """The columns that the site has of those in `exclude`."""

    height: int = 0
    width: int = 0
    """The commonest size, with `height`."""
    channels: int = 0
    mixed_sizes: bool = False
    image_notes: tuple[str, ...] = ()
    """How many files of its folder are not read, and why."""

    conventions: Conventions = Conventions()
    """What the site's own files have settled. The schema records it for that site."""

    # The settings that the data was read with, which the schema inherits.
    labels: dict[str, str] = {}
    missing: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    train_without_id: bool = False
