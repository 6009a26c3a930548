"""What goes into the readers, and what comes out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray


class PandasFrame(Protocol):
    """Identifies a pandas frame without importing pandas."""

    @property
    def columns(self) -> Any: ...

    @property
    def iloc(self) -> Any: ...


Source: TypeAlias = Path | pl.DataFrame | PandasFrame | tuple[NDArray[Any], NDArray[Any]] | NDArray[Any]
Purpose: TypeAlias = Literal["site", "test", "predict"]
"""What a source is read as: a site's rows, a test set, or rows to predict, whose labels are ignored."""
Skip: TypeAlias = Callable[[pl.Series | None, pl.Series], NDArray[np.bool_]]
"""Given a table's ids and labels, the rows to pass over before any of their other cells or files is read."""


def rows_with(labels: NDArray[np.signedinteger], codes: Sequence[int]) -> NDArray[np.bool_]:
    """Which rows of `Records.labels` have any of the labels at those positions."""
    return np.isin(labels, codes) if labels.ndim == 1 else np.asarray((labels[:, [*codes]] == 1).any(1))


@dataclass(frozen=True)
class Records:
    """A source's rows under a schema, in the source's order."""

    inputs: dict[str, NDArray[Any]]
    """By the names in `Schema.inputs`. Columns: float32 [N, F] of numbers (NaN where missing), gap flags and
    one-hot categories. An image: uint8 [N, H, W, C]."""
    labels: NDArray[np.signedinteger]
    """Positions in `label_names`, and -1 where a row has no label. With several a row, see `label_sets`."""
    label_names: tuple[str, ...]
    ids: pl.Series | None = None
    files: tuple[str, ...] | None = None
    notes: tuple[str, ...] = ()
    """What the user should hear about, such as categories that the model does not know."""

    def __len__(self) -> int:
        return len(self.labels)

    def joined(self) -> NDArray[Any]:
        """The inputs as one array, each row shaped as `Schema.input_shape` says."""
        arrays = [*self.inputs.values()]
        return (
            arrays[0] if len(arrays) == 1 else np.hstack([array.reshape(len(self), -1) for array in arrays])
        )
