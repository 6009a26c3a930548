"""What the columns that the user named as inputs are: images, texts, numbers or categories."""

from collections.abc import Collection, Mapping, Sequence

from unfed.data.schema.columns import ColumnUse, judge
from unfed.data.schema.profile import ColumnProfile
from unfed.errors import InputError

# With more stock phrases than this, the largest share of rarer cells that a category may have.
_RARE_SHARE_BY_PHRASES = {10: 0.02, 2: 0.2}


def judge_named(name: str, by_site: Mapping[str, ColumnProfile]) -> ColumnUse:
    """Such a column is never left out. What would not do as a number or a category is a text."""
    filled = {site: column for site, column in by_site.items() if column.filled}
    if with_images := [site for site, column in filled.items() if column.looks_like == "image"]:
        if others := [site for site in filled if site not in with_images]:
            raise InputError(
                f"Column {name!r} lists images at {with_images[0]}, but not at {others[0]}. "
                "Give each image's path, or leave the cell empty."
            )
        return ColumnUse("image")
    use = judge(by_site, named=True)
    if use.kind == "category" and _are_phrases(use.categories, filled.values()):
        return ColumnUse("text")
    if use.kind not in ("id", "none"):
        return use
    if not filled or any(column.looks_like == "nested" for column in filled.values()):
        raise InputError(f"Column {name!r} cannot be an input, as {use.reason}. Drop --input {name}.")
    numbers, words = sum(one.numbers for one in filled.values()), sum(one.words for one in filled.values())
    return ColumnUse("number" if numbers > words else "text")


def _are_phrases(common: Sequence[str], columns: Collection[ColumnProfile]) -> bool:
    """Short reports repeat stock phrases. Read as categories, those that say something else would count as missing."""
    several_words = 2 * sum(" " in value for value in common) > len(common)
    covered = sum(sum(column.categories.values()) for column in columns)
    rare = 1 - covered / sum(column.filled for column in columns)
    return several_words and any(
        len(common) > phrases and rare > share for phrases, share in _RARE_SHARE_BY_PHRASES.items()
    )
