"""Fits an `NGrams` layer without labels, for a prior that is never trained."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.anonymity import Owners, basis_after
from tfpacbayes.layers.ngrams import TfKerasNGrams
from tfpacbayes.layers.vocabulary import Vocabulary

# Of a text's outputs. The leading ones are then about as large as a standardised column.
_MEAN_SQUARED_LENGTH = 32


def fit_text_axes(layer: TfKerasNGrams, texts: NDArray[np.float32], groups: Owners | None) -> None:
    """Projects the n-grams on their leading singular vectors: latent semantic analysis."""
    from sklearn.utils.extmath import randomized_svd  # Slow to import, and needed only here.

    vocabulary = Vocabulary.of(texts, layer.size, groups)
    rank = min(layer.units, *vocabulary.features.shape)
    axes = randomized_svd(vocabulary.features, rank, n_iter=3, random_state=0)[2].T
    axes = basis_after(axes, len(np.unique(texts, axis=0)), min(layer.units, len(axes)))
    squares = np.sum((vocabulary.features @ axes) ** 2) or 1
    axes = axes * math.sqrt(_MEAN_SQUARED_LENGTH * len(texts) / squares)
    projection = np.pad(axes, [(0, 0), (0, layer.units - axes.shape[1])])
    layer.set_weights(vocabulary.variables(projection, layer.size))
