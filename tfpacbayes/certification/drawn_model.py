"""One draw as an ordinary Keras 3 model, which remembers the posterior that it came from."""

from __future__ import annotations

import dataclasses

import keras

from tfpacbayes.certification.network import Network
from tfpacbayes.certification.predictors.fixed import Fixed
from tfpacbayes.errors import CertificationError
from tfpacbayes.graph.blueprint import Blueprint
from tfpacbayes.graph.building import plain_network
from tfpacbayes.graph.provenance import weights_digest
from tfpacbayes.graph.tracing import trace

_ORIGIN = "_tfpacbayes_origin"


@dataclasses.dataclass(frozen=True)
class _Origin:
    posterior: Network
    seed: int
    state: tuple[Blueprint, str]


def drawn_model(posterior: Network, seed: int) -> keras.Model:
    """The draw as a Keras 3 model. It remembers its posterior, which an export must hold."""
    model = plain_network(posterior.blueprint, Fixed.drawn(posterior, seed).weights)
    setattr(model, _ORIGIN, _Origin(posterior, seed, _state(model)))
    model.frame_columns = posterior.frame_columns  # For `certify_holdout`.
    return model


def posterior_of(model: keras.Model, seed: int) -> Network:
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


def _state(model: keras.Model) -> tuple[Blueprint, str]:
    source = trace(model)
    return source.blueprint, weights_digest(source.weights(), posterior=False)


def is_pruned(model: object) -> bool:
    """Whether it is a draw of a pruned posterior, whose widths the data has chosen."""
    origin = getattr(model, _ORIGIN, None)
    return origin is not None and any("kernel_mask" in layer for layer in origin.posterior.weights)
