"""The default prior: one Gaussian for each kernel and each bias."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from types import ModuleType

import numpy as np

from tfpacbayes.bounds import lattice
from tfpacbayes.bounds.divergences import gaussian_kl, gaussian_log_ratio
from tfpacbayes.bounds.priors.prior import Array, Prior, Tensor

# Where a learned scale starts, in units of 1/sqrt(fan-in); the kernel itself starts at 1.41.
_INITIAL_RELATIVE_STDDEV = 0.25


@dataclasses.dataclass(frozen=True)
class Gaussian(Prior):
    """An independent Gaussian for each weight, centred on a seeded initialisation.

    Example:
        model = convert(net, prior=Gaussian(0.03))

    Args:
        stddev: One standard deviation for all weights, rounded to three significant digits.
            By default each kernel and each bias learns the one that minimises its KL. Every
            scale costs 9 nats, so give one when there are only a few hundred examples.
        zero_mean: Centres the prior on zero instead, and starts the posterior at the network's
            weights. `certify_linear_nll` needs it; error bounds are usually looser.
    """

    stddev: float | None = None
    zero_mean: bool = dataclasses.field(default=False, kw_only=True)

    family = "gaussian"
    lattice_fields = ("stddev",)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "zero_mean", bool(self.zero_mean))

    @property
    def is_seeded(self) -> bool:
        return not self.zero_mean

    @property
    def takes_centre(self) -> bool:
        return not self.zero_mean

    @property
    def fitted_numbers(self) -> int:
        return 1 if self.stddev is None else 0

    def scale_for(self, offset: Array, stddev: Array) -> float:
        """The stated scale, or else the one on the lattice that suits this posterior."""
        return self.stddev or lattice.nearest(math.sqrt(np.mean(offset**2 + stddev**2)))

    def kl(self, offset: Array, stddev: Array, fan_in: int) -> float:
        return float(gaussian_kl(offset, stddev, 0, self.scale_for(offset, stddev)).sum())

    def log_ratio(self, offset: Array, stddev: Array, noise: Array, fan_in: int) -> float:
        scale = self.scale_for(offset, stddev)
        return float(gaussian_log_ratio(offset, stddev, noise, 0, scale).sum())

    def initial_stddev(self, fan_in: int) -> float:
        return self.stddev or _INITIAL_RELATIVE_STDDEV / math.sqrt(fan_in)

    @staticmethod
    def kl_sums(
        tf: ModuleType, offset: Tensor, stddev: Tensor, log_stddev: Tensor, numbers: Tensor
    ) -> tuple[Tensor, ...]:
        return tf.reduce_sum(tf.square(offset) + tf.square(stddev)), tf.reduce_sum(log_stddev)

    def kl_from_sums(self, tf: ModuleType, sums: Sequence[Tensor], size: int) -> Tensor:
        squares, logs = sums
        if self.stddev is None:  # The KL to the nearest Gaussian.
            return tf.math.log(squares / size) * (size / 2) - logs
        return squares * (0.5 / self.stddev**2) + size * (math.log(self.stddev) - 0.5) - logs

    def fitted_to(self, offset: Array, stddev: Array) -> Gaussian:
        return dataclasses.replace(self, stddev=self.scale_for(offset, stddev))

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], fan_in: int | None) -> Array:
        if self.stddev is None:
            raise ValueError(
                "Gaussian() learns its scale in training, so it has no draws yet. Give it one, "
                "such as Gaussian(0.1); scan_prior_scales suggests a range."
            )
        return np.asarray(self.stddev * rng.standard_normal(shape, dtype=np.float32), np.float64)
