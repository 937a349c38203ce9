"""The Bayesian layers: dense, convolutional or an embedding, by three gradient estimators."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
import tf_keras
from tensorflow_probability import layers as tfp_layers

from tfpacbayes.layers.bayesian_layer import BayesianLayer
from tfpacbayes.layers.call_mode import Form, Noise, Scatter, call_mode

_register = tf_keras.saving.register_keras_serializable("tfpacbayes")
# Without it the square root has no gradient on an all-zero row.
_VARIANCE_FLOOR = 1e-16
_LEAST_FAN_IN = 64


class BayesianDense(BayesianLayer):
    """A kernel that multiplies the last axis."""

    SHAPE_ARGUMENTS = ("units",)

    def _kernel_shape(self, channels: int) -> tuple[int, ...]:
        return (channels, self.units)

    def apply_kernel(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        return inputs @ kernel if inputs.shape.rank == 2 else tf.tensordot(inputs, kernel, 1)


class BayesianConvolution(BayesianLayer):
    """A kernel that slides over a sequence, an image or a volume."""

    SHAPE_ARGUMENTS = ("filters", "kernel_size", "strides", "padding", "dilation_rate")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # The stock layers refuse causal padding, which we add ourselves.
        causal = kwargs.get("padding") == "causal" and "1D" in type(self).__name__
        super().__init__(*args, **({**kwargs, "padding": "valid"} if causal else kwargs))
        if causal:
            self.padding = "causal"

    def _kernel_shape(self, channels: int) -> tuple[int, ...]:
        return (*self.kernel_size, channels, self.filters)

    def apply_kernel(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        inputs, padding = self.pad(inputs)
        strides, rates = list(self.strides), list(self.dilation_rate)
        return tf.nn.convolution(inputs, kernel, strides, padding, None, rates)

    def pad(self, inputs: tf.Tensor) -> tuple[tf.Tensor, str]:
        """The inputs, and the padding that TensorFlow's operations must still add."""
        if self.padding != "causal":
            return inputs, self.padding.upper()
        before = self.dilation_rate[0] * (self.kernel_size[0] - 1)
        return tf.pad(inputs, [[0, 0], [before, 0], [0, 0]]), "VALID"


class _Table(tf_keras.layers.Layer):
    """Stands where the other layers have a stock one, and so takes the same arguments."""

    def __init__(self, input_dim: int, output_dim: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.input_dim, self.output_dim = int(input_dim), int(output_dim)


class _Reparameterization(BayesianLayer):
    def _sample_outputs(self, inputs: tf.Tensor, noise: Noise) -> tf.Tensor:
        outputs = self.apply_kernel(inputs, *self._weights_as("kernel", _one_draw, noise))
        if self.use_bias:
            outputs = tf.nn.bias_add(outputs, *self._weights_as("bias", _one_draw, noise))
        return self.activation(outputs)


class _KernelAlone(_Reparameterization):
    """It has no bias and no activation, and TensorFlow Probability has no such layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs, use_bias=False)
        self.activation = tf_keras.activations.linear

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        del config["activation"], config["use_bias"]
        return config


class _TwoMaps(BayesianLayer):
    """An estimator that adds noise to the mean outputs, from a second linear map."""

    def _two_maps(
        self, inputs: tf.Tensor, second_inputs: tf.Tensor, form: Form, noise: Noise | None = None
    ) -> list[tf.Tensor]:
        kernels = self._weights_as("kernel", form, noise)
        outputs = list(map(self.apply_kernel, (inputs, second_inputs), kernels))
        if self.use_bias:
            return list(map(tf.nn.bias_add, outputs, self._weights_as("bias", form, noise)))
        return outputs

    def _noisy_outputs(
        self, scatter: Scatter, mean: tf.Tensor, spread: tf.Tensor, noise: tf.Tensor
    ) -> tf.Tensor:
        lent = call_mode().shortcuts
        if lent:
            return lent.noisy_outputs(self, scatter, mean, spread, noise)
        return self.activation(mean + scatter(spread, noise))


class _Flipout(_TwoMaps):
    def _sample_outputs(self, inputs: tf.Tensor, noise: Noise) -> tf.Tensor:
        flipped_inputs = inputs * noise.signs(inputs)
        outputs, change = self._two_maps(inputs, flipped_inputs, _perturbation, noise)
        return self._noisy_outputs(_flip_signs, outputs, change, noise.signs(change))


@_register
class DenseReparameterization(
    _Reparameterization, BayesianDense, tfp_layers.DenseReparameterization
):
    """A dense layer that draws one set of weights for each batch."""


@_register
class DenseFlipout(_Flipout, BayesianDense, tfp_layers.DenseFlipout):
    """A dense layer that draws once for each batch, and flips signs for each example."""


@_register
class DenseLocalReparameterization(
    _TwoMaps, BayesianDense, tfp_layers.DenseLocalReparameterization
):
    """A dense layer that draws each example's outputs directly: the least noisy gradients.

    That equals drawing the weights only on flat inputs, and when the layer is used once.
    """

    def _sample_outputs(self, inputs: tf.Tensor, noise: Noise) -> tf.Tensor:
        lent = call_mode().shortcuts
        tied = lent and lent.tied_moments(self, inputs)
        mean, variance = tied or self._two_maps(inputs, tf.square(inputs), _moments)
        return self._noisy_outputs(_gaussian, mean, variance, noise.normal(mean))


@_register
class EmbeddingReparameterization(_KernelAlone, _Table):
    """An embedding that draws one table for each batch. It has no bias and no activation."""

    SHAPE_ARGUMENTS = ("input_dim", "output_dim")

    def apply_kernel(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        return tf.gather(kernel, tf.cast(inputs, tf.int32))

    def _kernel_shape(self, channels: int) -> tuple[int, ...]:
        return (self.input_dim, self.output_dim)


@_register
class WeightsReparameterization(_KernelAlone):
    """`Weights` that are drawn once for each batch."""

    SHAPE_ARGUMENTS = ("shape", "fill")

    def __init__(self, *, shape: Sequence[int], fill: int | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.shape, self.fill = tuple(shape), fill

    def apply_kernel(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        return tf.expand_dims(kernel, 0)

    def _kernel_shape(self, channels: int) -> tuple[int, ...]:
        return self.shape

    def _initial_stddev(self, kernel_shape: tuple[int, ...]) -> float:
        """A scale or an adapter's B has hardly any fan-in, and would start far too noisy."""
        fan_in = max(math.prod(kernel_shape[:-1]), kernel_shape[-1], _LEAST_FAN_IN)
        return self.prior.initial_stddev(fan_in)


@_register
class Convolution1DReparameterization(
    _Reparameterization, BayesianConvolution, tfp_layers.Convolution1DReparameterization
):
    """A convolution over a sequence that draws one set of weights for each batch."""


@_register
class Convolution1DFlipout(_Flipout, BayesianConvolution, tfp_layers.Convolution1DFlipout):
    """A convolution over a sequence that draws once for each batch, and flips signs."""


@_register
class Convolution2DReparameterization(
    _Reparameterization, BayesianConvolution, tfp_layers.Convolution2DReparameterization
):
    """A convolution that draws one set of weights for each batch."""


@_register
class Convolution2DFlipout(_Flipout, BayesianConvolution, tfp_layers.Convolution2DFlipout):
    """A convolution that draws once for each batch, and flips signs for each example."""


@_register
class Convolution3DReparameterization(
    _Reparameterization, BayesianConvolution, tfp_layers.Convolution3DReparameterization
):
    """A convolution over a volume that draws one set of weights for each batch."""


@_register
class Convolution3DFlipout(_Flipout, BayesianConvolution, tfp_layers.Convolution3DFlipout):
    """A convolution over a volume that draws once for each batch, and flips signs."""


def _one_draw(mean: tf.Tensor, stddev: tf.Tensor, noise: tf.Tensor) -> tuple[tf.Tensor]:
    return (mean + stddev * noise,)


def _perturbation(mean: tf.Tensor, stddev: tf.Tensor, noise: tf.Tensor) -> tuple[tf.Tensor, ...]:
    return mean, stddev * noise


def _moments(mean: tf.Tensor, stddev: tf.Tensor) -> tuple[tf.Tensor, ...]:
    return mean, tf.square(stddev)


def _flip_signs(change: tf.Tensor, signs: tf.Tensor) -> tf.Tensor:
    return change * signs


def _gaussian(variance: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
    return tf.sqrt(variance + _VARIANCE_FLOOR) * noise
