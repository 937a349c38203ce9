"""MacAulay's prior: a narrow Gaussian for most weights, and a wide one for the few that matter."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from numbers import Real
from types import ModuleType

import numpy as np

from tfpacbayes.bounds import lattice
from tfpacbayes.bounds.priors.gaussian_mixture import Components, GaussianMixture, differentiable_kl
from tfpacbayes.bounds.priors.prior import Array, PriorVariable, Tensor, learned_scales

_LEAST_WEIGHT, _MOST_WEIGHT = 0.001, 0.999999


@dataclasses.dataclass(frozen=True, kw_only=True)
class SpikeAndSlab(GaussianMixture):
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

    def components(self, fan_in: int) -> Components:
        """The spike, and then the slab."""
        return Components(
            [self.spike_weight, 1 - self.spike_weight],
            [self.spike_stddev, self.slab_stddev / math.sqrt(fan_in)],
        )

    def initial_stddev(self, fan_in: int) -> float:
        return self.spike_stddev

    @staticmethod
    def kl_sums(
        tf: ModuleType, offset: Tensor, stddev: Tensor, log_stddev: Tensor, numbers: Tensor
    ) -> tuple[Tensor, ...]:
        values = tf.unstack(numbers, 4)
        return (
            differentiable_kl(tf, offset, stddev, log_stddev, Components(values[:2], values[2:])),
        )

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
            weights = [self.spike_weight, 1 - self.spike_weight]
            spike, slab = self.spike_stddev, variables["slab_stddev"]
        return tf.stack([*weights, spike, slab / math.sqrt(fan_in)])

    def after_training(self, variables: Mapping[str, Array]) -> SpikeAndSlab:
        if not self.learn_scales:
            return dataclasses.replace(self, slab_stddev=float(variables["slab_stddev"]))
        odds, spike, slab = learned_scales(variables["mixture_logs"])
        return SpikeAndSlab(
            spike_weight=min(max(odds / (1 + odds), _LEAST_WEIGHT), _MOST_WEIGHT),
            spike_stddev=lattice.nearest(spike),
            slab_stddev=lattice.nearest(slab),
        )

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], fan_in: int | None) -> Array:
        if fan_in is None:
            raise ValueError(
                "SpikeAndSlab scales its slab by a layer's fan-in, and this variable is neither "
                "a kernel nor its bias. Freeze its layer with trainable = False, or use a "
                "Gaussian prior."
            )
        return super().draw(rng, shape, fan_in)
