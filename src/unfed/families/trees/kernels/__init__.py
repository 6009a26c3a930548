"""The inner loops, compiled by Numba. It is slow to import, so these modules are imported where they are used.

Compiled code checks no index. Whatever comes from a task or a file is checked before it gets here.
Indices are cast to unsigned in the hot loops, which spares Numba its test for negative ones.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compiled once, and kept beside the source or, if that is read-only, in the user's cache folder."""
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
    try:
        return cast(F, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # neither folder can be written to
        return cast(F, numba.njit(**options)(function))
