"""Which weights `public_weights` keeps, and signs that the declaration is a mistake."""

from __future__ import annotations

import math
import warnings

import numpy as np
import tf_keras
from numpy.typing import NDArray

from tfpacbayes.graph import allow_list, building
from tfpacbayes.graph.keras_types import KerasLayer, KerasModel
from tfpacbayes.graph.provenance import PublicWeights
from tfpacbayes.graph.tracing import Trace

# The largest weight that Keras draws, in standard deviations.
_REACH = {"uniform": math.sqrt(3), "truncated_normal": 2 / 0.8796}
_ROUNDING = 1.001


def is_public(layer: KerasLayer, public_weights: PublicWeights) -> bool:
    """Whether the declaration covers this layer."""
    return not layer.trainable if public_weights == "frozen" else bool(public_weights)


def public_copy(source: Trace, public_weights: PublicWeights) -> tf_keras.Model:
    """An ordinary copy with the same layers frozen, which has only the public weights."""
    copy = building.build(source.blueprint)
    for spec, layer, values in zip(
        source.blueprint.layers, source.layers, source.weights(), strict=True
    ):
        copy.get_layer(spec.name).trainable = layer.trainable
        if is_public(layer, public_weights):
            allow_list.assign(copy.get_layer(spec.name), values)
    return copy


def warn_if_trained_here(net: KerasModel, source: Trace, public_weights: PublicWeights) -> None:
    """Warns the caller of `convert` or `learn_prior` of a declaration that looks false."""
    if public_weights is True:
        for text in doubts(source, was_fitted=_has_taken_steps(net)):
            warnings.warn(text, stacklevel=3)


def doubts(source: Trace, *, was_fitted: bool) -> list[str]:
    """What speaks against declaring all of a network's weights public, with the remedy."""
    has_frozen = any(layer.weights and not layer.trainable for layer in source.layers)
    head = trained_head(source)
    if has_frozen and head is not None:
        sign = f"The layer {head.name!r} has been fitted on top of frozen layers"
    elif was_fitted:
        sign = "The network has been fitted"
    else:
        return []
    keep = "Pass" if has_frozen else "Freeze the layers that are public, and pass"
    return [
        (
            f"{sign}, and public_weights declares that none of the network's weights saw the data "
            f"that will be certified. If any did, the certificate is false. {keep} "
            'public_weights="frozen" (in the shell, --public_weights=frozen) to keep only the '
            "frozen layers and start the others afresh."
        )
    ]


def trained_head(source: Trace) -> KerasLayer | None:
    """The last trainable layer with a kernel, if its initialisers cannot have made its weights.

    Earlier ones tell nothing: a published backbone is often thawed in part, under a new head.
    """
    for layer, values in zip(source.layers[::-1], source.weights()[::-1], strict=True):
        if layer.trainable and "kernel" in values and allow_list.kind_of(layer) != "Embedding":
            initialisers = {role: getattr(layer, f"{role}_initializer", None) for role in values}
            is_fresh = all(_could_make(initialisers[role], values[role]) for role in values)
            return None if is_fresh else layer
    return None


def _could_make(initialiser: object, values: NDArray[np.float32]) -> bool:
    if type(initialiser).__name__ == "Zeros":
        return not values.any()
    reach = _REACH.get(getattr(initialiser, "distribution", ""))
    if reach is None or values.ndim < 2:
        return True
    fan_in, fan_out = values.size / values.shape[-1], values.size / values.shape[-2]
    settings = vars(initialiser)
    fan = {"fan_in": fan_in, "fan_out": fan_out}.get(settings["mode"], (fan_in + fan_out) / 2)
    return bool(np.abs(values).max() <= _ROUNDING * reach * math.sqrt(settings["scale"] / fan))


def _has_taken_steps(net: KerasModel) -> bool:
    """A published network comes without an optimiser, so one that has taken steps is a sign."""
    if int(getattr(getattr(net, "optimizer", None), "iterations", 0)) > 0:
        return True
    return any(_has_taken_steps(part) for part in getattr(net, "layers", ()) if part.trainable)
