"""Fits the n-grams that an `NGrams` layer knows to some texts. It reads no label."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from scipy import sparse

from tfpacbayes.data.columns import CODES
from tfpacbayes.layers.text import computations

_TEXTS_AT_ONCE = 512


class Vocabulary(NamedTuple):
    """The commonest n-grams of some texts.

    Attributes:
        known: Their codes, sorted.
        rarity: The inverse document frequency of each.
        features: The texts' TF-IDF, as the layer computes it.
    """

    known: NDArray[np.float32]
    rarity: NDArray[np.float32]
    features: sparse.csr_matrix

    @classmethod
    def of(cls, texts: NDArray[np.float32], most: int) -> Vocabulary:
        """At most `most` n-grams, of texts as `text_rows` encodes them."""
        batches = np.split(texts, range(_TEXTS_AT_ONCE, len(texts), _TEXTS_AT_ONCE))
        with tf.device("CPU:0"):
            counted = [computations.count(tf.constant(batch)) for batch in batches]
            every = np.concatenate([found.codes for found in counted])
            codes, frequencies = np.unique(every, return_counts=True)
            kept = np.sort(np.argsort(-frequencies, kind="stable")[:most])
            known = codes[kept]
            rarity = (1 + np.log((1 + len(texts)) / (1 + frequencies[kept]))).astype(np.float32)
            parts = []
            for batch, found in zip(batches, counted, strict=True):
                indices, weights = computations.tf_idf(found, len(batch), known, rarity)
                entries = weights.numpy(), indices.numpy().T
                parts.append(sparse.csr_matrix(entries, (len(batch), len(known))))
        return cls(known, rarity, sparse.vstack(parts, "csr"))

    def variables(self, projection: NDArray[np.floating], size: int) -> list[NDArray[np.floating]]:
        """Those of a layer with room for `size` n-grams. No n-gram has the code that fills it."""
        spare = (0, size - len(self.known))
        return [
            np.pad(self.known, spare, constant_values=CODES),
            np.pad(self.rarity, spare),
            np.pad(projection, [spare, (0, 0)]),
        ]
