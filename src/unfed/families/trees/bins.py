"""A table's bins. They are learned from the pooled rows, and so are part of the model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unfed.config.schema import Schema
from unfed.data.packing import category_spans
from unfed.families.trees.units import MOST_BINS, RARE
from unfed.runtime.tensors import Array


@dataclass(frozen=True, eq=False)
class Bins:
    """The columns are the schema's numbers, and then its categories. Bin 0 of each is for a missing value."""

    edges: Array
    """[number column, edge], padded with infinity. A value's bin is 1 plus the edges at or below it."""
    groups: Array
    """The bin of each category, column after column."""
    spans: Array
    """See `category_spans`."""

    @cached_property
    def sizes(self) -> Array:
        """How many bins each column has."""
        categories = [1 + int(groups.max(initial=RARE)) for groups in self.groups_by_column]
        return np.array([*(2 + np.isfinite(self.edges).sum(1)), *categories], np.int64)

    @cached_property
    def groups_by_column(self) -> list[Array]:
        return np.split(self.groups, self.spans[1:] - self.spans[0])[:-1]

    def suit(self, schema: Schema) -> bool:
        """Whether `code` can use them on rows of that schema."""
        edges, spans = self.edges, category_spans(schema)
        return bool(
            (edges.dtype, self.groups.dtype, self.spans.dtype)
            == (np.dtype("f4"), np.dtype("u1"), spans.dtype)
            and edges.ndim == 2
            and edges.shape[0] == len(schema.numbers)
            and edges.shape[1] in (2**bits - 1 for bits in range(9))
            and (edges > -np.inf).all()
            and (edges[:, 1:] >= edges[:, :-1]).all()
            and np.array_equal(self.spans, spans)
            and self.groups.shape == (spans[-1] - spans[0],)
            and self.sizes.max() <= MOST_BINS
        )

    def code(self, features: Array, rows: Array) -> Array:
        """The bins of those rows of packed inputs, [column, row]."""
        from unfed.families.trees.kernels.coding import code

        codes = np.empty((len(self.sizes), len(rows)), np.uint8)
        code(features, owned(rows), owned(self.edges), owned(self.spans), owned(self.groups), codes)
        return codes


def owned(array: Array) -> Array:
    """Contiguous and writable. Numba would compile a kernel once more for each other kind of array."""
    return array if array.flags.carray else array.copy()
