"""A Bayesian layer's posterior as named tensors, each with its own KL, in float64."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfpacbayes.bounds.priors import Prior, prior_from_config
from tfpacbayes.graph.blueprint import LayerSpec


@dataclasses.dataclass(frozen=True)
class DiagonalGaussian:
    """One kernel or bias whose weights are independent."""

    prior: Prior
    mean: NDArray[np.float32]
    log_stddev: NDArray[np.float32]
    centre: NDArray[np.float32] | None  # The prior's, unless that is zero.
    fan_in: int

    @property
    def offset(self) -> NDArray[np.float64]:
        """The means, measured from the prior's centre."""
        return self.mean.astype(np.float64) - (0 if self.centre is None else self.centre)

    @property
    def stddev(self) -> NDArray[np.float64]:
        """The very scales that the sampler uses."""
        return np.asarray(tf.exp(self.log_stddev), np.float64)

    def kl(self) -> float:
        """KL(posterior || prior), or an upper bound on it."""
        return self.prior.kl(self.offset, self.stddev, self.fan_in)

    def draw(self, generator: np.random.RandomState) -> tuple[NDArray[np.float32], float]:
        """One draw w, rounded to float32, and log Q(w)/P(w) before the rounding."""
        stddev = np.exp(self.log_stddev.astype(np.float64))
        noise = generator.standard_normal(self.mean.shape)
        log_ratio = self.prior.log_ratio(self.offset, stddev, noise, self.fan_in)
        return (self.mean + stddev * noise).astype(np.float32), log_ratio


def random_tensors(
    spec: LayerSpec, values: Mapping[str, NDArray[np.float32]]
) -> dict[str, DiagonalGaussian]:
    """A Bayesian layer's tensors by name."""
    prior = prior_from_config(spec.settings["prior"])
    fan_in = math.prod(values["kernel_mean"].shape[:-1])
    return {
        name: DiagonalGaussian(
            prior,
            values[f"{name}_mean"],
            values[f"{name}_log_stddev"],
            values.get(f"{name}_centre"),
            fan_in,
        )
        for name in (("kernel", "bias") if spec.settings.get("use_bias") else ("kernel",))
    }
