"""A faster input gradient for wide convolutions.

On a CPU, TensorFlow's own takes up to seven times as long as the convolution when images are small
and channels many, as in the last stages of a ResNet. At stride 1 the same gradient is a convolution
with the flipped kernel.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

# Below this, TensorFlow's gradient is about as fast.
_FEWEST_CHANNELS = 64


@contextlib.contextmanager
def fast_input_gradients(net: Any) -> Iterator[None]:
    """Within this context, the suitable convolutions of `net` have no gradient for their kernel."""
    layers = [layer for layer in net._flatten_layers() if _is_suitable(layer)]
    try:
        for layer in layers:
            vars(layer)["convolution_op"] = _convolve
        yield
    finally:
        for layer in layers:
            vars(layer).pop("convolution_op", None)


def _is_suitable(layer: Any) -> bool:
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


def _convolve(inputs: Any, kernel: Any) -> Any:
    kernel = tf.cast(tf.convert_to_tensor(kernel), inputs.dtype)

    @tf.custom_gradient
    def convolve(x: Any) -> Any:
        def gradient(upstream: Any) -> Any:
            flipped = tf.transpose(tf.reverse(kernel, [0, 1]), [0, 1, 3, 2])
            return tf.nn.conv2d(upstream, flipped, 1, "SAME")

        return tf.nn.conv2d(x, kernel, 1, "SAME"), gradient

    return convolve(inputs)
