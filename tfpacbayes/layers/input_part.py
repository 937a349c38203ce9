"""Inside a converted model, several inputs travel as one row. This layer takes one back out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
import tf_keras


@tf_keras.saving.register_keras_serializable("tfpacbayes")
class InputPart(tf_keras.layers.Layer):
    """Returns input number `index`. `inputs` has the name and the shape of each, in order."""

    def __init__(self, *, inputs: Sequence[Sequence[Any]], index: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.inputs = tuple((str(name), tuple(shape)) for name, shape in inputs)
        self.index = index

    @tf.autograph.experimental.do_not_convert  # There is nothing to convert, and trying is slow.
    def call(self, rows: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        start = sum(math.prod(shape) for _, shape in self.inputs[: self.index])
        shape = tuple(self.inputs[self.index][1])
        return tf.reshape(rows[:, start : start + math.prod(shape)], [-1, *shape])

    def get_config(self) -> dict[str, Any]:
        inputs = [[name, list(shape)] for name, shape in self.inputs]
        return {**super().get_config(), "inputs": inputs, "index": self.index}
