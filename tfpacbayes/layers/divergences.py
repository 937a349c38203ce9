"""Differentiable KL divergences for training. Certificates recompute them in float64."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import tensorflow as tf
import tf_keras
from tensorflow_probability import distributions

from tfpacbayes.bounds.divergences import check_mixture


@tf_keras.saving.register_keras_serializable("tfpacbayes")
class MixtureDivergence:
    """The KL from a Gaussian posterior to a mixture of zero-mean Gaussians, bounded from above.

    For each weight, `KL(q || sum_j p_j N(0, s_j^2)) <= -log sum_j p_j exp(-KL(q || N(0, s_j^2)))`.
    It fits a stock TensorFlow Probability layer, whose own prior it ignores:

    ```python
    divergence = MixtureDivergence(weights=[0.99, 0.01], stddevs=[0.01, 0.2])
    tfp.layers.DenseFlipout(10, kernel_divergence_fn=divergence)
    ```

    Args:
        weights: The probabilities p_j, which sum to 1.
        stddevs: The standard deviations s_j. Pass a `tf.Variable` for one that changes.
    """

    def __init__(self, *, weights: Sequence[float], stddevs: Sequence[float | tf.Variable]) -> None:
        check_mixture(weights, [float(stddev) for stddev in stddevs])
        self.weights = [float(weight) for weight in weights]
        self.stddevs = list(stddevs)

    def __call__(
        self, posterior: distributions.Distribution, prior: object = None, sample: object = None
    ) -> tf.Tensor:
        """Returns the bound, summed over the weights of `posterior`."""
        while isinstance(posterior, distributions.Independent):
            posterior = posterior.distribution
        if not isinstance(posterior, distributions.Normal):
            raise TypeError(
                f"Expected a Normal posterior, received {type(posterior).__name__}, whose KL to a "
                "mixture may be infinite. Use tfp.layers.default_mean_field_normal_fn()."
            )
        mean, stddev = posterior.mean(), posterior.stddev()
        return mixture_kl(mean, stddev, tf.math.log(stddev), self.weights, self.stddevs)

    def get_config(self) -> dict[str, list[float]]:
        """Returns the arguments, with each variable at its present value."""
        return {"weights": self.weights, "stddevs": [float(stddev) for stddev in self.stddevs]}

    @classmethod
    def from_config(cls, config: dict[str, list[float]]) -> MixtureDivergence:
        """Undoes `get_config`."""
        return cls(**config)


def kl_sums(
    offset: tf.Tensor, stddev: tf.Tensor, log_stddev: tf.Tensor, mixture: tf.Tensor | None
) -> tuple[tf.Tensor, ...]:
    """The sums over a tensor's weights: the two for `gaussian_kl`, or the KL to a mixture."""
    if mixture is None:
        return tf.reduce_sum(tf.square(offset) + tf.square(stddev)), tf.reduce_sum(log_stddev)
    parameters = tf.unstack(mixture, 4)
    return (mixture_kl(offset, stddev, log_stddev, parameters[:2], parameters[2:]),)


def gaussian_kl(
    squares: tf.Tensor, logs: tf.Tensor, size: int, prior_stddev: float | None
) -> tf.Tensor:
    """The KL of one tensor to a Gaussian. Without `prior_stddev`, to the nearest Gaussian."""
    if prior_stddev is None:
        return tf.math.log(squares / size) * (size / 2) - logs
    return squares * (0.5 / prior_stddev**2) + size * (math.log(prior_stddev) - 0.5) - logs


def pruned_kl(mean: tf.Tensor, log_stddev: tf.Tensor, mask: tf.Tensor, size: int) -> tf.Tensor:
    """The KL to the nearest prior over `size` weights whose spike has width zero."""
    kept = tf.reduce_sum(mask)
    squares = tf.reduce_sum(mask * (tf.square(mean) + tf.exp(2 * log_stddev)))
    values = tf.math.xlogy(kept / 2, squares / tf.maximum(kept, 1))
    places = tf.math.xlogy(kept, kept / size) + tf.math.xlog1py(size - kept, -kept / size)
    return values - tf.reduce_sum(mask * log_stddev) - places


def mixture_kl(
    offset: tf.Tensor,
    stddev: tf.Tensor,
    log_stddev: tf.Tensor,
    weights: Sequence[float | tf.Tensor],
    prior_stddevs: Sequence[float | tf.Tensor],
) -> tf.Tensor:
    """MacAulay's upper bound on the KL of one tensor to a mixture."""
    second_moment = tf.square(offset) + tf.square(stddev)
    scales = [tf.cast(scale, offset.dtype) for scale in prior_stddevs]
    terms = [
        tf.math.log(weight / scale) - second_moment * (0.5 / tf.square(scale))
        for weight, scale in zip(weights, scales, strict=True)
        if tf.is_tensor(weight) or weight > 0
    ]
    largest = tf.stop_gradient(functools.reduce(tf.maximum, terms))
    # The floor keeps exp away from subnormal numbers, which are slow.
    total = functools.reduce(tf.add, (tf.exp(tf.maximum(term - largest, -30)) for term in terms))
    return -tf.reduce_sum(largest + tf.math.log(total) + log_stddev + 0.5)
