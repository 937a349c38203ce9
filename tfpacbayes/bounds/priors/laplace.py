"""Laplace's prior, whose KL from a Gaussian has a closed form.

KL(N(d, s^2) || Laplace(0, b)) = log 2b + E|w| / b - log(2 pi e s^2) / 2
E|w| = s sqrt(2 / pi) exp(-d^2 / 2s^2) + d erf(d / (s sqrt 2))
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from types import ModuleType

import numpy as np

from tfpacbayes.bounds import lattice
from tfpacbayes.bounds.priors.gaussian import Gaussian
from tfpacbayes.bounds.priors.prior import Array, Prior, Tensor

_UNIT_ENTROPY = math.log(2 * math.pi * math.e) / 2
_Elementwise = Callable[[Tensor], Tensor]


@dataclasses.dataclass(frozen=True)
class Laplace(Prior):
    """An independent Laplace distribution for each weight, around zero or around learned weights.

    A large weight costs less than under a Gaussian. But no Gaussian posterior equals it, so every
    weight costs at least 0.048 nats, and it suits small layers.

    Example:
        model = convert(net, prior=Laplace(scale=0.05))

    Args:
        scale: The mean distance from the centre, rounded to three significant digits. By default
            each kernel and each bias learns the one that minimises its KL, and pays 9 nats.
    """

    scale: float | None = None

    family = "laplace"
    lattice_fields = ("scale",)

    @property
    def fitted_numbers(self) -> int:
        return 1 if self.scale is None else 0

    def kl(self, offset: Array, stddev: Array, fan_in: int) -> float:
        distances, scale = self._distances_and_scale(offset, stddev)
        return float((distances / scale + np.log(2 * scale / stddev) - _UNIT_ENTROPY).sum())

    def log_ratio(self, offset: Array, stddev: Array, noise: Array, fan_in: int) -> float:
        _, scale = self._distances_and_scale(offset, stddev)
        exponents = np.abs(offset + stddev * noise) / scale - noise**2 / 2
        return float((exponents + np.log(math.sqrt(2 / math.pi) * scale / stddev)).sum())

    def initial_stddev(self, fan_in: int) -> float:
        return self.scale or Gaussian().initial_stddev(fan_in)

    @staticmethod
    def kl_sums(
        tf: ModuleType, offset: Tensor, stddev: Tensor, log_stddev: Tensor, numbers: Tensor
    ) -> tuple[Tensor, ...]:
        # The floor keeps exp away from subnormal numbers, which are slow.
        distances = _mean_distance(
            offset, stddev, lambda t: tf.exp(tf.maximum(t, -30)), tf.math.erf
        )
        return tf.reduce_sum(distances), tf.reduce_sum(log_stddev)

    def kl_from_sums(self, tf: ModuleType, sums: Sequence[Tensor], size: int) -> Tensor:
        distances, logs = sums
        scale = self.scale or distances / size
        return distances / scale + size * (tf.math.log(2 * scale) - _UNIT_ENTROPY) - logs

    def fitted_to(self, offset: Array, stddev: Array) -> Laplace:
        return dataclasses.replace(self, scale=self._distances_and_scale(offset, stddev)[1])

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], fan_in: int | None) -> Array:
        if self.scale is None:
            raise ValueError(
                "Laplace() learns its scale in training, so it has no draws yet. Give it one, "
                "such as Laplace(0.1)."
            )
        return rng.laplace(0, self.scale, shape)

    def _distances_and_scale(self, offset: Array, stddev: Array) -> tuple[Array, float]:
        from scipy import special  # Slow to import, and reading a certificate must be quick.

        distances = _mean_distance(offset, stddev, np.exp, special.erf)
        return distances, self.scale or lattice.nearest(distances.mean())


def _mean_distance(offset: Tensor, stddev: Tensor, exp: _Elementwise, erf: _Elementwise) -> Tensor:
    """E|w| for each weight, by NumPy's functions or by TensorFlow's."""
    ratio = offset / (stddev * math.sqrt(2))
    return stddev * math.sqrt(2 / math.pi) * exp(-ratio * ratio) + offset * erf(ratio)
