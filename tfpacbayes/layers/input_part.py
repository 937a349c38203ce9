"""Inside a converted model, several inputs travel as one row. This layer takes one back out."""

from __future__ import annotations

import math
from typing import Any

import tensorflow as tf
import tf_keras

from tfpacbayes.data.schema import NamedShapes
from tfpacbayes.layers.fixed_layer import FixedLayer


@tf_keras.saving.register_keras_serializable("tfpacbayes")
class InputPart(FixedLayer, tf_keras.layers.Layer):
    """Returns input number `index`. `inputs` has the name and the shape of each, in order."""

    SETTINGS = ("inputs", "index")
    IS_COSTLY = False

    def __init__(self, *, inputs: NamedShapes, index: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.inputs = tuple((str(name), tuple(shape)) for name, shape in inputs)
        self.index = index

    @staticmethod
    def compute(rows: tf.Tensor, *, inputs: NamedShapes, index: int) -> tf.Tensor:
        """Input number `index`, in its own shape."""
        start = sum(math.prod(shape) for _, shape in inputs[:index])
        shape = tuple(inputs[index][1])
        return tf.reshape(rows[:, start : start + math.prod(shape)], [-1, *shape])
