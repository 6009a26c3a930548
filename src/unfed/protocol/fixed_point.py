"""Adding numbers in fixed point, so that a total does not depend on the order of its terms, and masks can cancel.

A number is rounded once, to a whole multiple of 2^-fraction_bits, and cut into signed words of 52 bits. Each is
held in 64, which leaves room for the carries of `MOST_TERMS` terms.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

import numpy as np

from unfed.runtime.tensors import Array

MOST_TERMS = 4000
CHUNK = 2**14
"""So many words stay in the processor's cache through all steps."""
_WORD_BITS = 52


@dataclass(frozen=True)
class Precision:
    fraction_bits: int
    words: int
    spare_words: int = 0
    """How many of those are so seldom needed that a masked sum first tries without them."""
    signed: bool = True

    def capped(self, values: Array) -> Array:
        """With NaN as zero, and all else within what can be added."""
        largest = 2.0 ** (_WORD_BITS * self.words - self.fraction_bits - 2)
        return (
            values if self.words_for(values) else np.nan_to_num(values.astype(float)).clip(-largest, largest)
        )

    def words_for(self, values: Array) -> int | None:
        """How many words the largest of `values` fills. None if it is too large, or not finite."""
        peak = (
            float(max(values.max(), -float(values.min())))
            if values.size > 1
            else abs(values.item() if values.size else 0)
        )
        if not math.isfinite(peak):
            return None
        bits = math.frexp(peak)[1] + self.fraction_bits if peak else 0
        words = max(0, bits) // _WORD_BITS + 1
        return words if words <= self.words else None

    def cut(self, values: Array, words: int) -> Iterator[tuple[int, slice, Array]]:
        """The words of `values`, a chunk at a time: which word, of which values, and its integers.

        `words` is what `words_for` gave. Words that are left out are zero.
        """
        flat = values.reshape(-1)
        if not self.fraction_bits and words == 1 and flat.dtype.kind in "bi":
            yield 0, slice(None), flat
            return
        scale = 2.0 ** (self.fraction_bits - _WORD_BITS * (words - 1))
        for start in range(0, len(flat), CHUNK):
            chunk = slice(start, start + CHUNK)
            rest = np.multiply(flat[chunk], scale, dtype=np.float64)
            for word in range(words - 1, 0, -1):
                whole = np.rint(rest)
                yield word, chunk, whole.astype(np.int64)
                rest -= whole
                if word > 1 and not rest.any():
                    break
                rest *= 2.0**_WORD_BITS
            else:
                yield 0, chunk, np.rint(rest, out=rest).astype(np.int64)


WHOLE = Precision(0, 1)
"""For whole numbers below 2⁵¹."""
COUNT = Precision(0, 1, signed=False)
UPDATE = Precision(24, 2, spare_words=1)
"""For updates times their weights. Divided by the total weight, the rounding is below a weight's last bit."""
MODERATE = Precision(32, 2)
"""For sums over rows of numbers that are of the order of 1."""
FINE = Precision(64, 2)
"""For numbers below 5·10¹¹, where tiny ones matter too."""
WIDE = Precision(320, 12)
"""For numbers of any scale: it holds every product of two single-precision numbers."""


class FixedPointSum:
    def __init__(self, precision: Precision, shape: tuple[int, ...]) -> None:
        self._precision, self._shape = precision, shape
        # Most words of a wide precision stay zero, so each is made when it is first needed.
        self._words: dict[int, Array] = defaultdict(lambda: np.zeros(prod(shape), np.int64))

    def add(self, values: Array, words: int) -> None:
        """`words` is what `Precision.words_for` gave for these values."""
        for word, chunk, integers in self._precision.cut(values, words):
            self._words[word][chunk] += integers

    def add_words(self, words: Array) -> None:
        """Add [word, value] integers, and keep the array."""
        for word, integers in enumerate(words):
            self._words[word] = self._words[word] + integers if word in self._words else integers

    def value(self) -> Array:
        if self._precision in (COUNT, WHOLE):
            return self._words[0].reshape(self._shape).copy()
        total = np.zeros(prod(self._shape))
        for word in sorted(self._words, reverse=True):
            unit = 2.0 ** (_WORD_BITS * word - self._precision.fraction_bits)
            for start in range(0, len(total), CHUNK):
                total[start : start + CHUNK] += self._words[word][start : start + CHUNK] * unit
        return total.reshape(self._shape)
