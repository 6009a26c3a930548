"""What a closed-form model needs of its features. As written here, it suits any dense ones."""

import numpy as np
import torch
from torch import Tensor, nn

from unfed.errors import RefusedError
from unfed.families.closed_form.features.penalty import Bands, Penalty
from unfed.protocol.fixed_point import WIDE
from unfed.runtime.tensors import Array

WIDEST = 8192
"""The most features that a solve may have. Their products then take 256 MiB."""


class FixedFeatures(nn.Module):
    """`forward` gives each row's codes, which stand for its features."""

    width: int
    block: int
    """How many rows to encode at a time on one core."""
    sparse = False
    """Whether most features are zero on any one site's rows."""
    precision = WIDE
    """In which the sums of their products are added up."""
    floor = 0.01
    """Of the mean variance. It keeps a feature that is nearly always zero from becoming a large one."""
    scaler: Array
    fingerprint: Array = np.empty((0, 1), np.float32)
    """The outputs on some fixed inputs, where a user's code could change them."""

    def scores(self, codes: Tensor, weight: Tensor) -> Tensor:
        """[row, output], in double precision: under a weak ridge, large weights all but cancel."""
        return codes.double() @ weight.double().T

    def used(self, codes: Tensor) -> Tensor:
        """Which features may be other than zero on these rows."""
        return torch.ones(self.width, dtype=torch.bool)

    def expand(self, codes: Tensor, used: Tensor) -> Tensor:
        """The used features, [row, feature]."""
        return codes

    def penalty(self, bands: Bands) -> Penalty:
        """The ridge's matrix. Each weight is held in by its feature's spread, so units don't matter."""
        penalty, (means, squares, _) = Penalty(len(bands.used)), bands.means
        variances = squares - means**2
        penalty.diagonal[:] = variances + self.floor * variances.mean() + 1e-12 * means**2 + 1e-30
        return penalty

    def widen(self, weights: Array, used: Array) -> Array:
        """[output, feature] for all features, from the weights of the used ones."""
        return weights

    def positions(self, used: Array) -> Array:
        """For each used feature, the position in a row of the input that it comes from, if that is one input."""
        raise NotImplementedError


def check_width(used: int) -> None:
    if used > WIDEST:
        raise RefusedError(
            f"This model would have {used:,} features and knots in use, and the limit is {WIDEST:,}. "
            "Round the numbers, leave some inputs out, or use model.kind = 'mlp'."
        )


def unit_pixels(channels: int) -> Array:
    """The scaler that takes pixels to between 0 and 1."""
    return np.tile(np.array([[0], [1 / 255]], np.float32), channels)


RAW: Array = np.empty((2, 0), np.float32)
"""The scaler that leaves a table as it is, missing values included."""
