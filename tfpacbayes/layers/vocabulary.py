"""Fits the n-grams that an `NGrams` layer knows to some texts. It reads no label."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from scipy import sparse

from tfpacbayes.data.anonymity import FEWEST_TEXTS
from tfpacbayes.data.groups import Owners
from tfpacbayes.data.schema import CODES
from tfpacbayes.layers import ngrams

_TEXTS_AT_ONCE = 512


class Vocabulary(NamedTuple):
    """The commonest n-grams of some texts.

    Attributes:
        known: Their codes, sorted.
        rarity: The inverse document frequency of each.
        features: The texts' TF-IDF, as the layer computes it.
        with_rare: Their TF-IDF if the rare n-grams, which come last, were known too.
    """

    known: NDArray[np.float32]
    rarity: NDArray[np.float32]
    features: sparse.csr_matrix
    with_rare: sparse.csr_matrix

    @classmethod
    def of(cls, texts: NDArray[np.float32], most: int, groups: Owners | None = None) -> Vocabulary:
        """At most `most` n-grams, of texts as `text_rows` encodes them.

        Each is in three different texts, of three groups if there are groups. That holds for runs
        of characters too, so none is left that only a rare word has.
        """
        batches = np.split(texts, range(_TEXTS_AT_ONCE, len(texts), _TEXTS_AT_ONCE))
        with tf.device("CPU:0"):
            counted = [ngrams.count(tf.constant(batch)) for batch in batches]
        codes, frequencies, is_shared = _frequencies(counted, len(texts), groups)
        rarity = (1 + np.log((1 + len(texts)) / (1 + frequencies))).astype(np.float32)

        def tf_idf(chosen: NDArray[np.int64]) -> sparse.csr_matrix:
            parts = []
            for batch, found in zip(batches, counted, strict=True):
                with tf.device("CPU:0"):
                    at, weights = ngrams.tf_idf(found, len(batch), codes[chosen], rarity[chosen])
                entries = weights.numpy(), at.numpy().T
                parts.append(sparse.csr_matrix(entries, (len(batch), len(chosen))))
            return sparse.vstack(parts, "csr")

        every = np.sort(np.lexsort((-frequencies, ~is_shared))[:most])
        kept = every[is_shared[every]]
        with_rare = tf_idf(every)[:, np.argsort(~is_shared[every], kind="stable")]
        return cls(codes[kept], rarity[kept], tf_idf(kept), with_rare)

    def variables(self, projection: NDArray[np.floating], size: int) -> list[NDArray[np.floating]]:
        """Those of a layer with room for `size` n-grams. No n-gram has the code that fills it."""
        spare = (0, size - len(self.known))
        return [
            np.pad(self.known, spare, constant_values=CODES),
            np.pad(self.rarity, spare),
            np.pad(projection, [spare, (0, 0)]),
        ]


def _frequencies(
    counted: list[ngrams.Counts], texts: int, groups: Owners | None
) -> tuple[NDArray[np.float32], NDArray[np.int64], NDArray[np.bool_]]:
    """The sorted codes, how many texts have each, and whether it may be stored."""
    every = np.concatenate([found.codes for found in counted])
    rows = np.concatenate([found.rows + i * _TEXTS_AT_ONCE for i, found in enumerate(counted)])
    codes, places, frequencies = np.unique(every, return_inverse=True, return_counts=True)
    # Copies have the same n-grams, whatever their case and spacing, and so the same sum.
    marks = np.random.default_rng(0).integers(2**36, size=len(codes))
    sums = np.bincount(rows, marks[places], texts)
    is_shared = np.ones(len(codes), bool)
    for owners in (sums,) if groups is None else (sums, groups):
        entries = places, np.unique(owners, return_inverse=True)[1][rows]
        has = sparse.csr_matrix((np.ones(len(rows), bool), entries), (len(codes), texts))
        is_shared &= has.getnnz(axis=1) >= FEWEST_TEXTS
    if is_shared.any():
        return codes, frequencies, is_shared
    # A layer needs one code at least, so it gets the one that fills it.
    return (
        np.append(codes, np.float32(CODES)),
        np.append(frequencies, 0),
        np.append(is_shared, True),
    )
