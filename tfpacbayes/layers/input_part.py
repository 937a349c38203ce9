"""Inside a converted model, several inputs travel as one row. This layer takes one back out."""

from __future__ import annotations

import math
from typing import Any

import tensorflow as tf
import tf_keras

from tfpacbayes.data.schema import NamedShapes


def compute(rows: tf.Tensor, *, inputs: NamedShapes, index: int) -> tf.Tensor:
    """Input number `index`, in its own shape."""
    start = sum(math.prod(shape) for _, shape in inputs[:index])
    shape = tuple(inputs[index][1])
    return tf.reshape(rows[:, start : start + math.prod(shape)], [-1, *shape])


@tf_keras.saving.register_keras_serializable("tfpacbayes")
class InputPart(tf_keras.layers.Layer):
    """Returns input number `index`. `inputs` has the name and the shape of each, in order."""

    def __init__(self, *, inputs: NamedShapes, index: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.inputs = tuple((str(name), tuple(shape)) for name, shape in inputs)
        self.index = index

    @tf.autograph.experimental.do_not_convert  # There is nothing to convert, and trying is slow.
    def call(self, rows: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        return compute(rows, inputs=self.inputs, index=self.index)

    def get_config(self) -> dict[str, Any]:
        inputs = [[name, list(shape)] for name, shape in self.inputs]
        return {**super().get_config(), "inputs": inputs, "index": self.index}
