"""One variable of a layer that is not on the allow-list, as a layer of its own.

A `Traced` layer takes its weights as inputs. So they are made random, learned, frozen and paid for
just as a Dense layer's kernel is.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tf_keras

from tfpacbayes.layers.fixed_layer import FixedLayer
from tfpacbayes.layers.tf_keras_only import TfKerasOnly


class _Weights(FixedLayer):
    """Ignores its input, and gives its `kernel` as a batch of one.

    Args:
        shape: The kernel's.
        fill: 0 or 1 if all its values start there, as a bias's or a scale's do. With None it
            starts at a seeded initialisation.
    """

    SETTINGS = ("shape", "fill")
    VARIABLES = ("kernel",)
    IS_COSTLY = False

    def __init__(self, *, shape: Sequence[int], fill: int | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.shape, self.fill = tuple(shape), fill

    def build(self, input_shape: Sequence[int]) -> None:
        """Unlike the variables of the other fixed layers, this one trains."""
        start = np.full(self.shape, self.fill or 0, np.float32)
        self.kernel = self.add_weight(
            name="kernel", shape=self.shape, initializer=lambda *_, **__: tf.constant(start)
        )

    @staticmethod
    def compute(inputs: tf.Tensor, *, kernel: tf.Tensor, **settings: object) -> tf.Tensor:
        """The same weights for all examples."""
        return tf.expand_dims(kernel, 0)


@keras.saving.register_keras_serializable("tfpacbayes")
class Weights(_Weights, keras.layers.Layer):
    """For a Keras 3 model."""


@tf_keras.saving.register_keras_serializable("tfpacbayes")
class TfKerasWeights(_Weights, TfKerasOnly, tf_keras.layers.Layer):
    """For a `tf_keras` model."""
