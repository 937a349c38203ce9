"""Any mixture of Gaussians."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from types import ModuleType

import numpy as np

from tfpacbayes.bounds import lattice
from tfpacbayes.bounds.priors.gaussian_mixture import (
    GROUPS,
    Components,
    GaussianMixture,
    check_group,
    check_mixture,
)
from tfpacbayes.bounds.priors.prior import Array, PriorVariable, Tensor, learned_scales


@dataclasses.dataclass(frozen=True)
class Mixture(GaussianMixture):
    """A mixture of any number of Gaussians, around zero or around learned weights.

    All its numbers are rounded to three significant digits, except that the largest weight takes
    what the others leave. A certificate pays 9 nats for each of them, and a few for its form.

    Example:
        sparse = Mixture(weights=[0.9, 0.09, 0.01], stddevs=[0.01, 0.1, 1.0])
        shared = Mixture(weights=[0.01, 0.98, 0.01], stddevs=[0.05] * 3, means=[-0.5, 0, 0.5])
        model = convert(net, prior=sparse)

    Args:
        weights: The components' probabilities, which sum to 1.
        stddevs: Their standard deviations.
        means: Their means, for soft weight sharing. By default all are zero.
        group: With "unit", all the weights into a unit or a filter come from one component. With
            "input", all those out of an input, a channel or a token do. By default each weight
            has its own, as each bias always has.
        learn_scales: Lets each layer learn its own weights, standard deviations and any means
            during `fit`, from these. Each layer then pays for its own.
    """

    weights: Sequence[float]
    stddevs: Sequence[float]
    means: Sequence[float] | None = None
    group: str | None = None
    learn_scales: bool = dataclasses.field(default=False, kw_only=True)

    family = "mixture"
    lattice_fields = ("weights", "stddevs", "means")

    def __post_init__(self) -> None:
        check_mixture(self.weights, self.stddevs, self.means)
        check_group(self.group)
        stddevs = tuple(lattice.snap(stddev, "each stddev") for stddev in self.stddevs)
        object.__setattr__(self, "weights", _round_weights(list(map(float, self.weights))))
        object.__setattr__(self, "stddevs", stddevs)
        if self.means is not None:
            object.__setattr__(self, "means", tuple(map(_round_mean, self.means)))
        object.__setattr__(self, "learn_scales", bool(self.learn_scales))

    def components(self, fan_in: int) -> Components:
        return Components(self.weights, self.stddevs, self.means)

    @property
    def stated_numbers(self) -> int:
        return len(self.weights) - 1 + len(self.stddevs) + len(self.means or ())

    @property
    def forms(self) -> int:
        """K components have the share 1 / (K (K + 1)), and those shares sum to 1.

        Then come the group, whether there are means, and whether each is negative, 0 or positive.
        """
        count = len(self.weights)
        return count * (count + 1) * len(GROUPS) * 2 * int(3 ** len(self.means or ()))

    def variables(self) -> dict[str, PriorVariable]:
        if not self.learn_scales:
            return {}
        rows = [np.log(self.weights), np.log(self.stddevs), *([self.means] if self.means else [])]
        return {"mixture_numbers": PriorVariable(np.array(rows), trainable=True)}

    def training_numbers(
        self, tf: ModuleType, variables: Mapping[str, Tensor], fan_in: int
    ) -> Tensor:
        if not self.learn_scales:
            return super().training_numbers(tf, variables, fan_in)
        logits, log_stddevs, *means = tf.unstack(variables["mixture_numbers"])
        return tf.concat([tf.nn.softmax(logits), tf.exp(log_stddevs), *means], 0)

    def after_training(self, variables: Mapping[str, Array]) -> Mixture:
        if not self.learn_scales:
            return self
        numbers = variables["mixture_numbers"]
        odds, stddevs = learned_scales([numbers[0] - numbers[0].max(), numbers[1]])
        weights = np.maximum(odds / odds.sum(), 2 * lattice.SMALLEST)
        means = numbers[2].clip(-lattice.LARGEST, lattice.LARGEST).tolist() if self.means else None
        rounded = list(map(lattice.nearest, stddevs))
        return Mixture((weights / weights.sum()).tolist(), rounded, means, self.group)


def _round_weights(weights: list[float]) -> tuple[float, ...]:
    """All but one lie on the lattice, and they sum to 1. Rounding them again changes nothing."""
    if min(weights) < lattice.SMALLEST:
        raise ValueError(
            f"Expected each weight to be at least {lattice.SMALLEST:g}, received {weights}. "
            "Leave out a component that has none."
        )
    off_the_lattice = sum(weight != lattice.nearest(weight) for weight in weights)
    if off_the_lattice <= 1 and abs(math.fsum(weights) - 1) < 1e-15:
        return tuple(weights)
    largest = weights.index(max(weights))
    others = list(map(lattice.round_down, weights[:largest] + weights[largest + 1 :]))
    return (*others[:largest], round(1 - math.fsum(others), 12), *others[largest:])


def _round_mean(mean: float) -> float:
    if abs(mean) < lattice.SMALLEST:
        return 0.0
    return math.copysign(lattice.snap(abs(mean), "the size of each mean"), mean)
