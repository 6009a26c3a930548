"""Several labels a row. They share one Gram matrix of all rows, and each adds the sums of its noes and yeses.

Only the matrix is kept between fits, and no label has a part in it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from unfed.families.closed_form.features.choice import features_of
from unfed.protocol.sums import Contribution, Quantity, SumTask
from unfed.protocol.tasks import Disclosure
from unfed.runtime.tensors import Array

# Where a label was assessed on some rows only, it can seem to explain more than all of their variance.
_LEAST_UNEXPLAINED = 0.02


@dataclass(frozen=True, eq=False)
class LabelSums(SumTask):
    """[no or yes, label, 1 + feature]: the number of retained training rows with that answer, and their Σφ."""

    labels: tuple[str, ...]
    used: Array
    """The features that it is to cover, in ascending order."""
    discloses = Disclosure.STATISTICS

    @property
    def quantities(self) -> dict[str, Quantity]:
        shape = (2, len(self.labels), 1 + len(self.used))
        return {"sums": Quantity(shape, features_of(self.view).precision)}

    def possible(self, reply: Contribution) -> bool:
        return super().possible(reply) and all(sums[..., 0].min() >= 0 for sums in reply.arrays.values())


def without_small_groups(targets: Array, min_group: int) -> Array:
    """For each label, rows whose answer too few share count as having the commonest answer.

    To leave them out would not hide them: their sum is that of all rows, less the others'.
    """
    targets = targets.copy()
    for answers in targets.T:
        rows = np.bincount(answers + 1, minlength=3)
        answers[(rows < min_group)[answers + 1]] = rows.argmax() - 1 if rows.max() >= min_group else -1
    return targets


def discriminants(divided: Callable[[Array], Array], sums: Array) -> tuple[Array, Array]:
    """Each label's weights and bias, as a two-class model of its own would have them.

    `divided` divides by all rows' covariance under the ridge. The covariance within a label's two
    groups differs from that by rank one, which changes only the length of its weights (Sherman and Morrison).
    """
    counts = sums[..., 0]
    no, yes = sums[..., 1:] / np.maximum(counts, 1)[..., None]
    gaps = (yes - no) * (counts.min(0) > 0)[:, None]
    weight = divided(gaps)
    explained = counts.prod(0) / np.maximum(counts.sum(0), 1) ** 2 * (weight * gaps).sum(1)
    weight = (weight / np.maximum(1 - explained, _LEAST_UNEXPLAINED)[:, None]).astype(np.float32)
    return weight, -(weight * (no + yes) / 2).sum(1)
