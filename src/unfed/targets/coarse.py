"""A model's results in so few counts that noise leaves something of them."""

import numpy as np

from unfed.runtime.tensors import Array

# Bins are even in asinh(log-odds), and reach odds of 400 to 1.
_BINS, _REACH = 32, 2.5
# In standard deviations of the noise. Rounding only the negative counts up to zero would invent rows.
_CLEAR = 2.0
_SURE = 10.0


def shape(classes: int) -> tuple[int, int]:
    """[true class, bin of the score]; or with more than two classes, [true class, predicted class]."""
    return classes, _BINS if classes == 2 else classes


def histogram(logits: Array, targets: Array) -> Array:
    classes, columns = shape(logits.shape[1])
    if classes == 2:
        places = (np.arcsinh(np.nan_to_num(logits[:, 1] - logits[:, 0])) + _REACH) * (_BINS / 2 / _REACH)
        cells = places.clip(0, _BINS - 1).astype(np.int64)
    else:
        cells = logits.argmax(1)
    return np.bincount(targets * columns + cells, minlength=classes * columns).reshape(classes, columns)


def stand_ins(noisy: Array, sigma: float) -> tuple[Array, Array]:
    """The logits and targets of made-up rows that have this histogram, spread evenly within each bin."""
    # A bin of scores stays or goes whole, or the rarer class would be the one to lose its rows.
    clear = noisy.sum(0) >= _CLEAR * sigma * 2**0.5 if len(noisy) == 2 else noisy >= _CLEAR * sigma
    counts = np.rint(noisy.clip(0) * clear).astype(np.int64).ravel()
    cells = np.repeat(np.arange(len(counts)), counts)
    targets, columns = np.divmod(cells, noisy.shape[1])
    if len(noisy) > 2:
        return _SURE * np.eye(len(noisy))[columns], targets
    within = (np.arange(len(cells)) - (np.cumsum(counts) - counts)[cells] + 0.5) / counts[cells]
    odds = np.sinh((columns + within) * (2 * _REACH / _BINS) - _REACH)
    return np.column_stack([np.zeros(len(odds)), odds]), targets
