"""Builds a blueprint as a model of either Keras. Certification has no need of this."""

from __future__ import annotations

from typing import Any

import keras
import tf_keras

from tfpacbayes.errors import CertificationError
from tfpacbayes.graph import allow_list
from tfpacbayes.graph.blueprint import Blueprint, LayerSpec, Weights, unused_name
from tfpacbayes.graph.traced.freezing import layer_of
from tfpacbayes.layers import estimators, full_covariance
from tfpacbayes.layers.columns import Columns, TfKerasColumns
from tfpacbayes.layers.text_column import TextColumn, TfKerasTextColumn

# The classes, for Keras 3 and for tf_keras, that the allow-list knows only by name.
_CLASSES: dict[str, tuple[Any, Any]] = {
    "Columns": (Columns, TfKerasColumns),
    "TextColumn": (TextColumn, TfKerasTextColumn),
    **{
        kind: (None, getattr(full_covariance if kind.startswith("Full") else estimators, kind))
        for kind in allow_list.PLAIN_KINDS
    },
}


def build(blueprint: Blueprint, model_class: type[tf_keras.Model] = tf_keras.Model) -> Any:
    """Returns a new `tf_keras` model with freshly initialised weights."""
    layers = list(map(_tf_keras_layer, blueprint.layers))
    name = unused_name("x", {spec.name for spec in blueprint.layers})
    x = tf_keras.Input(blueprint.input_shape, name=name, dtype="float32")
    return model_class(x, blueprint.run(x, lambda index, inputs: layers[index](inputs)))


def assign(blueprint: Blueprint, model: tf_keras.Model, weights: Weights) -> None:
    """Sets the given variables of a model that `build` made."""
    for spec, values in zip(blueprint.layers, weights, strict=True):
        allow_list.assign(model.get_layer(spec.name), values)


def plain_network(blueprint: Blueprint, weights: Weights) -> keras.Model:
    """Returns the Keras 3 network in which each Bayesian layer has its means as its weights."""
    names = {spec.name for spec in blueprint.layers}
    several = blueprint.schema().inputs
    inputs = [
        keras.Input(shape, name=unused_name(name, names), dtype="float32")
        for name, shape in several or [("x", blueprint.input_shape)]
    ]
    layers = {
        i: _keras_3_layer(spec)
        for i, spec in enumerate(blueprint.layers)
        if spec.kind != "InputPart"
    }

    def apply(index: int, h: keras.KerasTensor) -> keras.KerasTensor:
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


def _tf_keras_layer(spec: LayerSpec) -> tf_keras.layers.Layer:
    if spec.kind in allow_list.PROGRAMS:
        return layer_of(spec, for_tf_keras=True)
    return allow_list.create(spec.kind, spec.settings, spec.name, _our_classes(spec.kind)[1])


def _keras_3_layer(spec: LayerSpec) -> keras.Layer:
    if spec.kind in allow_list.PROGRAMS:
        return layer_of(spec, for_tf_keras=False)
    kind = allow_list.PLAIN_KINDS.get(spec.kind, spec.kind)
    settings = {
        k: _tuples(v) for k, v in spec.settings.items() if k in allow_list.settings_of(kind)
    }
    if kind == "LeakyReLU":
        settings = {"negative_slope": settings["alpha"]}
    if kind == "BatchNormalization" and isinstance(settings["axis"], tuple):
        if len(settings["axis"]) > 1:
            raise CertificationError(
                f"Layer {spec.name!r} normalises over several axes, which Keras 3 cannot. "
                "Give it one axis."
            )
        settings["axis"] = settings["axis"][0]
    cls = _our_classes(kind)[0] or getattr(keras.layers, kind)
    return cls(**settings, **allow_list.fixed_options(kind, spec.name))


def _our_classes(kind: str) -> tuple[Any, Any]:
    return allow_list.FIXED_LAYERS.get(kind) or _CLASSES.get(kind, (None, None))


def _tuples(value: object) -> Any:
    """Keras 3 insists on tuples in places, and JSON has only lists."""
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
