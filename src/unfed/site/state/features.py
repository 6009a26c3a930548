"""A site's cache of its images' and texts' features, without which every command would encode them again.

Features are all but the data itself. So each is filed with the rows that use it, and goes with the last of them.
"""

import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from unfed.errors import RefusedError
from unfed.runtime.durable import exists
from unfed.runtime.tensors import Array

_FILE = "features.sqlite"
# Without `secure_delete`, SQLite would leave what is deleted in the file's free pages.
_SETUP = """
    PRAGMA secure_delete = ON;
    CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, floats BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS uses (row INTEGER, key BLOB, PRIMARY KEY (row, key)) WITHOUT ROWID;
"""

type Use = tuple[int, bytes]
"""A row's keyed hash, as a signed number, and the key of some features that it has."""


class FeatureCache:
    def __init__(self, folder: Path) -> None:
        self.path = folder / _FILE

    def get(self, keys: Collection[bytes]) -> Iterator[tuple[bytes, Array]]:
        """Those that it has, each with its features."""
        with self._opened() as database:
            for key in keys:
                for (floats,) in database.execute("SELECT floats FROM features WHERE key = ?", (key,)):
                    yield key, np.frombuffer(floats, "<f4")

    def put(self, features: Mapping[bytes, Array]) -> None:
        with self._opened() as database:
            entries = ((key, floats.astype("<f4").tobytes()) for key, floats in features.items())
            database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", entries)

    def discard(self, keys: Collection[bytes]) -> None:
        with self._opened() as database:
            database.executemany("DELETE FROM features WHERE key = ?", zip(keys))

    def assign(self, uses: Iterable[Use]) -> None:
        """Record which rows use which features. Those that none uses are deleted."""
        with self._opened() as database:
            _replace_uses(database, {*uses})

    def keep_only(self, keyed_row_hashes: Array) -> None:
        """Delete all but those rows' features. It names what stays, so that anything in doubt goes."""
        rows = {*keyed_row_hashes.view(np.int64).tolist()}
        try:
            with self._opened() as database:
                _replace_uses(
                    database, {use for use in database.execute("SELECT * FROM uses") if use[0] in rows}
                )
        except RefusedError:
            self.delete()

    def delete(self) -> None:
        for path in self.path.parent.glob(f"{_FILE}*"):  # a crash may have left a journal
            path.unlink()

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        """One transaction."""
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not exists(self.path):
            self.path.touch(mode=0o600)
        try:
            with closing(sqlite3.connect(self.path)) as database, database:
                database.executescript(_SETUP)
                yield database
        except sqlite3.DatabaseError as error:
            raise RefusedError(
                f"The cache {self.path} cannot be used: {error}. If it is damaged, delete it; it is made again."
            ) from error


def _replace_uses(database: sqlite3.Connection, uses: set[Use]) -> None:
    recorded = {*database.execute("SELECT * FROM uses")}
    database.executemany("DELETE FROM uses WHERE row = ? AND key = ?", recorded - uses)
    database.executemany("INSERT INTO uses VALUES (?, ?)", uses - recorded)
    database.execute("DELETE FROM features WHERE key NOT IN (SELECT key FROM uses)")
