"""Reads the graph of a Keras 3 or tf_keras classifier, and lists what cannot be certified."""

import dataclasses
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tf_keras

from tfpacbayes.data.sample import NO_CLASSES
from tfpacbayes.errors import CertificationError
from tfpacbayes.graph import allow_list, either_keras
from tfpacbayes.graph.blueprint import Blueprint, LayerSpec, Node, Weights, unused_name
from tfpacbayes.graph.either_keras import (
    OPERATIONS_PACKAGE,
    KerasTensor,
    Operation,
    is_symbolic,
    origin,
)
from tfpacbayes.graph.provenance import Converted
from tfpacbayes.layers.input_part import InputPart

_UNKNOWN = "unknown"
_TAKING_SEVERAL = (*allow_list.MERGES, *allow_list.PROGRAMS)
# The classes of Keras 3's operations, and the symbols of TensorFlow's that tf_keras wraps.
_OPERATIONS = {
    "Add": "Add", "__operators__.add": "Add", "math.add": "Add",
    "Subtract": "Subtract", "math.subtract": "Subtract",
    "Multiply": "Multiply", "math.multiply": "Multiply",
    "Divide": "Divide", "TrueDivide": "Divide", "math.divide": "Divide", "math.truediv": "Divide",
    "Concatenate": "Concatenate", "concat": "Concatenate",
    "Relu": "ReLU", "nn.relu": "ReLU",
}  # fmt: skip
_Tensors = list[KerasTensor]
Key = tuple[int, int, int]
# For a tensor, the layer that is taken to make it, and that layer's inputs.
StandIns = dict[Key, tuple[Operation, _Tensors]]
_Known = dict[tuple[int, ...], Any]  # A tensor's number, or such a table for a nested model's call.


@dataclasses.dataclass(frozen=True)
class Trace:
    """A model taken apart. The blueprint can be built only if there are no violations."""

    blueprint: Blueprint
    layers: list[Operation]  # The model's own, in the blueprint's order.
    input_ranks: list[int]
    classes: int
    violations: list[str]
    chosen: frozenset[str] | None = None  # The names of the layers that the user wants random.

    def reuses_weights(self, layer: int) -> bool:
        """Whether one of a layer's weights meets an example more than once."""
        return self.input_ranks[layer] > 2 or self.blueprint.uses(layer) > 1

    def variables(self) -> list[dict[str, tf.Variable]]:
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


def trace(
    model: Operation, *, regression: bool = False, stand_ins: StandIns | None = None
) -> Trace:
    """Flattens a Sequential or functional model with one output, and refuses any other model.

    A converted model knows whether it is a `regression`.
    """
    _check_graph(model)
    regression = regression or (isinstance(model, Converted) and model.regression)
    shapes = [tuple(tensor.shape[1:]) for tensor in model.inputs]
    several = len(shapes) > 1
    tracer = _Tracer((_input_parts(model) if several else {}) | (stand_ins or {}))
    tracer.visit(model.outputs[0], {} if several else {key(model.inputs[0]): 0})
    input_shape = (sum(map(math.prod, shapes)),) if several else shapes[0]
    blueprint = Blueprint(input_shape, tuple(tracer.specs), tuple(tracer.nodes), regression)
    output_shape = tuple(model.outputs[0].shape[1:])
    units = output_shape[0] if len(output_shape) == 1 else None
    violations = list(dict.fromkeys(tracer.violations)) + _misplaced_readers(blueprint)
    if regression:
        if units != 1:
            violations.append(
                f"Expected one numeric output for a regression, received shape {output_shape}. "
                "End the model with Dense(1)."
            )
        return Trace(blueprint, tracer.layers, tracer.input_ranks, NO_CLASSES, violations)
    last = blueprint.last_layer
    is_dense = last and allow_list.PLAIN_KINDS.get(last.kind, last.kind) in ("Dense", "Traced")
    is_linear = last and is_dense and last.settings["activation"] == "linear"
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
    elif units == 1 and blueprint.head == "logits" and not is_linear:
        violations.append(
            "It is unclear whether the single output is a logit or a probability. End the model "
            "with Dense(1) or Dense(1, activation='sigmoid')."
        )
    return Trace(blueprint, tracer.layers, tracer.input_ranks, max(units or 0, 2), violations)


def is_refused(tensor: KerasTensor) -> bool:
    """Whether the one call that makes this tensor has a violation."""
    tracer, arguments = _Tracer({}), tf.nest.flatten(either_keras.call_of(tensor)[1:])
    tracer.visit(tensor, {key(one): 0 for one in arguments if is_symbolic(one)})
    return bool(tracer.violations)


def is_flattened(tensor: KerasTensor) -> bool:
    """Whether a nested model makes this tensor, in a call that a trace can follow."""
    tracer = _Tracer({})
    layer, sources = tracer.call_that_made(tensor)
    return has_graph(layer) and len(sources) == len(layer.inputs) and not tracer.violations


def label(layer: Operation) -> str:
    """How messages refer to a layer."""
    return f"Layer {layer.name!r} ({type(layer).__name__})"


class _Tracer:
    def __init__(self, stand_ins: StandIns) -> None:
        self._stand_ins = stand_ins
        self.layers: list[Operation] = []
        self.specs: list[LayerSpec] = []
        self.input_ranks: list[int] = []
        self.nodes: list[Node] = []
        self.violations: list[str] = []

    def visit(self, output: KerasTensor, known: _Known) -> int:
        """Adds the nodes that make a tensor, and returns its number."""
        # With recursion, a deep backbone would pass Python's limit.
        pending = [output]
        while pending:
            tensor = pending[-1]
            if key(tensor) not in known:
                layer, sources = self.call_that_made(tensor)
                unknown = [source for source in sources if key(source) not in known]
                if unknown:
                    pending += reversed(unknown)
                    continue
                known[key(tensor)] = self._add(tensor, layer, sources, known)
            pending.pop()
        return int(known[key(output)])

    def _add(self, tensor: KerasTensor, layer: Operation, sources: _Tensors, known: _Known) -> int:
        inputs = [known[key(source)] for source in sources]
        if has_graph(layer) and len(inputs) == len(layer.inputs):
            # One call of a nested model has one table, whichever of its outputs is wanted.
            table = dict(zip(map(key, layer.inputs), inputs, strict=True))
            inner = known.setdefault(key(tensor)[:2], table)
            return self.visit(layer.outputs[key(tensor)[2]], inner)
        if isinstance(layer, InputPart) and not sources:
            inputs, rank = [0], 2
        else:
            rank = max((len(source.shape) for source in sources), default=0)
        self.nodes.append(Node(self._index_of(layer, rank), tuple(inputs)))
        return len(self.nodes)

    def call_that_made(self, tensor: KerasTensor) -> tuple[Operation, _Tensors]:
        if key(tensor) in self._stand_ins:
            return self._stand_ins[key(tensor)]
        layer, args, kwargs = either_keras.call_of(tensor)
        # Keras 3.12 records the default of its image layers, training=True, as an argument.
        is_image_layer = type(layer).__name__ in ("Resizing", *allow_list.LEFT_OUT)
        if is_image_layer and isinstance(layer, keras.Layer):
            kwargs = {name: value for name, value in kwargs.items() if name != "training"}
        values = [v for v in tf.nest.flatten([args, kwargs]) if v is not None and v is not False]
        tensors = [value for value in values if is_symbolic(value)]
        equivalent = _layer_like(layer, args, kwargs)
        if equivalent is not None:
            return equivalent, tensors
        takes_several = has_graph(layer) or allow_list.kind_of(layer) in _TAKING_SEVERAL
        plain_call = len(tensors) == len(values) and (takes_several or len(tensors) == 1)
        if has_graph(layer) and not _passes_in_order(layer, (*args, *kwargs.values()), tensors):
            self.violations.append(
                f"{label(layer)}: Keras rearranges or reshapes the inputs of this nested model. "
                "Call it on a list of tensors with exactly the shapes of its inputs."
            )
        if not plain_call and (has_graph(layer) or allow_list.knows(layer)):
            self.violations.append(
                f"{label(layer)}: it is called with an extra argument, such as training=True, a "
                "mask or a constant. Call it on its inputs alone."
            )
        return layer, tensors

    def _index_of(self, layer: Operation, input_rank: int) -> int:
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
        self.specs.append(
            LayerSpec(name, kind, settings, layer.encoder if kind in allow_list.PROGRAMS else None)
        )
        self.input_ranks.append(input_rank)
        return len(self.layers) - 1


def _input_parts(model: Operation) -> StandIns:
    """A layer for each of several inputs. In a dict, an input goes by its key."""
    given = model.input if isinstance(model.input, dict) else {}
    keys = {key(tensor): name for name, tensor in given.items() if not tf.nest.is_nested(tensor)}
    inputs = [(keys.get(key(t), origin(t)[0].name), t.shape[1:]) for t in model.inputs]
    return {
        key(tensor): (
            InputPart(inputs=tuple(inputs), index=index, name=f"part_{index}", dtype="float32"),
            [],
        )
        for index, tensor in enumerate(model.inputs)
    }


def _misplaced_readers(blueprint: Blueprint) -> list[str]:
    """These layers say what the input means, so nothing else may read it."""
    kinds = [blueprint.layers[node.layer].kind for node in blueprint.nodes]
    first = [kind for kind, node in zip(kinds, blueprint.nodes, strict=True) if 0 in node.inputs]
    first = [kind for kind in first if kind != "Frozen"]  # It takes any numbers.
    readers = [kind for kind in kinds if kind in allow_list.TABLE_READERS]
    if readers and (first != readers or kinds.count("Columns") > 1):
        return ["Columns must come first, once, and be the only layer that reads the one input."]
    tables = {str(spec.settings["columns"]) for spec in blueprint.layers if spec.kind in readers}
    if len(tables) > 1:
        return ["The layers that read the table disagree about its columns. Give all the same."]
    if kinds.count("InputPart") != first.count("InputPart"):
        return ["A converted model with several inputs cannot be nested. Convert the whole model."]
    return []


def _passes_in_order(model: Operation, arguments: tuple[object, ...], tensors: _Tensors) -> bool:
    ranks = [[len(tensor.shape) for tensor in side] for side in (tensors, model.inputs)]
    by_name = len(tensors) > 1 and any(isinstance(argument, dict) for argument in arguments)
    return ranks[0] == ranks[1] and not by_name


def key(tensor: KerasTensor) -> Key:
    """What identifies a symbolic tensor."""
    layer, node_index, output_index = origin(tensor)
    return id(layer), node_index, output_index


def _is_graph_class(model: Operation) -> bool:
    if not isinstance(model, keras.Model | tf_keras.Model):
        return False
    owner = next(cls for cls in type(model).__mro__ if "call" in vars(cls))
    from_keras = owner.__module__.split(".")[0] in ("keras", "tf_keras")
    return from_keras and owner.__name__ in ("Functional", "Sequential")


def has_graph(model: Operation) -> bool:
    """Whether it is a Sequential or functional model that is built."""
    return _is_graph_class(model) and bool(getattr(model, "outputs", None))


def _check_graph(model: Operation) -> None:
    if not _is_graph_class(model):
        raise CertificationError(
            f"Expected a Sequential or functional Keras model, received {type(model).__name__}. "
            "Put a model with a `call` of your own into one: Sequential([Input(shape), model])."
        )
    if not has_graph(model):
        raise CertificationError(
            "The model has no input shape yet. Put Input(shape=...) first among its layers."
        )
    if len(model.outputs) != 1:
        raise CertificationError(
            f"Expected one output, received {len(model.outputs)}. Keep the one for the classes: "
            "Model(net.inputs, net.outputs[0])."
        )
    for shape in (tuple(tensor.shape[1:]) for tensor in model.inputs):
        if not shape or None in shape:
            raise CertificationError(
                f"Expected inputs of a fixed shape, received {shape}. Give Input every dimension, "
                "and (1,) for a single number."
            )


def _layer_like(
    operation: Operation, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> keras.layers.Layer | None:
    """The Keras 3 layer that does what a bare operation such as `x / 255` does, if any."""
    kind = _operation_kind(operation)
    options = {"name": operation.name, "dtype": "float32"}
    values = [*args, *(value for name, value in sorted(kwargs.items()) if name != "name")]
    if kind == "ReLU":
        return keras.layers.ReLU(**options)
    if kind == "Concatenate":
        axis = operation.axis if hasattr(operation, "axis") else kwargs.get("axis", values[-1])
        parts = kwargs.get("values", values[0])
        plain = isinstance(axis, int) and all(map(_is_float_tensor, parts))
        return keras.layers.Concatenate(axis, **options) if plain else None
    if kind is None or len(values) != 2 or len(args) == 0:
        return None
    first, second = values
    if _is_float_tensor(first) and _is_float_tensor(second):
        # With unequal ranks, a layer and an operation broadcast along different axes.
        same_rank = len(first.shape) == len(second.shape)
        return getattr(keras.layers, kind)(**options) if same_rank and kind != "Divide" else None
    if _is_float_tensor(first) and _is_number(second):
        c = float(second)
        affine = {"Add": (1, c), "Subtract": (1, -c), "Multiply": (c, 0)}  # Scale and offset.
        affine |= {"Divide": (1 / c, 0)} if c else {}
    elif _is_float_tensor(second) and _is_number(first):
        c = float(first)
        affine = {"Add": (1, c), "Subtract": (-1, c), "Multiply": (c, 0)}
    else:
        return None
    return keras.layers.Rescaling(*affine[kind], **options) if kind in affine else None


def _operation_kind(operation: Operation) -> str | None:
    cls = type(operation)
    if cls.__module__.startswith("tf_keras.") and cls.__name__ == "TFOpLambda":
        return _OPERATIONS.get(operation.symbol)
    return _OPERATIONS.get(cls.__name__) if cls.__module__.startswith(OPERATIONS_PACKAGE) else None


def _is_float_tensor(value: KerasTensor) -> bool:
    return is_symbolic(value) and value.dtype == "float32"


def _is_number(value: KerasTensor) -> bool:
    return not (is_symbolic(value) or hasattr(value, "assign") or np.ndim(value))
