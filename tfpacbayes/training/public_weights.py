"""Which weights `public_weights` keeps, and the refusal of those that show signs of a fit."""

from __future__ import annotations

import dataclasses
import math

import numpy as np
import tf_keras
from numpy.typing import NDArray

from tfpacbayes.errors import CertificationError
from tfpacbayes.graph import allow_list, building
from tfpacbayes.graph.either_keras import KerasLayer, KerasModel, has_updated, layers_within
from tfpacbayes.graph.provenance import Converted, PublicWeights
from tfpacbayes.graph.traced import open_weights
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


def refuse_fitted(
    net: KerasModel, source: Trace, public_weights: PublicWeights, *, was_fitted: bool = False
) -> None:
    """Raises CertificationError if weights that are declared public show signs of a fit.

    Args:
        net: The user's network.
        source: Its trace.
        public_weights: What was declared.
        was_fitted: Whether its file shows a fit of those weights, which the network does not.
    """
    frozen = [
        layer for layer in source.layers if getattr(layer, "weights", ()) and not layer.trainable
    ]
    fitted, head = list(filter(_shows_a_fit, layers_within(net))), trained_head(source)
    adapted = [one for one in layers_within(net) if open_weights.has_adapter(one) and one.trainable]
    keep_frozen = (
        'public_weights="frozen" (in the shell, --public_weights=frozen) to keep only the frozen '
        "layers and start the others afresh"
    )
    if public_weights is True and frozen and head is not None:
        sign = f"The layer {head.name!r} has been fitted on top of frozen layers"
        remedy = f"Pass {keep_frozen}"
    elif public_weights is True and (was_fitted or fitted):
        sign = "The network has been fitted"
        remedy = f"Declare nothing, or freeze the layers that are public and pass {keep_frozen}"
    elif public_weights and adapted and (was_fitted or fitted or any(map(_has_moved, adapted))):
        # Keras trains the bias beside an adapter, and a saved file has the adapter in the kernel.
        sign = "The adapters have been fitted, which may have changed the layers under them"
        remedy = "Build the network again from the published weights, and convert it before any fit"
    elif public_weights and ((late := _frozen_after_a_fit(fitted)) or was_fitted):
        part = f"The frozen part {late!r}" if late else "A frozen part"
        sign = f"{part} may have been fitted before it was frozen"
        remedy = "Build the network again from the published weights, and freeze them before fit"
    else:
        return
    raise CertificationError(
        f"{sign}, so weights that are declared public may have seen the data that will be "
        f"certified, and the certificate would be false. {remedy}. If they were fitted on other "
        "data alone, declare fitted_elsewhere=True (in the shell, --fitted_elsewhere)."
    )


def declare_fitted_elsewhere(model: Converted) -> None:
    """Puts that declaration on record, for every certificate of the model."""
    if not (model.provenance and model.provenance.public_weights):
        raise ValueError("fitted_elsewhere is about public weights. Pass public_weights too.")
    model.provenance = dataclasses.replace(model.provenance, fitted_elsewhere=True)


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


def _has_moved(layer: KerasLayer) -> bool:
    """Whether its adapter has left the start, where B is zero."""
    return any(open_weights.ADAPTERS_B.search(one.name) and np.any(one) for one in layer.weights)


def _steps(net: KerasModel) -> int:
    return int(getattr(getattr(net, "optimizer", None), "iterations", 0))


def _shows_a_fit(part: KerasLayer) -> bool:
    """A published network comes without a used optimiser, and without the history of a fit."""
    return bool(_steps(part) or getattr(getattr(part, "history", None), "epoch", None))


def _frozen_after_a_fit(fitted: list[KerasModel]) -> str | None:
    """The name of a frozen part that the fit of one of these networks may have changed."""
    for net in fitted:
        for layer in layers_within(net):
            if layer.weights and not layer.trainable:
                # A new `compile` leaves the history, but no record of what was updated.
                is_unknown = layer is net or not _steps(net)
                if is_unknown or any(has_updated(net.optimizer, w) for w in layer.weights):
                    return str(layer.name)
    return None
