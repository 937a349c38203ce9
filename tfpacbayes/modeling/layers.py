"""The five Bayesian layers: dense or convolutional, by three gradient estimators.

They take the stock layer's shape and activation arguments, and these in place of its functions:
`prior` (default `Gaussian()`), `use_bias`, and `seed` for the initialisation and the noise.
"""

from __future__ import annotations

from collections.abc import Callable

import tensorflow as tf
import tf_keras
from tensorflow_probability import layers as tfp_layers

from tfpacbayes.modeling import fusion
from tfpacbayes.modeling.bayesian_layer import BayesianLayer, Form
from tfpacbayes.modeling.noise import Noise

NAMES = (
    "Convolution2DFlipout",
    "Convolution2DReparameterization",
    "DenseFlipout",
    "DenseLocalReparameterization",
    "DenseReparameterization",
)
_register = tf_keras.saving.register_keras_serializable("tfpacbayes")
# Without it the square root has no gradient on an all-zero row.
_VARIANCE_FLOOR = 1e-16
Scatter = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


class BayesianDense(BayesianLayer):
    """A kernel that multiplies the last axis."""

    SHAPE_ARGUMENTS = ("units",)

    def _kernel_shape(self, channels: int) -> tuple[int, ...]:
        return (channels, self.units)

    def apply_kernel(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        return inputs @ kernel if inputs.shape.rank == 2 else tf.tensordot(inputs, kernel, 1)


class BayesianConvolution(BayesianLayer):
    """A kernel that slides over an image."""

    SHAPE_ARGUMENTS = ("filters", "kernel_size", "strides", "padding", "dilation_rate")

    def _kernel_shape(self, channels: int) -> tuple[int, ...]:
        return (*self.kernel_size, channels, self.filters)

    def apply_kernel(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        return tf.nn.convolution(
            inputs, kernel, list(self.strides), self.padding.upper(), None, list(self.dilation_rate)
        )


class _Reparameterization(BayesianLayer):
    def _sample_outputs(self, inputs: tf.Tensor, noise: Noise) -> tf.Tensor:
        outputs = self.apply_kernel(inputs, *self._drawn("kernel", _weights, noise))
        if self.use_bias:
            outputs = tf.nn.bias_add(outputs, *self._drawn("bias", _weights, noise))
        return self.activation(outputs)


class _TwoMaps(BayesianLayer):
    """An estimator that adds noise to the mean outputs, from a second linear map."""

    def _two_maps(
        self, inputs: tf.Tensor, second_inputs: tf.Tensor, form: Form, noise: Noise | None = None
    ) -> list[tf.Tensor]:
        kernels = self._drawn("kernel", form, noise)
        outputs = list(map(self.apply_kernel, (inputs, second_inputs), kernels))
        if self.use_bias:
            return list(map(tf.nn.bias_add, outputs, self._drawn("bias", form, noise)))
        return outputs

    def _activated(
        self, scatter: Scatter, mean: tf.Tensor, spread: tf.Tensor, noise: tf.Tensor
    ) -> tf.Tensor:
        run = fusion.fused if self._fuses() else fusion.plain
        relu = self.activation is tf_keras.activations.relu
        learned = {"mean": mean, "spread": spread}
        (outputs,) = run(_outputs, learned, {"noise": noise}, scatter=scatter, relu=relu)
        return outputs if relu else self.activation(outputs)


class _Flipout(_TwoMaps):
    def _sample_outputs(self, inputs: tf.Tensor, noise: Noise) -> tf.Tensor:
        outputs, change = self._two_maps(inputs, inputs * noise.signs(inputs), _perturbation, noise)
        return self._activated(_flipped, outputs, change, noise.signs(change))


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
        mean, variance = self._two_maps(inputs, tf.square(inputs), _moments)
        return self._activated(_gaussian, mean, variance, noise.normal(mean))


@_register
class Convolution2DReparameterization(
    _Reparameterization, BayesianConvolution, tfp_layers.Convolution2DReparameterization
):
    """A convolution that draws one set of weights for each batch."""


@_register
class Convolution2DFlipout(_Flipout, BayesianConvolution, tfp_layers.Convolution2DFlipout):
    """A convolution that draws once for each batch, and flips signs for each example."""


def _weights(mean: tf.Tensor, stddev: tf.Tensor, noise: tf.Tensor) -> tuple[tf.Tensor]:
    return (mean + stddev * noise,)


def _perturbation(mean: tf.Tensor, stddev: tf.Tensor, noise: tf.Tensor) -> tuple[tf.Tensor, ...]:
    return mean, stddev * noise


def _moments(mean: tf.Tensor, stddev: tf.Tensor) -> tuple[tf.Tensor, ...]:
    return mean, tf.square(stddev)


def _flipped(change: tf.Tensor, signs: tf.Tensor) -> tf.Tensor:
    return change * signs


def _gaussian(variance: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
    return tf.sqrt(variance + _VARIANCE_FLOOR) * noise


def _outputs(
    mean: tf.Tensor, spread: tf.Tensor, noise: tf.Tensor, scatter: Scatter, relu: bool
) -> tuple[tf.Tensor]:
    outputs = mean + scatter(spread, noise)
    return (tf.nn.relu(outputs) if relu else outputs,)
