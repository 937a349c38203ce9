"""One seeded draw of all weights from the posterior, which anyone can repeat."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from tfpacbayes.bounds.priors import prior_from_config
from tfpacbayes.certification.network import KL_MARGIN, Network
from tfpacbayes.errors import CertificationError
from tfpacbayes.graph import allow_list
from tfpacbayes.graph.plain_network import plain_network
from tfpacbayes.graph.provenance import weights_digest
from tfpacbayes.graph.tracing import trace

_ORIGIN = "_tfpacbayes_origin"


@dataclasses.dataclass(frozen=True)
class Draw:
    """A draw, as the network with the drawn weights for means, and each layer's log Q/P there."""

    network: Network
    log_ratios: dict[str, float]


@dataclasses.dataclass(frozen=True)
class _Origin:
    posterior: Network
    seed: int
    state: tuple[Any, ...]


def draw(posterior: Network, seed: int) -> Draw:
    """Draws in float64. The densities are those of that point, and the network rounds it."""
    # Unlike NumPy's newer generators and TensorFlow's, this one is frozen for good.
    generator = np.random.RandomState(seed)
    weights, log_ratios = [dict(values) for values in posterior.weights], {}
    for spec, values in zip(posterior.blueprint.layers, weights, strict=True):
        if not allow_list.is_bayesian(spec.kind):
            continue
        prior, total = prior_from_config(spec.settings["prior"]), 0.0
        fan_in = math.prod(values["kernel_mean"].shape[:-1])
        for part in ("kernel", "bias") if spec.settings.get("use_bias") else ("kernel",):
            mean = values[f"{part}_mean"].astype(np.float64)
            stddev = np.exp(values[f"{part}_log_stddev"].astype(np.float64))
            noise = generator.standard_normal(mean.shape)
            total += prior.log_ratio(mean - values.get(f"{part}_centre", 0), stddev, noise, fan_in)
            values[f"{part}_mean"] = (mean + stddev * noise).astype(np.float32)
        log_ratios[spec.name] = total + KL_MARGIN * abs(total)
    return Draw(dataclasses.replace(posterior, weights=weights), log_ratios)


def drawn_model(posterior: Network, seed: int) -> Any:
    """The draw as a Keras 3 model. It remembers its posterior, which an export must hold."""
    model = plain_network(posterior.blueprint, draw(posterior, seed).network.weights)
    setattr(model, _ORIGIN, _Origin(posterior, seed, _state(model)))
    return model


def posterior_of(model: Any, seed: int) -> Network:
    """Undoes `drawn_model`, if the model is still that draw."""
    origin = getattr(model, _ORIGIN, None)
    if origin is None:
        raise CertificationError(
            "This certificate is about one drawn network. Export the very network that "
            "certify_draw or load returned with it: a copy has lost the posterior it came from."
        )
    if origin.seed != seed or origin.state != _state(model):
        raise CertificationError(
            "The network has changed since its certificate, or is another draw. A drawn network "
            "cannot be trained further: train the Bayesian model, and call certify_draw again."
        )
    posterior: Network = origin.posterior
    return posterior


def _state(model: Any) -> tuple[Any, ...]:
    source = trace(model)
    return source.blueprint, weights_digest(source.weights(), posterior=False)
