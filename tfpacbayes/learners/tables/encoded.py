"""The features that a pretrained encoder gives the default learner for tables."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
import tf_keras

from tfpacbayes.data.anonymity import owners_of, pooled
from tfpacbayes.data.schema import Column, slices
from tfpacbayes.graph.feature_cache import features
from tfpacbayes.graph.freezing import TfKerasFrozen
from tfpacbayes.graph.traced_encoder import TracedEncoder
from tfpacbayes.layers.table_models import TfKerasRobustScaling
from tfpacbayes.layers.text_column import TfKerasTextColumn
from tfpacbayes.learners.tables.features import (
    Features,
    Floats,
    Indices,
    Tensors,
    straight_statistics,
)

_ROWS_FOR_STATISTICS = 4096


@dataclasses.dataclass(frozen=True)
class Encoded:
    """An encoder on a data set's images, or on each of its columns of text.

    Attributes:
        graph: The encoder.
        columns: The table's, or None for images.
    """

    graph: TracedEncoder
    columns: Sequence[Column] | None

    @property
    def width(self) -> int:
        """How many features a row has."""
        return self.graph.output_shape[0] * max(1, len(self._texts()))

    def values(self, x: np.ndarray) -> Floats:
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


class EncodedFeatures(Features):
    """A table's usual features, if it is one, and after them the encoder's, standardised.

    Args:
        x: Rows that end in their `Encoded.values`. Those of images hold nothing else.
        encoded: The encoder.
        input_shape: The shape of one example.
        straight: As for `Features`.
        outputs: As for `Features`.
        groups: As for `Features`.
    """

    # A linear model is the usual head, and the encoder has cost far more than its fit.
    linear_effort = 16

    def __init__(
        self,
        x: Floats,
        encoded: Encoded,
        input_shape: Sequence[int],
        *,
        straight: bool,
        outputs: int,
        groups: Indices | None = None,
    ) -> None:
        x, values = np.split(x, [x.shape[1] - encoded.width], axis=1)
        if encoded.columns:
            super().__init__(x, encoded.columns, straight=straight, outputs=outputs, groups=groups)
        else:
            self.owners = owners_of(values, groups)
            self.inputs, self.text, self.raw = tf_keras.Input(input_shape), None, x
        self.is_table = self.suits_trees = bool(self.raw.shape[1])
        scaling, every = (
            TfKerasRobustScaling(units=encoded.width, trainable=False),
            np.arange(encoded.width),
        )
        tensor = encoded.attach(self.inputs)
        tensors = Tensors(tensor, scaling(tensor))
        shared = pooled(values[:_ROWS_FOR_STATISTICS], self.owners[:_ROWS_FOR_STATISTICS])
        scaling.set_weights([every, *straight_statistics(np.nan_to_num(shared))])
        parts = np.array_split(values, 1 + len(values) // _ROWS_FOR_STATISTICS)
        scaled = np.concatenate([scaling(part).numpy() for part in parts])
        if not self.is_table:
            self.tensors, self.raw, self.scaled = tensors, values, scaled
            self.kept = self.sources = every
            return
        self.kept = np.append(self.kept, self.tensors.raw.shape[1] + every)
        self.sources = np.append(self.sources, self.raw.shape[1] + every)
        self.raw, self.scaled = np.hstack([self.raw, values]), np.hstack([self.scaled, scaled])
        pairs = zip(self.tensors, tensors, strict=True)
        self.tensors = Tensors(
            *(tf_keras.layers.Concatenate(trainable=False)(list(p)) for p in pairs)
        )
