"""The progress callback of long operations."""

from collections.abc import Callable

type Progress = Callable[[str, int, int], None]
"""Called with what is being done, the steps finished, and the steps in all."""


def silent(what: str, done: int, total: int) -> None:
    """Show nothing."""
