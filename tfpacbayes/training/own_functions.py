"""Calls a user's objective or surrogate in a training step, and says what is wrong with it."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import tensorflow as tf

from tfpacbayes import code_identity
from tfpacbayes.digests import json_digest
from tfpacbayes.errors import DivergedError
from tfpacbayes.graph.gpu_guards import explaining

OwnFunction: TypeAlias = Callable[..., tf.Tensor]
_MARK = "PacBayesLoss: "


def check_signature(function: OwnFunction, role: str, *arguments: str) -> None:
    """Raises TypeError unless the function takes just these."""
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError as error:
        raise TypeError(
            f"Expected the {role} to be a function of ({', '.join(arguments)}), but: {error}."
        ) from None


def call_checked(function: OwnFunction, role: str, *arguments: tf.Tensor) -> tf.Tensor:
    """The result in float32. The step fails before any update if that or its gradient is NaN."""
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(arguments)
        result = function(*arguments)
        if result is None:
            raise TypeError(f"Expected the {role} to return a tensor, but it returned None.")
        result = tf.cast(result, tf.float32)
    gradients = tape.gradient(result, arguments[1] if role == "surrogate" else arguments[:2])
    if not any(gradient is not None for gradient in tf.nest.flatten(gradients)):
        result += 0 * tf.reduce_sum(arguments[1])  # Keras refuses a loss without a gradient.
    # Arguments that are NaN already are no fault of the function's.
    is_fine = _are_finite([result, gradients]) | ~_are_finite(arguments)
    return require(
        is_fine,
        f"the {role} or its gradient is NaN or infinite. Look for a logarithm or a root of 0 or of "
        "a negative number, or a division by 0, and add a small constant there",
        result,
    )


def require(condition: tf.Tensor, cause: str, value: tf.Tensor) -> tf.Tensor:
    """`value`, once the condition is known to hold. `explaining_failures` gives the cause."""
    with tf.control_dependencies([tf.Assert(condition, [f"{_MARK}{cause};"])]):
        one = tf.identity(tf.ones([], value.dtype))
    return value * one  # Through a product, the gradient waits for the check too.


def explaining_failures() -> Any:
    """Turns a failure of `require` into an error that says just its cause."""
    words = r"Training stopped, because \1. The weights are as before that step."
    return explaining(f"(?s)^.*{_MARK}([^;{{]+);", DivergedError, words)


def describe(function: OwnFunction) -> dict[str, str]:
    """What a file holds in place of the function's code."""
    name = getattr(function, "__name__", type(function).__name__)
    return {"function": name, "digest": json_digest(code_identity.identity(function))}


def without_descriptions(config: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of a stored loss, in which the defaults replace what `describe` wrote."""
    lost = [name for name, value in config.items() if isinstance(value, Mapping)]
    if lost:
        warnings.warn(
            f"This model was trained with your own {' and '.join(lost)}, and a file holds no code. "
            "It certifies and exports as it is. To train it further in that way, compile it again.",
            stacklevel=3,
        )
    return {name: value for name, value in config.items() if name not in lost}


def _are_finite(tensors: object) -> tf.Tensor:
    given = [tensor for tensor in tf.nest.flatten(tensors) if tensor is not None]
    return tf.reduce_all([tf.reduce_all(tf.math.is_finite(tensor)) for tensor in given])
