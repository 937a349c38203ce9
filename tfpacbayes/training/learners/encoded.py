"""The features that a pretrained encoder gives the default learner for tables."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
import tf_keras

from tfpacbayes.data.columns import Column, slices
from tfpacbayes.graph.frozen.features import features
from tfpacbayes.graph.frozen.frozen_graph import FrozenGraph
from tfpacbayes.graph.frozen.layers import TfKerasFrozen
from tfpacbayes.layers.text.keras_layers import TfKerasTextColumn
from tfpacbayes.data.sample import Inputs


@dataclasses.dataclass(frozen=True)
class Encoded:
    """An encoder on a data set's images, or on each of its columns of text.

    Attributes:
        graph: The encoder.
        columns: The table's, or None for images.
    """

    graph: FrozenGraph
    columns: Sequence[Column] | None

    @property
    def width(self) -> int:
        """How many features a row has."""
        return self.graph.output_shape[0] * max(1, len(self._texts()))

    def values(self, x: np.ndarray) -> Inputs:
        """The features of some rows, from the cache, to which it adds those that are new."""
        if self.columns is None:
            return features(self.graph, x)
        places = slices(self.columns)
        return np.hstack([features(self.graph, x[:, places[index]]) for index in self._texts()])

    def attach(self, inputs: tf.Tensor) -> tf.Tensor:
        """The layers that compute `values` from a network's input."""
        if self.columns is None:
            return TfKerasFrozen.of(self.graph)(inputs)
        texts = [TfKerasTextColumn(columns=self.columns, index=i)(inputs) for i in self._texts()]
        each = list(map(TfKerasFrozen.of(self.graph), texts))
        return tf_keras.layers.Concatenate(trainable=False)(each) if each[1:] else each[0]

    def _texts(self) -> list[int]:
        return [index for index, column in enumerate(self.columns or ()) if column.is_text]
