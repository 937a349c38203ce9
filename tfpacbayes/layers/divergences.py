"""A mixture prior's KL as the divergence function of a stock TensorFlow Probability layer."""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf
import tf_keras
from tensorflow_probability import distributions

from tfpacbayes.bounds.priors.spike_and_slab import check_mixture, differentiable_mixture_kl


@tf_keras.saving.register_keras_serializable("tfpacbayes")
class MixtureDivergence:
    """The KL from a Gaussian posterior to a mixture of zero-mean Gaussians, bounded from above.

    For each weight, `KL(q || sum_j p_j N(0, s_j^2)) <= -log sum_j p_j exp(-KL(q || N(0, s_j^2)))`.
    It fits a stock TensorFlow Probability layer, whose own prior it ignores:

    Example:
        divergence = MixtureDivergence(weights=[0.99, 0.01], stddevs=[0.01, 0.2])
        tfp.layers.DenseFlipout(10, kernel_divergence_fn=divergence)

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
        log_stddev = tf.math.log(stddev)
        return differentiable_mixture_kl(tf, mean, stddev, log_stddev, self.weights, self.stddevs)

    def get_config(self) -> dict[str, list[float]]:
        """Returns the arguments, with each variable at its present value."""
        return {"weights": self.weights, "stddevs": [float(stddev) for stddev in self.stddevs]}

    @classmethod
    def from_config(cls, config: dict[str, list[float]]) -> MixtureDivergence:
        """Undoes `get_config`."""
        return cls(**config)
