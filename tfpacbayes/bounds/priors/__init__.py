"""The priors over a network's weights. Each is one file, and one line in `PRIORS`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tfpacbayes.bounds.priors.gaussian import Gaussian
from tfpacbayes.bounds.priors.prior import Prior
from tfpacbayes.bounds.priors.spike_and_slab import SpikeAndSlab
from tfpacbayes.bounds.priors.zero_spike import ZeroSpike

PRIORS: list[type[Prior]] = [
    Gaussian,
    SpikeAndSlab,
    ZeroSpike,
]


def check_prior(prior: object) -> None:
    """Raises TypeError unless a user may choose it. A subclass is refused: it could lie."""
    offered = [cls for cls in PRIORS if cls is not ZeroSpike]  # Only `prune` makes that.
    if type(prior) not in offered:
        names = " or ".join(f"tfpacbayes.{cls.__name__}()" for cls in offered)
        raise TypeError(f"Expected prior={names}, got {prior!r}.")


def prior_from_config(config: Mapping[str, Any]) -> Prior:
    """Undoes `Prior.to_config`."""
    options = dict(config)
    family = options.pop("family")
    for cls in PRIORS:
        if cls.family == family:
            return cls(**options)
    raise ValueError(f"Unknown family of priors: {family!r}.")
