"""A finite mixture with the horseshoe's shape: a pole at zero, and heavy tails."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from types import ModuleType

import numpy as np

from tfpacbayes.bounds import lattice
from tfpacbayes.bounds.priors.gaussian_mixture import (
    GROUPS,
    Components,
    GaussianMixture,
    check_group,
)
from tfpacbayes.bounds.priors.prior import Array, PriorVariable, Tensor, learned_scales

# Certificates depend on these. Each multiple of the scale gets the probability with which a
# half-Cauchy variable is nearer to it, in the logarithm, than to any other.
_MULTIPLES = 2.0 ** np.arange(-5, 6)
_WEIGHTS = np.diff(np.arctan([0, *(_MULTIPLES[:-1] * np.sqrt(2)), np.inf])) * 2 / np.pi


@dataclasses.dataclass(frozen=True)
class Horseshoe(GaussianMixture):
    """Eleven Gaussians whose scales double, from a 32nd of `scale` to 32 times it.

    Their weights follow the half-Cauchy distribution, as the horseshoe's scales do. The mixture is
    the prior, so nothing is approximated. No Gaussian is close to it, so each weight with a
    component of its own costs nats even if it never moves: in a large layer, give a `group`.

    Example:
        model = convert(net, prior=Horseshoe(0.02, group="unit"))

    Args:
        scale: The median standard deviation, rounded to three significant digits.
        group: As for `Mixture`.
        learn_scales: Lets each layer learn its own `scale` during `fit`, and pay for it.
    """

    scale: float = 0.05
    group: str | None = dataclasses.field(default=None, kw_only=True)
    learn_scales: bool = dataclasses.field(default=False, kw_only=True)

    family = "horseshoe"
    lattice_fields = ("scale",)

    def __post_init__(self) -> None:
        check_group(self.group)
        object.__setattr__(self, "scale", lattice.snap(self.scale, "scale"))
        object.__setattr__(self, "learn_scales", bool(self.learn_scales))

    def components(self, fan_in: int) -> Components:
        return Components(_WEIGHTS.tolist(), (self.scale * _MULTIPLES).tolist())

    @property
    def forms(self) -> int:
        return len(GROUPS)

    def variables(self) -> dict[str, PriorVariable]:
        start = PriorVariable(np.log(self.scale), trainable=True)
        return {"log_scale": start} if self.learn_scales else {}

    def training_numbers(
        self, tf: ModuleType, variables: Mapping[str, Tensor], fan_in: int
    ) -> Tensor:
        if not self.learn_scales:
            return super().training_numbers(tf, variables, fan_in)
        stddevs = tf.exp(variables["log_scale"]) * _MULTIPLES.astype(np.float32)
        return tf.concat([_WEIGHTS.astype(np.float32), stddevs], 0)

    def after_training(self, variables: Mapping[str, Array]) -> Horseshoe:
        if not self.learn_scales:
            return self
        scale = float(learned_scales(variables["log_scale"]))
        return Horseshoe(lattice.nearest(scale), group=self.group)
