"""Fits an `NGrams` layer without labels, for a prior that is never trained."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.layers.text.keras_layers import TfKerasNGrams
from tfpacbayes.layers.text.vocabulary import Vocabulary

# Of a text's outputs. The leading ones are then about as large as a standardised column.
_MEAN_SQUARED_LENGTH = 32


def fit_text_axes(layer: TfKerasNGrams, texts: NDArray[np.float32]) -> None:
    """Projects the n-grams on their leading singular vectors: latent semantic analysis."""
    from sklearn.utils.extmath import randomized_svd  # Slow to import, and needed only here.

    vocabulary = Vocabulary.of(texts, layer.size)
    rank = min(layer.units, *vocabulary.features.shape)
    _, sizes, axes = randomized_svd(vocabulary.features, rank, n_iter=3, random_state=0)
    axes *= math.sqrt(_MEAN_SQUARED_LENGTH * len(texts) / np.sum(sizes**2))
    projection = np.pad(axes.T, [(0, 0), (0, layer.units - rank)])
    layer.set_weights(vocabulary.variables(projection, layer.size))
