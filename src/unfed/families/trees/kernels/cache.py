"""Where Numba may keep compiled code. Loading its files runs them, so nobody else may be able to write there."""

import logging
import os
import stat
from collections.abc import Iterable
from pathlib import Path

_log = logging.getLogger(__name__)


def places() -> list[Path]:
    """Beside the package's own bytecode, and then in the user's cache. Neither follows the working directory."""
    # `Path.expanduser` would raise for an account without a home.
    user = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    folders = Path(__file__).parent / "__pycache__" / "numba", Path(user, "unfed", "numba")
    return [folder for folder in folders if folder.is_absolute()]


def private_folder(folders: Iterable[Path]) -> Path | None:
    """The first that this user can write to, and no other."""
    for folder in folders:
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if os.access(folder := folder.resolve(), os.W_OK) and _is_private(folder):
                return folder
        except OSError:
            continue
    _log.warning(
        "No folder is safe for the trees' compiled code, so each run compiles it again. "
        "Set XDG_CACHE_HOME to a folder that only you can write to."
    )
    return None


def _is_private(folder: Path) -> bool:
    if os.name == "nt":  # its modes say nothing of other users, and `mkdir` has set the access list
        return True
    own = folder.stat()
    # Whoever can write to a folder above could put another in its place, unless that one is sticky.
    above = (parent.stat().st_mode for parent in folder.parents)
    return (
        own.st_uid == os.geteuid()
        and not own.st_mode & (stat.S_IRWXG | stat.S_IRWXO)
        and all(mode & stat.S_ISVTX or not mode & stat.S_IWOTH for mode in above)
    )
