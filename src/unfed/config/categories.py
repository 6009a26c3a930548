"""Taking the names of erased categories out of a schema. Their inputs stay, so that no other input moves."""

from collections.abc import Collection, Mapping, Sequence

from unfed.config.schema import ERASED_CATEGORY

type Categories = Mapping[str, Sequence[str]]
type Positions = Mapping[str, Collection[int]]
"""Some of each column's categories, by their places in its list."""


def without_categories(categories: Categories, erased: Positions) -> dict[str, tuple[str, ...]]:
    return {
        column: tuple(
            ERASED_CATEGORY if at in erased.get(column, ()) else name for at, name in enumerate(names)
        )
        for column, names in categories.items()
    }
