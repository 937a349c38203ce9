"""MacAulay's prior: a narrow Gaussian for most weights, and a wide one for the few that matter."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from numbers import Real
from types import ModuleType

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfpacbayes.bounds import lattice
from tfpacbayes.bounds.divergences import as_positive, gaussian_kl, log_density_ratio
from tfpacbayes.bounds.priors.prior import Array, Prior, PriorVariable, Spike, Tensor

_LEAST_WEIGHT, _MOST_WEIGHT = 0.001, 0.999999


@dataclasses.dataclass(frozen=True, kw_only=True)
class SpikeAndSlab(Prior):
    """MacAulay's mixture of a narrow and a wide Gaussian around zero, which favours sparsity.

    The defaults are the paper's. Both scales, and the slab's weight `1 - spike_weight`, are
    rounded to three significant digits.

    Example:
        model = convert(net, prior=SpikeAndSlab(spike_stddev=0.05))

    Args:
        spike_weight: The probability of the spike, p1.
        spike_stddev: The spike's standard deviation, lambda1.
        slab_stddev: The slab's standard deviation, lambda2, times the square root of a layer's
            fan-in. `SlabSchedule` changes it during training.
        learn_scales: Lets each layer learn its own three values during `fit`, from these. That
            costs 27 nats for each layer instead of once.
    """

    spike_weight: float = 0.99
    spike_stddev: float = 0.01
    slab_stddev: float = 4.0
    learn_scales: bool = False

    family = "spike_and_slab"
    lattice_fields = ("spike_weight", "spike_stddev", "slab_stddev")

    def __post_init__(self) -> None:
        weight = self.spike_weight
        if not isinstance(weight, Real) or not _LEAST_WEIGHT <= float(weight) <= _MOST_WEIGHT:
            raise ValueError(
                f"Expected spike_weight between {_LEAST_WEIGHT} and {_MOST_WEIGHT}, received "
                f"{weight!r}. For a single component, use Gaussian()."
            )
        # It is the slab's small weight that lies on the lattice.
        object.__setattr__(self, "spike_weight", round(1 - lattice.nearest(1 - weight), 12))
        for name in ("spike_stddev", "slab_stddev"):
            object.__setattr__(self, name, lattice.snap(getattr(self, name), name))
        object.__setattr__(self, "learn_scales", bool(self.learn_scales))

    def components(self, fan_in: int) -> tuple[list[float], list[float]]:
        """The weights and the standard deviations of the spike and the slab in one layer."""
        return (
            [self.spike_weight, 1 - self.spike_weight],
            [self.spike_stddev, self.slab_stddev / math.sqrt(fan_in)],
        )

    def kl(self, offset: Array, stddev: Array, fan_in: int) -> float:
        return float(mixture_kl(offset, stddev, *self.components(fan_in)).sum())

    def log_ratio(self, offset: Array, stddev: Array, noise: Array, fan_in: int) -> float:
        return log_density_ratio(offset, stddev, noise, *self.components(fan_in))

    def initial_stddev(self, fan_in: int) -> float:
        return self.spike_stddev

    @staticmethod
    def kl_sums(
        tf: ModuleType, offset: Tensor, stddev: Tensor, log_stddev: Tensor, numbers: Tensor
    ) -> tuple[Tensor, ...]:
        values = tf.unstack(numbers, 4)
        return (differentiable_mixture_kl(tf, offset, stddev, log_stddev, values[:2], values[2:]),)

    def variables(self) -> dict[str, PriorVariable]:
        if not self.learn_scales:
            # A Python float would be frozen at tracing, and SlabSchedule changes this.
            return {"slab_stddev": PriorVariable(self.slab_stddev, trainable=False)}
        odds = self.spike_weight / (1 - self.spike_weight)
        logs = np.log([odds, self.spike_stddev, self.slab_stddev])
        return {"mixture_logs": PriorVariable(logs, trainable=True)}

    def training_numbers(
        self, tf: ModuleType, variables: Mapping[str, Tensor], fan_in: int
    ) -> Tensor:
        """The weights of the spike and the slab, then their standard deviations."""
        if self.learn_scales:
            log_odds, log_spike, log_slab = tf.unstack(variables["mixture_logs"])
            weights = [tf.sigmoid(log_odds), tf.sigmoid(-log_odds)]
            spike, slab = tf.exp(log_spike), tf.exp(log_slab)
        else:
            weights, (spike, _) = self.components(fan_in)
            slab = variables["slab_stddev"]
        return tf.stack([*weights, spike, slab / math.sqrt(fan_in)])

    def after_training(self, variables: Mapping[str, Array]) -> SpikeAndSlab:
        if not self.learn_scales:
            return dataclasses.replace(self, slab_stddev=float(variables["slab_stddev"]))
        logs = variables["mixture_logs"]
        if np.isnan(logs).any():
            raise ValueError("its prior's scales are NaN. Train with a smaller learning rate.")
        odds, spike, slab = np.exp(logs.clip(-50, 50))
        return SpikeAndSlab(
            spike_weight=min(max(odds / (1 + odds), _LEAST_WEIGHT), _MOST_WEIGHT),
            spike_stddev=lattice.nearest(spike),
            slab_stddev=lattice.nearest(slab),
        )

    def spike(self, offset: Array, stddev: Array, fan_in: int) -> Spike:
        """It holds a weight whose variational probability of the spike, q1, is above a half.

        In MacAulay's section 4.4, q_j is proportional to p_j exp(-KL(posterior || component j)).
        """
        weights, scales = self.components(fan_in)
        spike, slab = (
            math.log(weight) - gaussian_kl(offset, stddev, 0, scale)
            for weight, scale in zip(weights, scales, strict=True)
        )
        return Spike(spike > slab, *scales)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], fan_in: int | None) -> Array:
        if fan_in is None:
            raise ValueError(
                "SpikeAndSlab scales its slab by a layer's fan-in, and this variable is neither "
                "a kernel nor its bias. Freeze its layer with trainable = False, or use a "
                "Gaussian prior."
            )
        noise = rng.standard_normal(shape, dtype=np.float32)
        _, (spike, slab) = self.components(fan_in)
        return np.asarray(np.where(rng.random(shape) < self.spike_weight, spike, slab) * noise)


def check_mixture(weights: Sequence[float], stddevs: Sequence[float]) -> None:
    """Raises ValueError unless the arguments describe a normalised mixture."""
    if len(weights) != len(stddevs):
        raise ValueError(
            f"Expected one stddev for each of the {len(weights)} weights, received {len(stddevs)}."
        )
    if not (all(weight >= 0 for weight in weights) and abs(math.fsum(weights) - 1) < 1e-12):
        raise ValueError(f"Expected non-negative mixture weights that sum to 1, got {weights}.")
    as_positive("each stddev of the mixture", stddevs)


def mixture_kl(
    mean: ArrayLike,
    stddev: ArrayLike,
    prior_weights: Sequence[float],
    prior_stddevs: Sequence[float],
) -> NDArray[np.float64]:
    """Bounds KL(N(mean, stddev^2) || sum_j p_j N(0, s_j^2)) from above, for each weight.

    The bound is -log sum_j p_j exp(-KL(q || N(0, s_j^2))): MacAulay's variational bound at its
    optimum, for any number of components.

    Example:
        mixture_kl([0.0, 0.5], 0.01, [0.99, 0.01], [0.01, 0.2])  # array([ 0.01, 10.23])

    Args:
        mean: The posterior's means.
        stddev: Its standard deviations.
        prior_weights: The probabilities p_j, which sum to 1.
        prior_stddevs: The standard deviations s_j.
    """
    check_mixture(prior_weights, prior_stddevs)
    terms = [
        math.log(weight) - gaussian_kl(mean, stddev, 0, scale)
        for weight, scale in zip(prior_weights, prior_stddevs, strict=True)
        if weight > 0
    ]
    return np.asarray(np.maximum(-np.logaddexp.reduce(terms, axis=0), 0))


def differentiable_mixture_kl(
    tf: ModuleType,
    offset: Tensor,
    stddev: Tensor,
    log_stddev: Tensor,
    weights: Sequence[float | Tensor],
    prior_stddevs: Sequence[float | Tensor],
) -> Tensor:
    """The sum of `mixture_kl` over one tensor, for training."""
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
