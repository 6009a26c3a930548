"""What the coordinator keeps of the sites' updates, for the methods that erase without retraining."""

from collections.abc import Mapping, Sequence

import numpy as np

from unfed.runtime.tensors import Array
from unfed.store.events import Kept
from unfed.store.files import Files
from unfed.store.spill import SpillStore


class UpdateLog:
    def __init__(self, files: Files, kept: Kept) -> None:
        self.level, self.first_round = kept.what, kept.first_round or 1
        self._vectors = SpillStore(files, kept.files)
        self._this_round = SpillStore(files)

    def save(self) -> Kept | None:
        return Kept(self.level, files, self.first_round) if (files := self._vectors.save()) else None

    def hold(self, site: str, delta: Array) -> None:
        """Keep an update until its share of the round is known."""
        self._this_round[site] = delta

    def close_round(self, number: int, shares: Mapping[str, float], average: Array, gain: float) -> None:
        """Each update is logged as what it comes to in the end: under server momentum, `gain` times itself."""
        average = gain * average
        for site, share in shares.items():
            delta = gain * self._this_round.pop(site)
            self._vectors.add(f"footprint/{site}", share * delta)
            # Without a site that was the whole round, or all but, the model would not have moved.
            alone = share > 0.999
            self._vectors.add(f"pull/{site}", -average if alone else share / (1 - share) * (average - delta))
            if self.level == "updates":
                self._vectors[f"update/{number}/{site}"] = delta

    def covers(self, sites: Sequence[str]) -> bool:
        return any(f"footprint/{site}" in self._vectors for site in sites)

    def footprint(self, sites: Sequence[str]) -> Array:
        """Σ over rounds of (aggregation weight × update), for those sites."""
        return self._sum("footprint", sites)

    def pull(self, sites: Sequence[str]) -> Array:
        """Σ over rounds of (the others' average update − the actual average), for those sites."""
        return self._sum("pull", sites)

    def has_update(self, number: int, site: str) -> bool:
        return f"update/{number}/{site}" in self._vectors

    def update(self, number: int, site: str) -> Array:
        return self._vectors[f"update/{number}/{site}"]

    def _sum(self, what: str, sites: Sequence[str]) -> Array:
        vectors = [
            self._vectors[name] for site in sorted(sites) if (name := f"{what}/{site}") in self._vectors
        ]
        return np.asarray(np.sum(vectors, 0))
