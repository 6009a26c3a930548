"""What goes into the readers, and what comes out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unfed.config.schema import COLUMNS, Schema
from unfed.data import packing

if TYPE_CHECKING:
    from unfed.data.contents import Contents


class PandasFrame(Protocol):
    """Identifies a pandas frame without importing pandas."""

    @property
    def columns(self) -> Any: ...

    @property
    def iloc(self) -> Any: ...


type Source = Path | pl.DataFrame | PandasFrame | tuple[NDArray[Any], NDArray[Any]] | NDArray[Any]
type Purpose = Literal["site", "test", "predict"]
"""What a source is read as: a site's rows, a test set, or rows to predict, whose labels are ignored."""
type Skip = Callable[[pl.Series | None, pl.Series], NDArray[np.bool_]]
"""Given a table's ids and labels, the rows to pass over before any of their other cells or files is read."""


def rows_with(labels: NDArray[np.signedinteger], codes: Sequence[int]) -> NDArray[np.bool_]:
    """Which rows of `Records.labels` have any of the labels at those positions."""
    return np.isin(labels, codes) if labels.ndim == 1 else np.asarray((labels[:, [*codes]] == 1).any(1))


@dataclass(frozen=True)
class Records:
    """A source's rows under a schema, in the source's order."""

    inputs: dict[str, NDArray[Any]]
    """What a row's hash covers. `COLUMNS`: float32 [N, F] of numbers (NaN where missing), gap flags and one-hot
    categories. `IMAGE`: uint8 [N, H, W, C]. An input that is to be encoded has the digests of its contents."""
    labels: NDArray[np.signedinteger]
    """Positions in `label_names`, and -1 where a row has no label. With several a row, see `label_sets`."""
    label_names: tuple[str, ...]
    ids: pl.Series | None = None
    files: tuple[str, ...] | None = None
    notes: tuple[str, ...] = ()
    """What the user should hear about, such as categories that the model does not know."""
    contents: dict[str, Contents] = field(default_factory=dict)
    """The images and texts that are to be encoded, by the input's name."""
    features: NDArray[np.float32] | None = None
    """Once they are: each row's columns and their features together."""
    held_out: NDArray[np.bool_] | None = None
    """The holdout rows, if a site's file chooses them."""

    spans: NDArray[Any] | None = None
    """Given if `COLUMNS` is packed: see `packing`. A row's hash is still that of its flags."""

    def __len__(self) -> int:
        return len(self.labels)

    def count_people(self, rows: NDArray[Any]) -> int:
        """How many people the rows at these positions are of. A row without an id counts as one."""
        if self.ids is None:
            return len(rows)
        ids = self.ids.gather(rows)
        return ids.drop_nulls().n_unique() + ids.null_count()

    def category_counts(self, schema: Schema, chosen: NDArray[Any]) -> NDArray[np.int64]:
        """How many of the chosen rows have each of the schema's categories."""
        if self.spans is not None:
            return packing.category_counts(self.inputs[COLUMNS], self.spans, chosen)
        wanted = np.zeros((len(self), 1), bool)
        wanted[chosen] = True
        flags = self.inputs[COLUMNS][:, packing.category_spans(schema)[0] :]
        return np.asarray(flags.sum(0, float, where=wanted), np.int64)

    def joined(self) -> NDArray[Any]:
        """The inputs as one array, each row shaped as `Schema.input_shape` says."""
        if self.features is not None:
            return self.features
        [only] = self.inputs.values()
        return only
