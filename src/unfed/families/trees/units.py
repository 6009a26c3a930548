"""Each row's numbers are rounded to whole units before any are added, so no sum depends on how rows are split."""

UNIT = 2**16
"""Scores, gradients, Hessians and losses count in 1 / UNIT."""
MOST_BINS = 256
SET_BYTES = MOST_BINS // 8
"""A set of bins has a bit for each, the lowest first."""
MISSING, RARE = 0, 1
"""The bin of a missing value, and the bin that a column's rare categories share."""
DEEPEST = 10
GRADIENT, HESSIAN, COUNT = range(3)
"""What a histogram holds for each bin."""
