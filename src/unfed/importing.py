"""Finding a user's own model."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from unfed.config import Settings


@contextmanager
def importing_from(folder: Path, settings: Settings) -> Iterator[None]:
    added = [str(folder.resolve()), str(Path.cwd())] if settings.model.own_code else []
    sys.path += added
    try:
        yield
    finally:
        for path in added:
            sys.path.remove(path)
