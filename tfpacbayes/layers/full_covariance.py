"""Dense layers whose posterior has a full covariance.

The weights that feed a unit are `kernel_basis` times independent Gaussian coordinates. So a step
is the diagonal layer's, on inputs that are turned into that basis. `fit` chooses it.

Example:
    head = pb.layers.FullDenseLocalReparameterization(10, prior=pb.Gaussian())
"""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf
import tf_keras
from numpy.typing import NDArray
from tensorflow_probability import distributions

from tfpacbayes.bounds.priors import Gaussian, Prior
from tfpacbayes.layers import estimators
from tfpacbayes.layers.call_mode import Noise

_register = tf_keras.saving.register_keras_serializable("tfpacbayes")
MOST_INPUTS = 4096  # For `convert`. The basis then takes 64 MiB.


def check_prior_for_full_covariance(prior: Prior) -> None:
    """Raises ValueError for any but a Gaussian."""
    if not isinstance(prior, Gaussian):
        raise ValueError(
            "A full covariance needs a Gaussian prior: the bound on a mixture's KL holds only "
            'for independent weights. Use Gaussian(), or covariance="diagonal".'
        )


class FullCovariance(estimators.BayesianDense):
    """It has `kernel_coordinates` in place of the variable `kernel_mean`.

    Training takes the basis for orthogonal, and a certificate does not.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        check_prior_for_full_covariance(self.prior)

    @property
    def kernel_mean(self) -> tf.Tensor:
        """The means of the weights themselves."""
        return tf.matmul(self.kernel_basis, self.kernel_coordinates)

    @property
    def kernel_posterior(self) -> distributions.Distribution:
        """The distribution of the kernel's transpose: a row for each unit."""
        scales = tf.transpose(tf.exp(self.kernel_log_stddev))[:, None, :]
        factors = tf.cast(self.kernel_basis * scales, tf.float64)
        lower = tf.linalg.cholesky(tf.matmul(factors, factors, transpose_b=True))
        rows = distributions.MultivariateNormalTriL(
            tf.transpose(self.kernel_mean), tf.cast(lower, tf.float32)
        )
        return distributions.Independent(rows, 1)

    @property
    def has_basis(self) -> bool:
        """Whether `turn_to` has replaced the first basis, which is that of the inputs."""
        return not np.array_equal(self.kernel_basis, np.eye(self.fan_in))

    def build(self, input_shape: tf.TensorShape) -> None:
        """Creates the variables, with the covariance still diagonal."""
        super().build(input_shape)
        self._add_variable("kernel_basis", np.eye(self.fan_in), trainable=False)
        if self.has_centre:
            centre = self.seeded_centre("kernel", (self.fan_in, self.units))
            self._add_variable("turned_centre", centre, trainable=False)

    @tf.autograph.experimental.do_not_convert
    def call(
        self, inputs: tf.Tensor, training: bool | None = None, turned: bool = False
    ) -> tf.Tensor:
        """As for any Bayesian layer. With `turned`, the inputs come from `turn`."""
        if turned:
            return super()._sample_outputs(inputs, self._new_noise())
        return super().call(inputs, training)

    def turn(self, inputs: tf.Tensor) -> tf.Tensor:
        """The inputs' coordinates in the basis."""
        return self.apply_kernel(inputs, self.kernel_basis)

    def turn_to(self, basis: NDArray[np.floating]) -> None:
        """Takes orthonormal columns for its basis. It keeps the means, and any equal scales."""
        change = basis.T @ self.kernel_basis.numpy()
        variances = np.exp(2 * self.kernel_log_stddev.numpy().astype(np.float64))
        self.kernel_log_stddev.assign(np.log(change**2 @ variances) / 2)
        self.kernel_coordinates.assign(change @ self.kernel_coordinates.numpy())
        self.kernel_basis.assign(basis)
        self.finalize_state()

    def finalize_state(self) -> None:
        """Follows a change of the basis or of the prior's centre."""
        if self.has_centre:
            centre = tf.matmul(self.kernel_basis, self.kernel_centre, transpose_a=True)
            self.turned_centre.assign(centre)

    def centre_of(self, part: str) -> tf.Variable:
        return self.turned_centre if part == "kernel" else super().centre_of(part)

    def _name_of_means(self, part: str) -> str:
        return "kernel_coordinates" if part == "kernel" else super()._name_of_means(part)

    def _sample_outputs(self, inputs: tf.Tensor, noise: Noise) -> tf.Tensor:
        return super()._sample_outputs(self.turn(inputs), noise)


@_register
class FullDenseReparameterization(FullCovariance, estimators.DenseReparameterization):
    """`DenseReparameterization` with a full covariance."""


@_register
class FullDenseFlipout(FullCovariance, estimators.DenseFlipout):
    """`DenseFlipout` with a full covariance."""


@_register
class FullDenseLocalReparameterization(FullCovariance, estimators.DenseLocalReparameterization):
    """`DenseLocalReparameterization` with a full covariance."""
