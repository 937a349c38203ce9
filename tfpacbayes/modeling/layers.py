"""The five Bayesian layers: dense or convolutional, by three gradient estimators.

They take the stock layer's shape and activation arguments, and these in place of its functions:
`prior` (default `Gaussian()`), `use_bias`, and `seed` for the initialisation and the noise.
"""

from __future__ import annotations

import tensorflow as tf
import tf_keras
from tensorflow_probability import layers as tfp_layers

from tfpacbayes.modeling.bayesian_layer import BayesianLayer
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


class BayesianDense(BayesianLayer):
    """A kernel that multiplies the last axis."""

    SHAPE_ARGUMENTS = ("units",)

    def _kernel_shape(self, channels: int) -> tuple[int, ...]:
        return (channels, self.units)

    def apply_kernel(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        """The layer's linear map, for one given kernel."""
        return inputs @ kernel if inputs.shape.rank == 2 else tf.tensordot(inputs, kernel, 1)


class BayesianConvolution(BayesianLayer):
    """A kernel that slides over an image."""

    SHAPE_ARGUMENTS = ("filters", "kernel_size", "strides", "padding", "dilation_rate")

    def _kernel_shape(self, channels: int) -> tuple[int, ...]:
        return (*self.kernel_size, channels, self.filters)

    def apply_kernel(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        """The layer's linear map, for one given kernel."""
        return tf.nn.convolution(
            inputs, kernel, list(self.strides), self.padding.upper(), None, list(self.dilation_rate)
        )


class _Reparameterization(BayesianLayer):
    def _sample_outputs(self, inputs: tf.Tensor, noise: Noise) -> tf.Tensor:
        kernel = self.kernel_mean + _perturbation(self.kernel_log_stddev, noise)
        outputs = self.apply_kernel(inputs, kernel)
        if self.use_bias:
            outputs += self.bias_mean + _perturbation(self.bias_log_stddev, noise)
        return outputs


class _Flipout(BayesianLayer):
    def _sample_outputs(self, inputs: tf.Tensor, noise: Noise) -> tf.Tensor:
        outputs = self.apply_kernel(inputs, self.kernel_mean)
        flipped = inputs * noise.signs(inputs)
        change = self.apply_kernel(flipped, _perturbation(self.kernel_log_stddev, noise))
        if self.use_bias:
            outputs += self.bias_mean
            change += _perturbation(self.bias_log_stddev, noise)
        return outputs + change * noise.signs(change)


@_register
class DenseReparameterization(
    _Reparameterization, BayesianDense, tfp_layers.DenseReparameterization
):
    """A dense layer that draws one set of weights for each batch."""


@_register
class DenseFlipout(_Flipout, BayesianDense, tfp_layers.DenseFlipout):
    """A dense layer that draws once for each batch, and flips signs for each example."""


@_register
class DenseLocalReparameterization(BayesianDense, tfp_layers.DenseLocalReparameterization):
    """A dense layer that draws each example's outputs directly: the least noisy gradients.

    That equals drawing the weights only on flat inputs, and when the layer is used once.
    """

    def _sample_outputs(self, inputs: tf.Tensor, noise: Noise) -> tf.Tensor:
        mean = self.apply_kernel(inputs, self.kernel_mean)
        variance = self.apply_kernel(tf.square(inputs), tf.square(tf.exp(self.kernel_log_stddev)))
        if self.use_bias:
            mean += self.bias_mean
            variance += tf.square(tf.exp(self.bias_log_stddev))
        return mean + tf.sqrt(variance + _VARIANCE_FLOOR) * noise.normal(tf.shape(mean))


@_register
class Convolution2DReparameterization(
    _Reparameterization, BayesianConvolution, tfp_layers.Convolution2DReparameterization
):
    """A convolution that draws one set of weights for each batch."""


@_register
class Convolution2DFlipout(_Flipout, BayesianConvolution, tfp_layers.Convolution2DFlipout):
    """A convolution that draws once for each batch, and flips signs for each example."""


def _perturbation(log_stddev: tf.Variable, noise: Noise) -> tf.Tensor:
    return tf.exp(log_stddev) * noise.normal(log_stddev.shape)
