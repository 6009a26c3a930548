"""Each site on its own machine. NVIDIA FLARE carries the bytes of tasks and replies, and nothing more."""

import os
from importlib.util import find_spec

from unfed.errors import RefusedError


def require_nvflare() -> None:
    if os.name != "posix":
        raise RefusedError("A deployment's server and sites run on Linux. On Windows, use WSL.")
    if find_spec("nvflare") is None:
        raise RefusedError("A deployment needs NVIDIA FLARE. In a clone of unfed: pip install '.[deploy]'")
