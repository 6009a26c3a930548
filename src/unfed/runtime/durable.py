"""File changes that a crash leaves either undone or complete."""

import os
import sys
from contextlib import suppress
from pathlib import Path


def write_durably(path: Path, content: bytes, mode: int = 0o600) -> None:
    """Replace `path` in one step. By default its owner alone can read it; the umask applies to `mode`."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content)
            file.flush()
            _sync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(path.parent)


def exists(path: Path) -> bool:
    """`Path.exists` also says no where it can't tell, as on a failing disk. This raises the `OSError`."""
    try:
        path.stat()
    except FileNotFoundError, NotADirectoryError:
        return False
    return True


def sync_folder(folder: Path) -> None:
    """Make the renames and deletions in `folder` survive a power cut."""
    if os.name == "posix":  # Windows can't open a folder
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            _sync(descriptor)
        finally:
            os.close(descriptor)


def _sync(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # there, fsync stops at the drive's cache
        import fcntl

        with suppress(OSError):  # a network drive may not offer more
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
