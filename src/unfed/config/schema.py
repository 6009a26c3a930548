"""What the sites have agreed that their data means: the `[data]` table of `unfed.toml`."""

from datetime import date
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer

ERASED_CATEGORY = "(erased)"
"""Takes the place of a category that only erased rows had. No cell matches it, so its input stays zero."""

COLUMNS, IMAGE = "columns", "image"
"""The names of a record's inputs: all of a table's columns together, and an image."""

ALL_ROWS = "(all rows)"
"""With several labels a row, no class parts the rows, and they are counted and summed as this one group."""
type Medium = Literal["image", "text"]

FILTER_FEATURES, WORD_FEATURES = 1088, 1024
"""How many features the built-in filters give an image, and hashed words a text."""

ENCODER_FILE = r"([\w-][\w.-]*\.(json|txt|model)|model[\w-]*\.safetensors|1_Pooling/config\.json)"
"""The files of a pretrained model that are read. None of them can hold code."""

Day = Annotated[date, PlainSerializer(date.isoformat)]
"""It is always written as text, since JSON has no dates."""


class Conventions(BaseModel):
    """How files write their values, where that alters what is read."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    decimal: Literal[".", ","] | None = None
    """The decimal mark."""
    date_order: Literal["dmy", "mdy"] | None = None
    """Whether 01/02/2024 starts with the day or the month."""
    pixel_range: tuple[float, float] | None = None
    """The values that stand for black and for white in images of more than 8 bits."""


class Pin(BaseModel):
    """Exactly which pretrained encoder is meant, and how it is run. `[model]` says where to get it."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    commit: Annotated[str, Field(pattern="^[0-9a-f]{40}$")] | None = None
    """On the Hugging Face Hub, unless it was pinned from a folder."""
    size: Annotated[int, Field(ge=8, le=2048)]
    """The side of an image in pixels, or the tokens of a text that are read at a time."""
    pooling: Literal["first", "mean", "first+mean"]
    """Which of the last layer's outputs are the features: the first token's, the mean, or both."""
    width: Annotated[int, Field(ge=1, le=8192)]
    files: dict[Annotated[str, Field(pattern=f"^{ENCODER_FILE}$")], str]
    """Each file's SHA-256."""


class Schema(Conventions):
    """Columns or image shape, and classes. It holds nothing that was fitted to rows."""

    kind: Literal["table", "images"]
    """Whether a model takes a row of numbers or pixels. Encoded images and texts are numbers."""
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

    inputs: tuple[str, ...] = ()
    """The columns that the user named as inputs. Without any, every usable column is one."""
    images: tuple[str, ...] = ()
    """Columns of paths to images, each of which is encoded."""
    texts: tuple[str, ...] = ()
    """Columns of free text, each of which is encoded."""
    encoders: dict[Medium, Pin] = {}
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
    """Columns that are no inputs. Only `evaluate --by` and the choice of the holdout read them."""
    holdout_column: str | None = None
    """The column in which a site marks its own holdout rows; with `holdout_after`, a column of dates."""
    holdout_after: Day | None = None
    """The holdout is every row of a later day."""
    histograms: dict[str, tuple[tuple[float, float], ...]] = {}
    """Under differential privacy, for each number column: noisy shares of the octaves that start at those edges."""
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
    def encoded(self) -> dict[str, Medium]:
        """The inputs that reach a model as fixed features, in the order in which they follow the columns."""
        media: dict[str, Medium] = dict.fromkeys(self.images, "image")
        return media | dict.fromkeys(self.texts, "text")

    @property
    def image_alone(self) -> bool:
        """Whether a record is one image and nothing else, so that a folder or an array can hold it."""
        others = self.texts or self.numbers or self.categories
        return self.kind == "images" or (len(self.images) == 1 and not others)

    @property
    def column_inputs(self) -> int:
        """How many inputs the numbers, their gap flags and the categories make."""
        return len(self.numbers) + len(self.gaps) + sum(map(len, self.categories.values()))

    def parts(self, medium: Medium) -> dict[str, int]:
        """What an image's or a text's features are made of, each part with its width."""
        pretrained = {"encoder": self.encoders[medium].width} if medium in self.encoders else {}
        if medium == "image":
            return {"filters": FILTER_FEATURES} | pretrained
        return pretrained or {"words": WORD_FEATURES}

    def features_in_words(self, medium: Medium) -> str:
        phrases = {"filters": "the built-in filters", "words": "hashed words"}
        if pin := self.encoders.get(medium):
            size = f"{pin.size} pixels" if medium == "image" else f"{pin.size} tokens a window"
            phrases["encoder"] = (
                f"the {medium} encoder at {size}{f' (commit {pin.commit[:8]})' if pin.commit else ''}"
            )
        parts = self.parts(medium)
        return f"{sum(parts.values()):,} features, from {' and '.join(phrases[part] for part in parts)}"

    @property
    def spans(self) -> dict[str, slice]:
        """Where each encoded input's features lie in a row. After each comes a flag: 1 if it is missing."""
        spans, start = {}, self.column_inputs
        for name, medium in self.encoded.items():
            spans[name] = slice(start, end := start + sum(self.parts(medium).values()))
            start = end + 1
        return spans

    def part_spans(self, name: str) -> dict[str, slice]:
        """The same for the parts of one encoded input."""
        spans, start = {}, self.spans[name].start
        for part, width in self.parts(self.encoded[name]).items():
            spans[part] = slice(start, start := start + width)
        return spans

    @property
    def input_shape(self) -> tuple[int, ...]:
        """Of one record as a model sees it."""
        if self.kind == "images":
            return self.channels, self.height, self.width
        return (max((span.stop + 1 for span in self.spans.values()), default=self.column_inputs),)

    @property
    def scaled_inputs(self) -> int:
        """How many of a table's inputs, counted from the first, are standardised."""
        return len(self.numbers)
