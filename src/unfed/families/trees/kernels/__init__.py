"""The inner loops, compiled by Numba. It is slow to import, so these modules are imported where they are used.

Compiled code checks no index. Whatever comes from a task or a file is checked before it gets here.
Indices are cast to unsigned in the hot loops, which spares Numba its test for negative ones.
"""

from collections.abc import Callable
from typing import Any, cast

import numba

from unfed.families.trees.kernels import cache

_FOLDER = cache.private_folder(cache.places())
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compiled once and kept, if there is a safe folder for that."""
    if _FOLDER is None:
        return cast(F, numba.njit(**_OPTIONS)(function))
    # Numba's own choice follows NUMBA_CACHE_DIR, or a .numba_config.yaml in the working directory.
    config: Any = numba.config
    theirs, config.CACHE_DIR = config.CACHE_DIR, str(_FOLDER)
    try:
        return cast(F, numba.njit(cache=True, **_OPTIONS)(function))
    finally:
        config.CACHE_DIR = theirs
