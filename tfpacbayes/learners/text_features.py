"""The n-grams of a table's texts, as a sparse matrix and as frozen layers alike."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from scipy import sparse
from sklearn.linear_model import Ridge

from tfpacbayes.data.anonymity import Owners
from tfpacbayes.data.schema import Column, slices
from tfpacbayes.layers.ngrams import TfKerasNGrams, count
from tfpacbayes.layers.text_column import TfKerasTextColumn
from tfpacbayes.layers.vocabulary import Vocabulary
from tfpacbayes.learners.taken import take
from tfpacbayes.training.priors.training_side import TrainingSide

_MOST_NGRAMS = 2**18
_FEWEST_NGRAMS = 2**12
_MOST_WEIGHTS = 2**23  # N-grams × outputs, in all columns: 32 MB of the export.
_MOST_TEXTS, _FEWEST_TEXTS = 100_000, 5000
_MOST_ENTRIES = 3e7  # Of the sparse matrix. A fit takes about 60 bytes for each.
_MOST_WORK = 8e8  # Entries × outputs: about half a minute for one fit.
_TEXTS_FOR_THE_LENGTH = 200


class TextFeatures:
    """The vocabularies of a table's columns of text, fitted to some rows.

    Attributes:
        matrix: The TF-IDF of those rows, with the columns' n-grams side by side. It has the rare
            ones too. In a fit they take up what is peculiar to a text, which spares the others.
        served: The same columns as the layers compute them, without the rare n-grams.
    """

    def __init__(
        self,
        x: NDArray[np.float32],
        columns: Sequence[Column],
        outputs: int,
        groups: Owners | None = None,
    ) -> None:
        self._columns = columns
        places = {i: place for i, place in enumerate(slices(columns)) if columns[i].is_text}
        most = int(np.clip(_MOST_WEIGHTS / outputs / len(places), _FEWEST_NGRAMS, _MOST_NGRAMS))
        self._vocabularies = {
            i: Vocabulary.of(x[:, place], most, groups) for i, place in places.items()
        }
        self.matrix = sparse.hstack([each.with_rare for each in self._vocabularies.values()], "csr")
        served = [
            each.features @ sparse.eye(len(each.known), each.with_rare.shape[1], dtype=np.float32)
            for each in self._vocabularies.values()
        ]
        self.served = sparse.hstack(served, "csr")

    def attach(self, inputs: tf.Tensor, kernel: NDArray[np.floating]) -> list[tf.Tensor]:
        """Frozen layers, one for each column, whose outputs sum to `served @ kernel`."""
        outputs, start = [], 0
        for index, vocabulary in self._vocabularies.items():
            size = len(vocabulary.known)
            layer = TfKerasNGrams(units=kernel.shape[1], size=size, trainable=False)
            outputs.append(layer(TfKerasTextColumn(columns=self._columns, index=index)(inputs)))
            layer.set_weights(vocabulary.variables(kernel[start : start + size], size))
            start += vocabulary.with_rare.shape[1]
        return outputs

    def rough_values(self, labels: NDArray[np.floating]) -> NDArray[np.floating]:
        """Each half's standardised labels, as a ridge regression on the other predicts them."""
        values, is_odd = np.zeros(len(labels)), np.arange(len(labels)) % 2 == 1
        for half in (is_odd, ~is_odd) if is_odd.any() else ():
            model = Ridge().fit(self.matrix[~half], labels[~half].clip(-3, 3))
            values[half] = model.predict(self.matrix[half])
        return values


def most_texts(side: TrainingSide, columns: Sequence[Column], outputs: int, seed: int) -> int:
    """How many rows the learner can afford, by the length of the training side's first texts."""
    if side.total <= _FEWEST_TEXTS and not side.grouped:
        return _FEWEST_TEXTS
    units = max(1, min(_TEXTS_FOR_THE_LENGTH, side.total // 10))
    x = take(side, units, most_rows=_FEWEST_TEXTS, seed=seed).x
    texts = [
        x[:, at] for at, column in zip(slices(columns), columns, strict=True) if column.is_text
    ]
    entries = sum(len(count(tf.constant(text)).codes) for text in texts) / len(x)
    affordable = min(_MOST_ENTRIES, _MOST_WORK / outputs) / entries
    return int(np.clip(affordable, _FEWEST_TEXTS, _MOST_TEXTS))
