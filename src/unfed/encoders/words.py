"""A text's words, hashed into a fixed number of counts. A vocabulary would be fitted to rows that may be erased."""

import numpy as np
from sklearn.feature_extraction.text import HashingVectorizer

from unfed.config.schema import WORD_FEATURES
from unfed.encoders.sizing import unit_size
from unfed.runtime.tensors import Array

# Chinese and Japanese put no spaces between words, so each of their characters counts as one.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_COUNTER = HashingVectorizer(
    n_features=WORD_FEATURES,
    token_pattern=rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+",
    alternate_sign=False,
    norm=None,
)


def hashed_words(text: str) -> Array:
    return unit_size(np.log1p(_COUNTER.transform([text]).toarray()[0]))
