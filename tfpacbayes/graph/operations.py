"""Finds the layer that does what a bare operation such as `x + y` or `x / 255` does."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from keras import layers

# The classes of Keras 3's operations, and the symbols of TensorFlow's that tf_keras wraps.
NAMES = {
    "Add": "Add", "__operators__.add": "Add", "math.add": "Add",
    "Subtract": "Subtract", "math.subtract": "Subtract",
    "Multiply": "Multiply", "math.multiply": "Multiply",
    "Divide": "Divide", "TrueDivide": "Divide", "math.divide": "Divide", "math.truediv": "Divide",
    "Concatenate": "Concatenate", "concat": "Concatenate",
    "Relu": "ReLU", "nn.relu": "ReLU",
}  # fmt: skip


def as_layer(operation: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Returns a Keras 3 layer for the call's tensors, or None if there is no such layer."""
    kind = _kind(operation)
    options = {"name": operation.name, "dtype": "float32"}
    values = [*args, *(v for name, v in sorted(kwargs.items()) if name != "name")]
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
    if _is_float_tensor(first) and (c := _scalar(second)) is not None:
        affine = {"Add": (1, c), "Subtract": (1, -c), "Multiply": (c, 0)}
        affine |= {"Divide": (1 / c, 0)} if c else {}
    elif _is_float_tensor(second) and (c := _scalar(first)) is not None:
        affine = {"Add": (1, c), "Subtract": (-1, c), "Multiply": (c, 0)}
    else:
        return None
    return layers.Rescaling(*affine[kind], **options) if kind in affine else None


def _kind(operation: Any) -> str | None:
    cls = type(operation)
    if cls.__module__.startswith("keras.src.ops."):
        return NAMES.get(cls.__name__)
    if cls.__module__.startswith("tf_keras.") and cls.__name__ == "TFOpLambda":
        return NAMES.get(operation.symbol)
    return None


def _is_float_tensor(value: Any) -> bool:
    return hasattr(value, "_keras_history") and value.dtype == "float32"


def _scalar(value: Any) -> float | None:
    if hasattr(value, "_keras_history") or hasattr(value, "assign") or np.ndim(value):
        return None
    return float(value)
