"""A clear refusal where a tf_keras layer or model is put into a Keras 3 model."""

from __future__ import annotations

import keras
import tensorflow as tf


class TfKerasOnly:
    """Comes before the tf_keras class among the bases of a layer or a model."""

    def __call__(self, *args: object, **kwargs: object) -> tf.Tensor:
        """Calls the layer, unless it is given a symbolic tensor of Keras 3."""
        refuse_keras_3_tensors(self, [args, kwargs])
        return super().__call__(*args, **kwargs)  # type: ignore[misc]


def refuse_keras_3_tensors(layer: object, arguments: object) -> None:
    """Raises TypeError if `arguments` holds a symbolic tensor of Keras 3."""
    if any(isinstance(value, keras.KerasTensor) for value in tf.nest.flatten(arguments)):
        raise TypeError(
            f"This {type(layer).__name__} belongs to tf_keras, which TensorFlow Probability's "
            "layers need, but it was called on an input from Keras 3. Build the whole network "
            "from plain Keras 3 layers (with tfpacbayes.Columns or tfpacbayes.Wavelets) and "
            "convert it last, or build all of it with tf_keras.Input and tf_keras.layers."
        )
