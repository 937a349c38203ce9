"""Finds the layer that does what a bare operation such as `x + y` or `x / 255` does."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from keras import layers

from tfpacbayes.graph.keras_internals import OPERATIONS_PACKAGE, KerasTensor, Operation, is_symbolic

# The classes of Keras 3's operations, and the symbols of TensorFlow's that tf_keras wraps.
NAMES = {
    "Add": "Add", "__operators__.add": "Add", "math.add": "Add",
    "Subtract": "Subtract", "math.subtract": "Subtract",
    "Multiply": "Multiply", "math.multiply": "Multiply",
    "Divide": "Divide", "TrueDivide": "Divide", "math.divide": "Divide", "math.truediv": "Divide",
    "Concatenate": "Concatenate", "concat": "Concatenate",
    "Relu": "ReLU", "nn.relu": "ReLU",
}  # fmt: skip


def as_layer(
    operation: Operation, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> layers.Layer | None:
    """Returns a Keras 3 layer for the call's tensors, or None if there is no such layer."""
    kind = _kind(operation)
    options = {"name": operation.name, "dtype": "float32"}
    values = [*args, *(value for name, value in sorted(kwargs.items()) if name != "name")]
    if kind == "ReLU":
        return layers.ReLU(**options)
    if kind == "Concatenate":
        axis = operation.axis if hasattr(operation, "axis") else kwargs.get("axis", values[-1])
        parts = kwargs.get("values", values[0])
        plain = isinstance(axis, int) and all(map(_is_float_tensor, parts))
        return layers.Concatenate(axis, **options) if plain else None
    if kind is None or len(values) != 2 or len(args) == 0:
        return None
    first, second = values
    if _is_float_tensor(first) and _is_float_tensor(second):
        # With unequal ranks, a layer and an operation broadcast along different axes.
        same_rank = len(first.shape) == len(second.shape)
        return getattr(layers, kind)(**options) if same_rank and kind != "Divide" else None
    if _is_float_tensor(first) and _is_number(second):
        c = float(second)
        affine = {"Add": (1, c), "Subtract": (1, -c), "Multiply": (c, 0)}  # Scale and offset.
        affine |= {"Divide": (1 / c, 0)} if c else {}
    elif _is_float_tensor(second) and _is_number(first):
        c = float(first)
        affine = {"Add": (1, c), "Subtract": (-1, c), "Multiply": (c, 0)}
    else:
        return None
    return layers.Rescaling(*affine[kind], **options) if kind in affine else None


def _kind(operation: Operation) -> str | None:
    cls = type(operation)
    if cls.__module__.startswith("tf_keras.") and cls.__name__ == "TFOpLambda":
        return NAMES.get(operation.symbol)
    return NAMES.get(cls.__name__) if cls.__module__.startswith(OPERATIONS_PACKAGE) else None


def _is_float_tensor(value: KerasTensor) -> bool:
    return is_symbolic(value) and value.dtype == "float32"


def _is_number(value: KerasTensor) -> bool:
    return not (is_symbolic(value) or hasattr(value, "assign") or np.ndim(value))
