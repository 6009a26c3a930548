"""Bringing features to one size, so that those of any encoder can be summed in one fixed-point precision."""

import numpy as np

from unfed.runtime.tensors import Array


def unit_size(features: Array) -> Array:
    """With a mean square of 1, unless all are zero."""
    return np.asarray(features / np.sqrt(np.mean(features**2) + 1e-12), np.float32)
