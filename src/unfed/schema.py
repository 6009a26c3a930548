"""What the sites have agreed that their data means: the `[data]` table of `unfed.toml`."""

from typing import Literal

from pydantic import BaseModel, ConfigDict


class Schema(BaseModel):
    """Columns or image shape, and classes. It holds nothing that was fitted to rows."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: Literal["table", "images"]
    classes: tuple[str, ...]
    label: str | None = None
    id: str | None = None
    labels: dict[str, str] = {}
    """Labels as some file spells them, each with the class that it stands for."""

    numbers: tuple[str, ...] = ()
    gaps: tuple[str, ...] = ()
    """Number columns that also get an input saying whether the value was missing."""
    dates: tuple[str, ...] = ()
    """Number columns that hold dates, which count as days since 1970."""
    categories: dict[str, tuple[str, ...]] = {}
    unnamed_columns: int = 0
    """Where the sites' columns have no names, how many there are beside the label."""

    decimal: Literal[".", ","] | None = None
    """The decimal mark, for files whose own numbers leave it open."""
    date_order: Literal["dmy", "mdy"] | None = None
    """Whether 01/02/2024 starts with the day or the month, for files whose own dates leave it open."""
    missing: tuple[str, ...] = ()
    """Words that stand for a missing value, beside the usual ones."""

    height: int = 0
    width: int = 0
    channels: int = 0

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one example as a model sees it."""
        if self.kind == "images":
            return (self.channels, self.height, self.width)
        return (len(self.numbers) + len(self.gaps) + sum(map(len, self.categories.values())),)

    @property
    def scaled_inputs(self) -> int:
        """How many of a table's inputs, counted from the first, are standardised."""
        return len(self.numbers)
