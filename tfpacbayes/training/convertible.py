"""Reads a user's network for conversion: which layers become random, and what is refused."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable, Iterable

import numpy as np

from tfpacbayes.certification.certify_draw import is_pruned
from tfpacbayes.errors import CertificationError
from tfpacbayes.graph import allow_list, stock_layers
from tfpacbayes.graph.blueprint import LayerSpec
from tfpacbayes.graph.either_keras import KerasLayer, KerasModel, layers_within, own_weights
from tfpacbayes.graph.provenance import Converted, PublicWeights, unvouched_variables
from tfpacbayes.graph.traced.find_parts import Part, find_parts, only_seems_frozen
from tfpacbayes.graph.traced.open_weights import OpenWeight, is_adapter, short_name
from tfpacbayes.graph.traced.stand_ins import PartTracer, undeclared_backbone_refusal
from tfpacbayes.graph.tracing import Trace, label, trace
from tfpacbayes.training.public_weights import is_public

# The layers that become random: their names, or a function of a layer. None is the default choice.
RandomLayers = Iterable[str] | Callable[[KerasLayer], bool] | None

_MOST_LISTED = 3  # A frozen backbone has a hundred such layers.
_PRUNED = (
    "The data chose this pruned network's widths, and a new prior would not pay for that. Go on "
    "training the model that prune returned, or convert the original."
)
# Known layers without a Bayesian twin. To become random, they are traced like any other.
_WITHOUT_A_TWIN = (
    "BatchNormalization", "DepthwiseConv2D", "LayerNormalization", "PReLU", "SeparableConv2D"
)  # fmt: skip


def checked_trace(
    net: KerasModel,
    public_weights: PublicWeights,
    *,
    learns_prior: bool,
    regression: bool = False,
    random_layers: RandomLayers = None,
) -> Trace:
    """Traces a network that can be converted. A frozen part of it loses its training noise."""
    if isinstance(net, Converted):
        raise CertificationError(
            "The model is already converted. Train it as it is, or convert the original."
        )
    if any(map(is_pruned, layers_within(net))):
        raise CertificationError(_PRUNED)
    source = trace_with_parts(net, public_weights, learns_prior, regression, random_layers)
    violations = source.violations + _unconvertible(net, source, public_weights, learns_prior)
    if violations:
        raise CertificationError(*violations)
    left_out = [
        layer.name for layer in source.layers if type(layer).__name__ in allow_list.LEFT_OUT
    ]
    if left_out:
        warnings.warn(
            f"The layers {', '.join(left_out)} act only in training, and are left out. To augment, "
            "pass augment= to learn_prior, or fit on an augmented dataset.",
            stacklevel=3,
        )
    specs = tuple(
        LayerSpec(spec.name, "Identity", {})
        if spec.kind in allow_list.TRAINING_NOISE and not layer.trainable
        else spec
        for spec, layer in zip(source.blueprint.layers, source.layers, strict=True)
    )
    return dataclasses.replace(
        source, blueprint=dataclasses.replace(source.blueprint, layers=specs)
    )


def trace_with_parts(
    net: KerasModel,
    public_weights: PublicWeights,
    learns_prior: bool,
    regression: bool,
    random_layers: RandomLayers,
) -> Trace:
    """Like `trace`, with a stand-in for each part that the allow-list cannot describe."""
    source = trace(net, regression=regression)
    chosen = _chosen_layers(net, random_layers)
    tied = set[int]()  # Known layers whose weights a part reads too. Only tracing keeps that tie.

    def is_chosen(layer: KerasLayer) -> bool:
        return chosen is None or id(layer) in chosen

    def opens(layer: KerasLayer) -> bool:
        """By default, such a layer stays deterministic if something vouches for it."""
        stays = learns_prior or (chosen is None and public_weights is True)
        is_thawed = layer.trainable and bool(layer.weights) and is_chosen(layer)
        lacks_a_twin = allow_list.kind_of(layer) in _WITHOUT_A_TWIN
        return id(layer) in tied or (lacks_a_twin and is_thawed and not stays)

    tracer = PartTracer(public_weights, lambda layer: learns_prior or is_chosen(layer))
    needs_parts = bool(source.violations) or any(map(opens, layers_within(net)))
    while needs_parts:
        _add_all(tracer, find_parts(net, opens, declared=bool(public_weights)))
        _refuse_thawed_backbone(net, tracer.opened.values())
        source = trace(net, regression=regression, stand_ins=tracer.stand_ins)
        sharing = set(map(id, filter(tracer.shares_weights_with, source.layers)))
        needs_parts = not sharing <= tied
        tied |= sharing
    if chosen is None:
        return source
    owners = {name: weight.layer for name, weight in tracer.opened.items()}
    pairs = zip(source.blueprint.layers, source.layers, strict=True)
    names = {spec.name for spec, layer in pairs if is_chosen(owners.get(id(layer), layer))}
    return dataclasses.replace(source, chosen=frozenset(names))


def becomes_random(source: Trace, index: int) -> bool:
    """Whether a Bayesian layer takes the place of this ordinary one."""
    spec, layer = source.blueprint.layers[index], source.layers[index]
    if stock_layers.is_stock(layer):  # It is random anyway.
        return spec.kind in allow_list.PLAIN_KINDS.values()
    is_chosen = source.chosen is None or spec.name in source.chosen
    return spec.kind in allow_list.PLAIN_KINDS.values() and bool(layer.trainable) and is_chosen


def _add_all(tracer: PartTracer, parts: list[Part]) -> None:
    violations: list[str] = []
    for part in reversed(parts):
        try:
            tracer.add(part)
        except CertificationError as error:
            name = repr(part.title)
            violations += [v if name in v else f"In {name}: {v}" for v in error.violations]
    if violations:
        raise CertificationError(*_shortened(violations))


def _chosen_layers(net: KerasModel, random_layers: RandomLayers) -> set[int] | None:
    """The ids of those that the user chose, and of all that they hold."""
    if random_layers is None:
        return None
    layers = [layer for layer in layers_within(net)[1:] if layer.weights]
    if callable(random_layers):
        # A test such as "not the embedding" would choose all of a nested model.
        chosen = [one for one in layers if not isinstance(one, KerasModel) and random_layers(one)]
    else:
        names = [random_layers] if isinstance(random_layers, str) else list(random_layers)
        thawed = {one.name for one in layers if any(map(_is_thawed, layers_within(one)))}
        if wrong := [name for name in names if name not in thawed]:
            raise ValueError(
                f"random_layers names {wrong}, but the layers with trainable weights are "
                f"{sorted(thawed)}. A frozen layer needs trainable = True to become random."
            )
        chosen = [one for one in layers if one.name in names]
    return {id(inner) for layer in chosen for inner in layers_within(layer)}


def _is_thawed(layer: KerasLayer) -> bool:
    return bool(layer.trainable and own_weights(layer))


def _refuse_thawed_backbone(net: KerasModel, opened: Iterable[OpenWeight]) -> None:
    """Its published weights would be thrown away, although its user takes them for frozen."""
    thawed = {id(weight.variable) for weight in opened if not is_adapter(weight.variable)}
    for part in filter(only_seems_frozen, layers_within(net)):
        if thawed.intersection(map(id, part.weights)):
            raise CertificationError(_how_to_refreeze(part))


def _how_to_refreeze(part: KerasLayer) -> str:
    return (
        f"{part.name!r} says that it is frozen, but some of its layers are not, so a fit may have "
        "trained them. If it was ever fitted on this data, load the published weights again. "
        "Then set its trainable to True and then to False."
    )


def _unconvertible(
    net: KerasModel, source: Trace, public_weights: PublicWeights, learns_prior: bool
) -> list[str]:
    """Lists the variables of `net` that could be neither random nor vouched for."""
    found, unvouched = [], []
    has_random_layer = False
    for index, values in enumerate(source.weights()):
        spec, layer = source.blueprint.layers[index], source.layers[index]
        if not values:
            continue
        if not all(np.isfinite(value).all() for value in values.values()):
            found.append(f"{label(layer)}: its weights hold NaN or infinity. Initialise it anew.")
        if allow_list.is_bayesian(spec.kind):
            has_random_layer = True
            if public_weights or learns_prior or layer.given_centre:
                found.append(
                    f"{label(layer)}: a learned or public prior needs an ordinary network. "
                    "Pass one with plain layers."
                )
        elif becomes_random(source, index):
            has_random_layer = True
        elif spec.kind in allow_list.PROGRAMS and not public_weights:
            found.append(undeclared_backbone_refusal(layer.title))
        elif spec.kind == "Columns" and not (layer.is_fitted or (learns_prior and layer.trainable)):
            found.append(
                f"{label(layer)}: it is not fitted. Use learn_prior, and do not freeze it."
            )
        elif learns_prior and layer.trainable:
            has_random_layer |= spec.kind in _WITHOUT_A_TWIN and spec.name in (source.chosen or ())
        elif not is_public(layer, public_weights):
            names = [f"{layer.name}.{role}" for role in values]
            unvouched.append(unvouched_variables(label(layer), names))
    weighted = [layer for layer in source.layers if getattr(layer, "weights", None)]
    if public_weights == "frozen" and all(layer.trainable for layer in weighted):
        found.append(
            "Only the frozen layers are declared public, but none is frozen. Set trainable = False "
            "on those that never saw this data, or declare nothing."
        )
        found += map(_how_to_refreeze, list(filter(only_seems_frozen, layers_within(net)))[:1])
    if public_weights == "frozen":
        unvouched += _trained_although_frozen(net)
    found += _misplaced_backbones(source) + _shortened(unvouched)
    if not has_random_layer and not source.violations:
        found.append(
            "The model has no trainable weights to make random. Add a Dense layer, set trainable = "
            "True on a layer (before its enable_lora, if any), or choose other random_layers."
        )
    return found


def _trained_although_frozen(net: KerasModel) -> list[str]:
    """A weight can be thawed by itself, or be shared with a trainable layer."""
    trained = set(map(id, net.trainable_weights))
    return [
        f"{label(layer)}: it is frozen, but a fit would train its {short_name(weight)}, so that is "
        "not public. Set trainable = True on the layer, or freeze all that hold this weight."
        for layer in layers_within(net)
        if not layer.trainable
        for weight in own_weights(layer)
        if id(weight) in trained
    ]


def _shortened(violations: list[str]) -> list[str]:
    more = len(violations) - _MOST_LISTED
    return violations[:_MOST_LISTED] + [f"{more} more layers are refused too."] * (more > 0)


def _misplaced_backbones(source: Trace) -> list[str]:
    """No gradient passes through one, and its features are computed only once."""
    found, trained = [], set[int]()
    for made, node in enumerate(source.blueprint.nodes, start=1):
        spec, layer = source.blueprint.layers[node.layer], source.layers[node.layer]
        follows_training = bool(trained.intersection(node.inputs))
        is_trained = bool(getattr(layer, "trainable_weights", None))
        if follows_training or is_trained:
            trained.add(made)
        if follows_training and spec.kind == "Frozen":
            found.append(
                f"The frozen backbone {layer.title!r} follows a trainable layer. Put it first, or "
                "freeze all that precedes it."
            )
    return found
