"""How much unfed reads. Each limit is checked before the memory for it is taken."""

from unfed.errors import InputError

FILE_BYTES = 4 * 2**30
WORKBOOK_BYTES = 2 * 2**30  # unpacked
FEATURE_BYTES = 16 * 2**30
COLUMNS = 20_000
CATEGORIES = 1_000
CLASSES = 200
IMAGE_PIXELS = 80_000_000
SITES = 10_000


def at_most(count: int, limit: int, subject: str, unit: str, advice: str) -> None:
    if count > limit:
        raise InputError(f"{subject} has {count:,} {unit}, and the limit is {limit:,}. {advice}")
