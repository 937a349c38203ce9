"""Builds an ordinary Keras 3 model from a Bayesian blueprint and one value for each weight."""

from __future__ import annotations

from typing import Any

import keras

from tfpacbayes.errors import CertificationError
from tfpacbayes.graph import allow_list
from tfpacbayes.graph.blueprint import Blueprint, LayerSpec, Weights, unused_name
from tfpacbayes.layers.estimators import PLAIN_KINDS


def plain_network(blueprint: Blueprint, weights: Weights) -> keras.Model:
    """Returns the network in which each Bayesian layer has its means as its weights."""
    names = {spec.name for spec in blueprint.layers}
    several = blueprint.schema().inputs
    inputs = [
        keras.Input(shape, name=unused_name(name, names), dtype="float32")
        for name, shape in several or [("x", blueprint.input_shape)]
    ]
    layers = {
        i: _layer(spec) for i, spec in enumerate(blueprint.layers) if spec.kind != "InputPart"
    }

    def apply(index: int, h: Any) -> Any:
        if index in layers:
            return layers[index](h)
        return inputs[blueprint.layers[index].settings["index"]]

    model = keras.Model(inputs if several else inputs[0], blueprint.run(inputs[0], apply))
    for layer, values in ((layer, weights[index]) for index, layer in layers.items()):
        for role, variable in allow_list.variables_of(layer).items():
            variable.assign(values[role] if role in values else values[f"{role}_mean"])
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()
    return model


def _layer(spec: LayerSpec) -> keras.Layer:
    kind = PLAIN_KINDS.get(spec.kind, spec.kind)
    settings = {name: _tuples(spec.settings[name]) for name in allow_list.settings_of(kind)}
    if kind == "LeakyReLU":
        settings = {"negative_slope": settings["alpha"]}
    if kind == "BatchNormalization" and isinstance(settings["axis"], tuple):
        if len(settings["axis"]) > 1:
            raise CertificationError(
                f"Layer {spec.name!r} normalises over several axes, which Keras 3 cannot. "
                "Give it one axis."
            )
        settings["axis"] = settings["axis"][0]
    return allow_list.KERAS_3_CLASSES[kind](**settings, **allow_list.fixed_options(kind, spec.name))


def _tuples(value: Any) -> Any:
    """Keras 3 insists on tuples in places, and JSON has only lists."""
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
