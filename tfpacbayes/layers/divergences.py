"""A mixture prior's KL as the divergence function of a stock TensorFlow Probability layer."""

from __future__ import annotations

import traceback
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
import tf_keras
from tensorflow_probability import distributions

from tfpacbayes.bounds.priors import Mixture
from tfpacbayes.bounds.priors.gaussian_mixture import (
    Components,
    check_group,
    check_mixture,
    differentiable_kl,
)
from tfpacbayes.checks import check_count


@tf_keras.saving.register_keras_serializable("tfpacbayes")
class MixtureDivergence:
    """The KL from a stock layer's Gaussian posterior to a `Mixture`, bounded from above.

    It ignores the layer's own prior. `convert` keeps the mixture as the prior to certify.

    Example:
        divergence = MixtureDivergence(weights=[0.99, 0.01], stddevs=[0.01, 0.2], sample_size=n)
        tfp.layers.DenseFlipout(10, kernel_divergence_fn=divergence)

    Args:
        weights: As for `Mixture`.
        stddevs: As for `Mixture`. Pass a `tf.Variable` for one that changes.
        means: As for `Mixture`.
        group: As for `Mixture`.
        sample_size: The number of training examples, which the KL is divided by. `fit` needs it,
            because it adds the KL to the mean loss of one example.
    """

    def __init__(
        self,
        *,
        weights: Sequence[float],
        stddevs: Sequence[float | tf.Variable],
        means: Sequence[float] | None = None,
        group: str | None = None,
        sample_size: int | None = None,
    ) -> None:
        check_mixture(weights, tf.nest.map_structure(tf_keras.backend.get_value, stddevs), means)
        check_group(group)
        if sample_size is not None:
            check_count("sample_size", sample_size, minimum=1)
        self.weights = list(map(float, weights))
        self.stddevs = list(stddevs)
        self.means = None if means is None else list(map(float, means))
        self.group = group
        self.sample_size = None if sample_size is None else int(sample_size)

    @property
    def prior(self) -> Mixture:
        """The mixture, with each variable at its present value."""
        each = Components(self.weights, list(map(float, self.stddevs)), self.means).each()
        weights, stddevs, means = zip(*(one for one in each if one[0] > 0), strict=True)
        return Mixture(weights, stddevs, means if self.means else None, self.group)

    @tf.autograph.experimental.do_not_convert
    def __call__(
        self, posterior: distributions.Distribution, prior: object = None, sample: object = None
    ) -> tf.Tensor:
        """Returns the bound, summed over the weights of `posterior`, over `sample_size`."""
        if self.sample_size is None and _is_inside_fit():
            raise ValueError(
                "fit would add the whole KL to the loss of one example, and the model would learn "
                "nothing. Pass MixtureDivergence(..., sample_size=len(x)), or sample_size=1 if "
                "your own training step divides the KL."
            )
        while isinstance(posterior, distributions.Independent):
            posterior = posterior.distribution
        if not isinstance(posterior, distributions.Normal):
            raise TypeError(
                f"Expected a Normal posterior, received {type(posterior).__name__}, whose KL to a "
                "mixture may be infinite. Use tfp.layers.default_mean_field_normal_fn()."
            )
        mean, stddev = posterior.mean(), posterior.stddev()
        components = Components(self.weights, self.stddevs, self.means)
        kl = differentiable_kl(tf, mean, stddev, tf.math.log(stddev), components, self.group)
        return kl / (self.sample_size or 1)

    def get_config(self) -> dict[str, Any]:
        """Returns the arguments, with each variable at its present value."""
        return {**vars(self), "stddevs": list(map(float, self.stddevs))}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> MixtureDivergence:
        """Undoes `get_config`."""
        return cls(**config)


def _is_inside_fit() -> bool:
    """A loop of one's own divides the KL itself, and Keras tells a layer nothing of its caller."""
    return any(
        frame.f_code.co_name == "fit" and isinstance(frame.f_locals.get("self"), tf_keras.Model)
        for frame, _ in traceback.walk_stack(None)
    )
