"""The random convolutions, as the features of a project whose records are one image each."""

from unfed.families.closed_form.features.base import FixedFeatures, unit_pixels
from unfed.families.closed_form.features.penalty import Bands, Penalty
from unfed.models.filters import FilterBanks
from unfed.protocol.fixed_point import Precision

_LEAST_VARIANCE = 1e-9


class Filters(FilterBanks, FixedFeatures):
    block = 16
    precision = Precision(fraction_bits=40, words=2)  # each feature is between 0.01 and about 2

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__(shape)
        self.scaler = unit_pixels(shape[0])

    def penalty(self, bands: Bands) -> Penalty:
        """Where all images are alike, the variances are mere rounding, and may be negative."""
        penalty = super().penalty(bands)
        penalty.diagonal[:] = penalty.diagonal.clip(min=_LEAST_VARIANCE)
        return penalty
