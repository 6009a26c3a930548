"""The statistics that the coordinator keeps, so that an erasure need not ask for them again.

Each is filed under a fingerprint of the rows that it sums. Once those rows change, for whatever
reason, no fit asks for it; and a version names only what its own fit asked for. So nothing stale
is ever used, and all that is superseded is purged. The fingerprint and a salt are in the file
itself, so that what the ledger keeps of it, its hash, says nothing once the file is gone.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import safetensors.numpy

from unfed.config.settings import Keep
from unfed.families.closed_form.features.penalty import Bands
from unfed.families.closed_form.gram import GramMatrix
from unfed.runtime.tensors import Array
from unfed.store.events import Kept
from unfed.store.files import Files

TOTAL = "total-"
"""Starts the key of a sum over all sites."""
_BANDS = "bands-"
# Past this, only the sums over all sites are kept, and the other sites are asked again.
_SITES_BYTES = 2**29


class Archive:
    def __init__(self, files: Files, stored: Iterable[str], level: Keep) -> None:
        self._files, self._stored = files, {_key_of(files, file): file for file in stored}
        self.keeps_sites = level != "aggregates"
        self._kept: dict[str, str] = {}
        self._sites_bytes = 0

    def __contains__(self, key: str) -> bool:
        return key in self._stored

    def __getitem__(self, key: str) -> GramMatrix:
        tensors = safetensors.numpy.load(self._files.read(self._stored[key]))
        return GramMatrix(tensors["used"], tensors["sums"])

    def used(self, key: str) -> Array:
        """The features that it covers, without reading its sums."""
        with safetensors.safe_open(self._files.path(self._stored[key]), "numpy") as opened:
            return np.asarray(opened.get_tensor("used"))

    def bands(self) -> Iterator[Bands]:
        """Of each class's sum over all sites."""
        for key, file in self._stored.items():
            if key.startswith(TOTAL):
                yield self[key].bands()
            elif key.startswith(_BANDS):
                tensors = safetensors.numpy.load(self._files.read(file))
                yield Bands(tensors["used"], tensors["rows"].item(), tensors["sums"])

    def keep(self, key: str, fresh: GramMatrix | None = None, salt: str = "") -> None:
        """Have the next version name what is stored under `key`, or `fresh`."""
        if key in self._kept or (fresh is None and key not in self._stored):
            return
        if not key.startswith(TOTAL):
            size = fresh.sums.nbytes if fresh else self._files.path(self._stored[key]).stat().st_size
            if not self.keeps_sites or self._sites_bytes + size > _SITES_BYTES:
                return
            self._sites_bytes += size
        if fresh is not None:
            self._put(key, salt, used=fresh.used, sums=fresh.sums)
        self._kept[key] = self._stored[key]

    def keep_bands(self, total_key: str, bands: Bands, salt: str) -> None:
        """In place of a sum over all sites. It is enough to explain a scorecard, but not to fit one."""
        if (key := _BANDS + total_key) not in self._stored:
            self._put(key, salt, used=bands.used, rows=np.array([bands.rows]), sums=bands.sums)
        self._kept[key] = self._stored[key]

    def _put(self, key: str, salt: str, **tensors: Array) -> None:
        about = {"unfed.statistics": "1", "key": key, "salt": salt}
        self._stored[key] = self._files.put(safetensors.numpy.save(tensors, about))

    def restart(self) -> None:
        """For a fit that starts again without a site that fell silent."""
        self._kept, self._sites_bytes = {}, 0

    def save(self) -> Kept:
        return Kept("statistics", sorted(self._kept.values()))


def _key_of(files: Files, file: str) -> str:
    try:
        with safetensors.safe_open(files.path(file), "numpy") as opened:
            return str(opened.metadata()["key"])
    except OSError, KeyError, safetensors.SafetensorError:
        files.checked(file)
        raise
