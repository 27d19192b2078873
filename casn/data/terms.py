"""Texts as counts of their words and pairs of words, for a row that needs no backbone."""

from collections.abc import Sequence
from typing import Any

import numpy as np

TERMS = 2**31 - 1
"""A term's column is its hash, so counting is fitted to nothing. Hardly any two terms share one."""


def count_terms(texts: Sequence[str]) -> Any:
    """A CSR matrix (texts, TERMS) of SciPy."""
    from sklearn.feature_extraction.text import HashingVectorizer

    counter = HashingVectorizer(
        ngram_range=(1, 2), n_features=TERMS, alternate_sign=False, norm=None, dtype=np.float32
    )
    return counter.transform(texts)
