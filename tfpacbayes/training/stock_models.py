"""What `convert` keeps of a model with TensorFlow Probability's own layers.

A posterior may have seen any data, so all of it is kept. A prior is kept only if it is a few
numbers around zero, which a certificate pays for. No divergence function is ever called.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.bounds.priors import Gaussian, Laplace, Prior
from tfpacbayes.errors import CertificationError
from tfpacbayes.graph import stock_layers
from tfpacbayes.graph.either_keras import KerasLayer
from tfpacbayes.graph.tracing import label
from tfpacbayes.layers.divergences import MixtureDivergence

Values = Mapping[str, NDArray[np.float32]]
# A point has an infinite KL. It gets this share of its kernel's size as its standard deviation,
# within these limits. Ten times less would cost 2.3 nats for each weight.
_NARROW, _NARROWEST, _WIDEST = 0.01, 1e-6, 2e-3


def log_stddevs(layer: KerasLayer, values: Values) -> Values:
    """By role, those of a stock layer, or narrow ones for a layer whose weights are points."""
    moments = stock_layers.moments_of(layer) if stock_layers.is_stock(layer) else {}
    size = np.sqrt(np.mean(np.square(values["kernel"])))
    narrow = np.clip(_NARROW * size, _NARROWEST, _WIDEST) if size else _WIDEST
    found = {}
    for part, mean in values.items():
        stddev = np.abs(moments[part][1]) if moments else np.zeros_like(mean)
        found[f"{part}_log_stddev"] = np.log(np.where(stddev == 0, narrow, stddev), dtype="float32")
    return found


def around_zero(prior: Prior) -> Prior:
    """The initialisation that the posterior was trained from is lost, so it centres no prior."""
    return dataclasses.replace(prior, zero_mean=True) if prior.is_seeded else prior  # type: ignore[call-arg]


def prior_of(layer: KerasLayer) -> Prior:
    """A stock layer's prior over its kernel. It will serve for the bias too.

    Raises:
        CertificationError: It cannot be paid for.
    """
    try:
        return _read_prior(layer)
    except ValueError as error:
        raise CertificationError(
            f"{label(layer)}: {error} Give convert a prior in its place, such as "
            "prior=tfpacbayes.Gaussian(). The posterior is kept."
        ) from None


def _read_prior(layer: KerasLayer) -> Prior:
    """Raises ValueError with the cause, also where training has taken a scale off the lattice."""
    if type(layer.kernel_divergence_fn) is MixtureDivergence:
        return layer.kernel_divergence_fn.prior
    prior, family = layer.kernel_prior, stock_layers.family_of(layer.kernel_prior)
    if prior is None:
        cause = "it has no prior, as kernel_prior_fn is None"
    elif family not in ("Normal", "MultivariateNormalDiag", "Laplace"):
        cause = f"its prior is a {family}, and neither a Normal nor a Laplace"
    elif np.any(prior.mean()):
        cause = "its prior's means are not zero, so they may have been trained on the data"
    elif len(stddevs := np.unique(prior.stddev())) > 1:
        cause = "its prior has a scale for each weight, which would cost 9 nats each"
    elif family == "Laplace":
        return Laplace(float(stddevs[0]) / np.sqrt(2))
    else:
        return Gaussian(float(stddevs[0]), zero_mean=True)
    raise ValueError(f"{cause}.")


def prior_can_move(layer: KerasLayer) -> bool:
    """Whether a variable holds one of the prior's numbers, so that the data may have chosen it."""
    if type(layer.kernel_divergence_fn) is MixtureDivergence:
        return any(hasattr(stddev, "assign") for stddev in layer.kernel_divergence_fn.stddevs)
    return bool(layer.kernel_prior.variables)
