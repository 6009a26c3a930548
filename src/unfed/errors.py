"""The errors that a user can act on. Each kind has its own exit status."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class UnfedError(Exception):
    """Base of every error that unfed raises on purpose."""

    exit_status = 1


class RefusedError(UnfedError):
    """The request is well formed, but a rule or a check stands in its way."""


class StoppedError(RefusedError):
    """The check stopped an approximate erasure. The request stays pending."""

    def __init__(self, message: str, erasure: Any) -> None:
        super().__init__(message)
        self.erasure = erasure


class InputError(UnfedError):
    """A file, a setting or an argument is wrong."""

    exit_status = 2


def unknown(what: str, name: str, choices: Iterable[str]) -> InputError:
    """The error for a name that is not among `choices`, offering the nearest one."""
    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = get_close_matches(name.casefold(), by_folded, n=1)
    if nearest:
        return InputError(f"There is no {what} {name!r}. Did you mean {by_folded[nearest[0]]!r}?")
    names = list(by_folded.values())
    listed = ", ".join(names[:20]) + (", …" if len(names) > 20 else "")
    return InputError(f"There is no {what} {name!r}. Choose from: {listed or '(none)'}.")
