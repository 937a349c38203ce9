"""A faster input gradient for wide convolutions.

On a CPU, TensorFlow's own takes up to seven times as long as the convolution when images are small
and channels many, as in the last stages of a ResNet. At stride 1 the same gradient is a convolution
with the flipped kernel.
"""

from __future__ import annotations

import contextlib

import tensorflow as tf

from tfpacbayes.complexity import keras_internals
from tfpacbayes.graph.keras_types import KerasLayer, KerasModel, KerasVariable

# Below this, TensorFlow's gradient is about as fast.
_FEWEST_CHANNELS = 64


def fast_input_gradients(net: KerasModel) -> contextlib.AbstractContextManager[None]:
    """Within this context, the suitable convolutions of `net` have no gradient for their kernel."""
    layers = [layer for layer in keras_internals.all_layers(net) if _is_suitable(layer)]
    return keras_internals.replacing("convolution_op", layers, lambda layer: _convolve)


def _is_suitable(layer: KerasLayer) -> bool:
    kind = type(layer)  # A subclass may convolve in its own way.
    return (
        kind.__name__ == "Conv2D"
        and kind.__module__.split(".")[0] in ("keras", "tf_keras")
        and "convolution_op" not in vars(layer)
        and layer.built
        and (layer.padding, layer.data_format, layer.groups) == ("same", "channels_last", 1)
        and {*layer.strides, *layer.dilation_rate} == {1}
        and all(size % 2 for size in layer.kernel_size)
        and min(layer.kernel.shape[2:]) >= _FEWEST_CHANNELS
    )


def _convolve(inputs: tf.Tensor, kernel: KerasVariable) -> tf.Tensor:
    kernel = tf.cast(tf.convert_to_tensor(kernel), inputs.dtype)

    @tf.custom_gradient
    def convolve(x: tf.Tensor) -> tuple[tf.Tensor, keras_internals.Method]:
        def gradient(upstream: tf.Tensor) -> tf.Tensor:
            flipped = tf.transpose(tf.reverse(kernel, [0, 1]), [0, 1, 3, 2])
            return tf.nn.conv2d(upstream, flipped, 1, "SAME")

        return tf.nn.conv2d(x, kernel, 1, "SAME"), gradient

    return convolve(inputs)
