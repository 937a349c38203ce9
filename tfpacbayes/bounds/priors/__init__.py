"""The priors over a network's weights. Each is one file, and one line in `PRIORS`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tfpacbayes.bounds.priors.gaussian import Gaussian
from tfpacbayes.bounds.priors.horseshoe import Horseshoe
from tfpacbayes.bounds.priors.laplace import Laplace
from tfpacbayes.bounds.priors.mixture import Mixture
from tfpacbayes.bounds.priors.prior import Prior
from tfpacbayes.bounds.priors.spike_and_slab import SpikeAndSlab
from tfpacbayes.bounds.priors.zero_spike import ZeroSpike

PRIORS: list[type[Prior]] = [
    Gaussian,
    Horseshoe,
    Laplace,
    Mixture,
    SpikeAndSlab,
    ZeroSpike,
]
# One prior for all layers, or a prior for each by its name.
Priors = Prior | Mapping[str, Prior]


def check_prior(prior: object) -> None:
    """Raises TypeError unless a user may choose it. A subclass is refused: it could lie."""
    offered = [cls for cls in PRIORS if cls is not ZeroSpike]  # Only `prune` makes that.
    if type(prior) not in offered:
        names = ", ".join(cls.__name__ for cls in offered)
        raise TypeError(
            f"Expected prior= to be one of {names}, such as tfpacbayes.Gaussian(), got {prior!r}."
        )


def priors_by_layer(priors: Priors, names: Sequence[str]) -> dict[str, Prior]:
    """The prior of each random layer. One that a mapping leaves out gets `Gaussian()`.

    A variable such as "attention.query.kernel" goes by any run of those names, the longest first.
    """
    if isinstance(priors, Prior):
        return dict.fromkeys(names, priors)
    keys = {name: [key for key in priors if f".{key}." in f".{name}."] for name in names}
    if unknown := [key for key in priors if not any(key in found for found in keys.values())]:
        raise ValueError(
            f"prior= names {unknown}, but the layers that become random are {list(names)}."
        )
    return {name: priors[max(k, key=len)] if k else Gaussian() for name, k in keys.items()}


def all_priors(priors: Priors) -> list[Prior]:
    """Those that are given, whichever layers they are for."""
    return list(priors.values()) if isinstance(priors, Mapping) else [priors]


def prior_from_config(config: Mapping[str, Any]) -> Prior:
    """Undoes `Prior.to_config`."""
    options = dict(config)
    family = options.pop("family")
    for cls in PRIORS:
        if cls.family == family:
            return cls(**options)
    raise ValueError(f"Unknown family of priors: {family!r}.")
