"""The types of what may come from either Keras, and the private names that tracing reads.

If one of those names changes, the model is refused.
"""

from typing import Any, TypeAlias

import keras
import tensorflow as tf
import tf_keras

from tfpacbayes.errors import CertificationError, unreadable_internals

KerasModel: TypeAlias = keras.Model | tf_keras.Model
KerasLayer: TypeAlias = keras.Layer | tf_keras.layers.Layer
KerasVariable: TypeAlias = keras.Variable | tf.Variable
KerasTensor: TypeAlias = keras.KerasTensor  # Or its twin in tf_keras, which has no public name.
Operation: TypeAlias = keras.Operation | tf_keras.layers.Layer  # A layer, or a bare `x + y`.
OPERATIONS_PACKAGE = "keras.src.ops."  # If it moves, its operations count as unknown layers.


def is_symbolic(value: object) -> bool:
    """Whether a value is a tensor of a model's graph, rather than a constant."""
    return hasattr(value, "_keras_history")


def origin(tensor: KerasTensor) -> tuple[Operation, int, int]:
    """What made a tensor, in which of its calls, and as which of that call's outputs."""
    if not is_symbolic(tensor):
        raise CertificationError(unreadable_internals("Keras", "a tensor has no history"))
    return tensor._keras_history


def call_of(tensor: KerasTensor) -> tuple[Operation, tuple[Any, ...], dict[str, Any]]:
    """What made a tensor, and the positional and keyword arguments that it was called with."""
    operation, call, _ = origin(tensor)
    try:
        node = operation._inbound_nodes[call]
        if isinstance(operation, keras.Operation):
            return operation, node.arguments.args, node.arguments.kwargs
        return operation, node.call_args, node.call_kwargs
    except (AttributeError, LookupError) as error:
        raise CertificationError(unreadable_internals("Keras", error)) from error


def layers_within(operation: Operation, *, recursive: bool = True) -> list[Operation]:
    """A layer, and then all that it holds at any depth. A bare operation gives none."""
    if not isinstance(operation, keras.Layer | tf_keras.layers.Layer):
        return []
    try:
        return list(operation._flatten_layers(recursive=recursive))
    except AttributeError as error:
        raise CertificationError(unreadable_internals("Keras", error)) from error


def own_weights(layer: KerasLayer) -> list[KerasVariable]:
    """Those that belong to none of the layers or the metrics that it holds."""
    inner = {id(w) for one in layers_within(layer, recursive=False)[1:] for w in one.weights}
    inner |= {id(variable) for metric in layer.metrics for variable in metric.variables}
    # tf_keras lists a lookup's table among the weights too.
    variables = (one for one in layer.weights if isinstance(one, KerasVariable))
    return [variable for variable in variables if id(variable) not in inner]


def tf_variables(variable: KerasVariable) -> list[tf.Variable]:
    """What holds its value: TensorFlow's variable, or a strategy's copy on each device."""
    held = variable if isinstance(variable, tf.Variable) else variable.value
    return list(getattr(held, "values", [held]))


def has_updated(optimizer: Any, variable: Any) -> bool:
    """Whether an optimiser was built for a variable, which may have been frozen since."""
    if isinstance(optimizer, keras.optimizers.Optimizer):
        return any(variable is own for own in optimizer._trainable_variables)
    # tf_keras's legacy optimisers keep no such record.
    known = getattr(getattr(optimizer, "inner_optimizer", optimizer), "_index_dict", ())
    return getattr(variable, "_unique_id", None) in known
