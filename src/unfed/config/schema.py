"""What the sites have agreed that their data means: the `[data]` table of `unfed.toml`."""

from math import prod
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict

ERASED_CATEGORY = "(erased)"
"""Takes the place of a category that only erased rows had. No cell matches it, so its input stays zero."""

COLUMNS, IMAGE = "columns", "image"
"""The names of a record's inputs: all of a table's columns together, and an image."""

ALL_ROWS = "(all rows)"
"""With several labels a row, no class parts the rows, and they are counted and summed as this one group."""


class Conventions(BaseModel):
    """How files write their values, where that alters what is read."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    decimal: Literal[".", ","] | None = None
    """The decimal mark."""
    date_order: Literal["dmy", "mdy"] | None = None
    """Whether 01/02/2024 starts with the day or the month."""
    pixel_range: tuple[float, float] | None = None
    """The values that stand for black and for white in images of more than 8 bits."""


class Schema(Conventions):
    """Columns or image shape, and classes. It holds nothing that was fitted to rows."""

    kind: Literal["table", "images"]
    classes: tuple[str, ...]
    label: str | None = None
    label_separator: Literal["|", ";", ","] | None = None
    """If set, a cell of `label` lists any number of labels, with this between them."""
    label_columns: tuple[str, ...] = ()
    """In place of `label`: a yes-or-no column for each of several labels."""
    blank_labels: Literal["no", "unknown"] | None = None
    """What an empty cell says of several labels. Unset, it is unknown in a label column, and no in a list."""
    positive: str | None = None
    """With two classes, the one that figures and the threshold speak of."""
    id: str | None = None
    ids: Literal["shared", "local"] | None = None
    """Whether an id means the same person at every site, or each site numbers its own people."""
    exact_ids: bool = False
    """Whether ids that differ only in letter case, leading zeros or punctuation are different people."""
    train_without_id: bool = False
    """Whether rows with no id train, although no list of people can erase them."""
    labels: dict[str, str] = {}
    """Labels as some file spells them, each with the class that it stands for."""

    numbers: tuple[str, ...] = ()
    gaps: tuple[str, ...] = ()
    """Number columns that also get an input saying whether the value was missing."""
    dates: tuple[str, ...] = ()
    """Number columns that hold dates, which count as days since 1970."""
    categories: dict[str, tuple[str, ...]] = {}
    exact_codes: tuple[str, ...] = ()
    """Category columns in which zeros count, so that 0414 is not 414, and 250.10 is not 250.1."""
    yes_no: tuple[str, ...] | None = None
    """Columns in which yes, true and 1 are one value, and no, false and 0 the other. Unset, the categories tell."""
    often_missing: tuple[str, ...] | None = None
    """Inputs that 5% of some site's rows lack, so that `predict` takes them blank. Unset, only `gaps` are known."""
    seldom_missing: tuple[str, ...] = ()
    """Inputs that fewer rows lack, but some. The rest were never missing."""
    exclude: tuple[str, ...] = ()
    """Columns that are never read."""
    unnamed_columns: int = 0
    """Where the sites' columns have no names, how many there are beside the label."""

    sites: dict[str, Conventions] = {}
    """Each site's own conventions. They take the place of the project's."""
    missing: tuple[str, ...] = ()
    """Words that stand for a missing value, beside the usual ones."""

    height: int = 0
    width: int = 0
    channels: int = 0
    dicom_window: tuple[float, float] | None = None
    """Black and white for every grey DICOM file, in its rescaled units. Unset, each has its own window."""

    def at(self, site: str) -> Self:
        """The schema as that site reads its files."""
        own = self.sites.get(site, Conventions())
        return self.model_copy(update={**own.model_dump(exclude_none=True), "sites": {}})

    @property
    def multi_label(self) -> bool:
        return bool(self.label_columns or self.label_separator)

    @property
    def label_sources(self) -> tuple[str, ...]:
        """The columns that hold labels, as far as they are settled."""
        return (self.label, *self.label_columns) if self.label else self.label_columns

    @property
    def inputs(self) -> dict[str, tuple[int, ...]]:
        """A record's named inputs, each with its shape as a model sees it."""
        if self.kind == "images":
            return {IMAGE: (self.channels, self.height, self.width)}
        return {COLUMNS: (len(self.numbers) + len(self.gaps) + sum(map(len, self.categories.values())),)}

    @property
    def input_shape(self) -> tuple[int, ...]:
        """Of a record's inputs once they are joined: a single one keeps its shape, and several are laid end to end."""
        shapes = [*self.inputs.values()]
        return shapes[0] if len(shapes) == 1 else (sum(map(prod, shapes)),)

    @property
    def scaled_inputs(self) -> int:
        """How many of a table's inputs, counted from the first, are standardised."""
        return len(self.numbers)
