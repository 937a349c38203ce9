"""Reads the graph of a Keras 3 or tf_keras classifier, and lists what cannot be certified."""

from __future__ import annotations

import dataclasses
import re
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tf_keras

from tfpacbayes.errors import CertificationError
from tfpacbayes.modeling import allow_list
from tfpacbayes.modeling.blueprint import Blueprint, LayerSpec, Node, Weights, unused_name

_UNKNOWN = "unknown"


@dataclasses.dataclass(frozen=True)
class Trace:
    """A model taken apart. The blueprint can be built only if there are no violations."""

    blueprint: Blueprint
    layers: list[Any]  # The model's own, in the blueprint's order.
    input_ranks: list[int]
    classes: int
    violations: list[str]

    def reuses_weights(self, layer: int) -> bool:
        """Whether one of a layer's weights meets an example more than once."""
        return self.input_ranks[layer] > 2 or self.blueprint.uses(layer) > 1

    def variables(self) -> list[dict[str, Any]]:
        """Each layer's variables by role; none for a layer that was refused."""
        return [
            {} if spec.kind == _UNKNOWN else allow_list.variables_of(layer)
            for spec, layer in zip(self.blueprint.layers, self.layers, strict=True)
        ]

    def weights(self) -> Weights:
        """A copy of the variables' values."""
        return [
            {role: np.array(variable.numpy(), np.float32) for role, variable in variables.items()}
            for variables in self.variables()
        ]


def trace(model: Any) -> Trace:
    """Flattens a Sequential or functional model, nested models included.

    Raises:
        CertificationError: The model has no graph with one input and one output to read.
    """
    _check_graph(model)
    tracer = _Tracer()
    tracer.visit(model.outputs[0], {_key(model.inputs[0]): 0})
    blueprint = Blueprint(
        tuple(model.inputs[0].shape[1:]), tuple(tracer.specs), tuple(tracer.nodes)
    )
    output_shape = tuple(model.outputs[0].shape[1:])
    units = output_shape[0] if len(output_shape) == 1 else None
    violations = list(dict.fromkeys(tracer.violations))
    if not units:
        violations.append(
            f"Expected one output for each class, received shape {output_shape}. "
            "End the model with Flatten or global pooling, and a Dense layer."
        )
    elif blueprint.head == ("softmax" if units == 1 else "sigmoid"):
        violations.append(
            f"A {blueprint.head} over {units} output(s) does not choose one class. End the model "
            "with logits or a softmax over all classes, or with a single sigmoid unit."
        )
    elif units == 1 and blueprint.head == "logits" and not _is_linear_dense(blueprint.last_layer):
        violations.append(
            "It is unclear whether the single output is a logit or a probability. End the model "
            "with Dense(1) or Dense(1, activation='sigmoid')."
        )
    return Trace(blueprint, tracer.layers, tracer.input_ranks, max(units or 0, 2), violations)


def label(layer: Any) -> str:
    """How messages refer to a layer."""
    return f"Layer {layer.name!r} ({type(layer).__name__})"


class _Tracer:
    def __init__(self) -> None:
        self.layers: list[Any] = []
        self.specs: list[LayerSpec] = []
        self.input_ranks: list[int] = []
        self.nodes: list[Node] = []
        self.violations: list[str] = []

    def visit(self, tensor: Any, known: dict[Any, Any]) -> int:
        """Adds the nodes that make `tensor`, and returns its number."""
        key = _key(tensor)
        if key not in known:
            layer, node_index, output_index = tensor._keras_history
            sources = self._arguments(layer, layer._inbound_nodes[node_index])
            inputs = [self.visit(source, known) for source in sources]
            if _has_graph(layer) and len(inputs) == len(layer.inputs):
                # One call of a nested model has one table, whichever of its outputs is wanted.
                inner = known.setdefault(
                    key[:2], dict(zip(map(_key, layer.inputs), inputs, strict=True))
                )
                known[key] = self.visit(layer.outputs[output_index], inner)
            else:
                rank = max((len(source.shape) for source in sources), default=0)
                self.nodes.append(Node(self._index_of(layer, rank), tuple(inputs)))
                known[key] = len(self.nodes)
        return int(known[key])

    def _arguments(self, layer: Any, node: Any) -> list[Any]:
        if hasattr(node, "arguments"):
            args, kwargs = node.arguments.args, node.arguments.kwargs
        else:
            args, kwargs = node.call_args, node.call_kwargs
        values = [v for v in tf.nest.flatten([args, kwargs]) if v is not None and v is not False]
        tensors = [value for value in values if hasattr(value, "_keras_history")]
        takes_several = _has_graph(layer) or type(layer).__name__ in allow_list.MERGES
        plain_call = len(tensors) == len(values) and (takes_several or len(tensors) == 1)
        if _has_graph(layer) and not _passes_in_order(layer, (*args, *kwargs.values()), tensors):
            self.violations.append(
                f"{label(layer)}: Keras rearranges or reshapes the inputs of this nested model. "
                "Call it on a list of tensors with exactly the shapes of its inputs."
            )
        if not plain_call and (_has_graph(layer) or allow_list.knows(layer)):
            self.violations.append(
                f"{label(layer)}: it is called with an extra argument, such as training=True, a "
                "mask or a constant. Call it on its inputs alone."
            )
        return tensors

    def _index_of(self, layer: Any, input_rank: int) -> int:
        try:
            kind, settings = allow_list.describe(layer, input_rank)
        except ValueError as error:
            self.violations.append(f"{label(layer)}: {error}")
            kind, settings = _UNKNOWN, {}
        for index, seen in enumerate(self.layers):
            if seen is layer:
                return index
        # Keras 3 allows names that TensorFlow's scopes do not.
        name = re.sub(r"[^A-Za-z0-9_.-]", "_", layer.name).lstrip("_-") or "layer"
        name = unused_name(name, {spec.name for spec in self.specs})
        self.layers.append(layer)
        self.specs.append(LayerSpec(name, kind, settings))
        self.input_ranks.append(input_rank)
        return len(self.layers) - 1


def _passes_in_order(model: Any, arguments: tuple[Any, ...], tensors: list[Any]) -> bool:
    ranks = [[len(tensor.shape) for tensor in side] for side in (tensors, model.inputs)]
    by_name = len(tensors) > 1 and any(isinstance(argument, dict) for argument in arguments)
    return ranks[0] == ranks[1] and not by_name


def _is_linear_dense(spec: LayerSpec | None) -> bool:
    return bool(spec and spec.kind.startswith("Dense") and spec.settings["activation"] == "linear")


def _key(tensor: Any) -> tuple[int, int, int]:
    layer, node_index, output_index = tensor._keras_history
    return id(layer), node_index, output_index


def _is_graph_class(model: Any) -> bool:
    if not isinstance(model, keras.Model | tf_keras.Model):
        return False
    owner = next(cls for cls in type(model).__mro__ if "call" in vars(cls))
    from_keras = owner.__module__.split(".")[0] in ("keras", "tf_keras")
    return from_keras and owner.__name__ in ("Functional", "Sequential")


def _has_graph(model: Any) -> bool:
    return _is_graph_class(model) and bool(getattr(model, "outputs", None))


def _check_graph(model: Any) -> None:
    if not _is_graph_class(model):
        raise CertificationError(
            f"Expected a Sequential or functional Keras model, received {type(model).__name__}. "
            "A `call` of your own cannot be audited: build the model as Model(inputs, outputs)."
        )
    if not _has_graph(model):
        raise CertificationError(
            "The model has no input shape yet. Put Input(shape=...) first among its layers."
        )
    if len(model.inputs) != 1 or len(model.outputs) != 1:
        raise CertificationError(
            f"Expected one input and one output, received {len(model.inputs)} and "
            f"{len(model.outputs)}. Concatenate the inputs, and keep only the class output."
        )
    shape = tuple(model.inputs[0].shape[1:])
    if not shape or None in shape:
        raise CertificationError(
            f"Expected inputs of a fixed shape, received {shape}. Give Input every dimension."
        )
