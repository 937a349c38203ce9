"""The priors over a network's weights. Their scales always lie on the lattice."""

from __future__ import annotations

import dataclasses
import json
import math
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.bounds import lattice
from tfpacbayes.bounds.divergences import gaussian_kl, log_density_ratio, mixture_kl

Array = NDArray[np.float64]
_SPIKE_WEIGHTS = (0.001, 0.999999)


@dataclasses.dataclass(frozen=True)
class Gaussian:
    """An independent Gaussian for each weight, centred on a seeded initialisation.

    Args:
        stddev: One standard deviation for all weights, rounded to three significant digits.
            By default each kernel and each bias learns the one that minimises its KL. Every
            scale costs 9 nats, so give one when there are only a few hundred examples.
        zero_mean: Centres the prior on zero instead, and starts the posterior at the network's
            weights. `certify_linear_nll` needs it; error bounds are usually looser.
    """

    stddev: float | None = None
    zero_mean: bool = dataclasses.field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        if self.stddev is not None:
            object.__setattr__(self, "stddev", lattice.snap(self.stddev, "stddev"))
        object.__setattr__(self, "zero_mean", bool(self.zero_mean))

    def kl(self, offset: Array, stddev: Array, fan_in: int) -> float:
        """The KL of one tensor whose means lie `offset` from the prior's centre."""
        return float(gaussian_kl(offset, stddev, 0, self.scale_for(offset, stddev)).sum())

    def log_ratio(self, offset: Array, stddev: Array, noise: Array, fan_in: int) -> float:
        """The log of posterior over prior density, at `offset + stddev * noise`."""
        return log_density_ratio(offset, stddev, noise, [1.0], [self.scale_for(offset, stddev)])

    def scale_for(self, offset: Array, stddev: Array) -> float:
        """The stated scale, or else the one on the lattice that suits this posterior."""
        return self.stddev or lattice.nearest(math.sqrt(np.mean(offset**2 + stddev**2)))


@dataclasses.dataclass(frozen=True, kw_only=True)
class SpikeAndSlab:
    """MacAulay's mixture of a narrow and a wide Gaussian around zero, which favours sparsity.

    The defaults are the paper's. Both scales, and the slab's weight `1 - spike_weight`, are
    rounded to three significant digits.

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

    def __post_init__(self) -> None:
        weight, (least, most) = self.spike_weight, _SPIKE_WEIGHTS
        if not isinstance(weight, numbers.Real) or not least <= float(weight) <= most:
            raise ValueError(
                f"Expected spike_weight between {least} and {most}, received {weight!r}. "
                "For a single component, use Gaussian()."
            )
        object.__setattr__(self, "spike_weight", round(1 - lattice.nearest(1 - weight), 12))
        for name in ("spike_stddev", "slab_stddev"):
            object.__setattr__(self, name, lattice.snap(getattr(self, name), name))
        object.__setattr__(self, "learn_scales", bool(self.learn_scales))

    @classmethod
    def nearest(cls, spike_weight: float, spike_stddev: float, slab_stddev: float) -> SpikeAndSlab:
        """The prior on the lattice that is nearest to any learned values."""
        return cls(
            spike_weight=min(max(spike_weight, _SPIKE_WEIGHTS[0]), _SPIKE_WEIGHTS[1]),
            spike_stddev=lattice.nearest(spike_stddev),
            slab_stddev=lattice.nearest(slab_stddev),
        )

    def components(self, fan_in: int) -> tuple[list[float], list[float]]:
        """The weights and the standard deviations of the spike and the slab in one layer."""
        return (
            [self.spike_weight, 1 - self.spike_weight],
            [self.spike_stddev, self.slab_stddev / math.sqrt(fan_in)],
        )

    def kl(self, offset: Array, stddev: Array, fan_in: int) -> float:
        """An upper bound on the KL of one tensor whose means lie `offset` from the centre."""
        return float(mixture_kl(offset, stddev, *self.components(fan_in)).sum())

    def log_ratio(self, offset: Array, stddev: Array, noise: Array, fan_in: int) -> float:
        """The log of posterior over prior density, at `offset + stddev * noise`."""
        return log_density_ratio(offset, stddev, noise, *self.components(fan_in))


@dataclasses.dataclass(frozen=True)
class ZeroSpike:
    """The prior of a pruned layer: each weight is exactly zero, or else Gaussian around zero.

    Each kernel and each bias takes the slab's weight and scale that minimise its KL.

    Args:
        shape: The kernel's before pruning. The weights of units that were left out are zeros too.
    """

    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(map(int, self.shape)))

    def size_of(self, part: str) -> int:
        """How many weights the prior of the "kernel" or the "bias" is over."""
        return math.prod(self.shape) if part == "kernel" else self.shape[-1]

    def nats_for_places(self, part: str, kept: int) -> float:
        """Minus the log of the probability that exactly these `kept` weights are not zero."""
        zeros = self.size_of(part) - kept
        if not zeros:
            return 0.0
        slab_weight = min(lattice.nearest(kept / (kept + zeros)), 1 - _SPIKE_WEIGHTS[0])
        return -kept * math.log(slab_weight) - zeros * math.log1p(-slab_weight)


Prior = Gaussian | SpikeAndSlab  # What a user can choose.
LayerPrior = Prior | ZeroSpike
_FAMILIES = {"gaussian": Gaussian, "spike_and_slab": SpikeAndSlab, "zero_spike": ZeroSpike}


def is_seeded(prior: LayerPrior) -> bool:
    """Whether the prior is centred on a seeded initialisation, unless a centre is given."""
    return isinstance(prior, Gaussian) and not prior.zero_mean


def learns_scales(prior: LayerPrior) -> bool:
    """Whether each tensor takes the scale that suits its posterior."""
    return isinstance(prior, ZeroSpike) or (isinstance(prior, Gaussian) and prior.stddev is None)


def check_prior(prior: object) -> None:
    """Raises TypeError for anything but the two priors, whose KL a subclass could change."""
    if type(prior) not in (Gaussian, SpikeAndSlab):
        raise TypeError(
            f"Expected prior=tfpacbayes.Gaussian() or tfpacbayes.SpikeAndSlab(), got {prior!r}."
        )


def prior_to_config(prior: LayerPrior) -> dict[str, Any]:
    """Describes a prior in plain JSON."""
    family = next(name for name, cls in _FAMILIES.items() if isinstance(prior, cls))
    config = {"family": family, **json.loads(json.dumps(dataclasses.asdict(prior)))}
    if not config.get("learn_scales", True):
        del config["learn_scales"]  # Stored hashes of a fixed mixture do not cover this key.
    return config


def prior_from_config(config: Mapping[str, Any]) -> LayerPrior:
    """Undoes `prior_to_config`."""
    options = dict(config)
    family = options.pop("family")
    if family not in _FAMILIES:
        raise ValueError(f"Unknown family of priors: {family!r}.")
    prior: LayerPrior = _FAMILIES[family](**options)
    return prior
