"""The activation functions that act on each example alone and mean the same in both Kerases."""

from __future__ import annotations

import keras
import tensorflow as tf
import tf_keras

NAMES = (
    "linear", "relu", "relu6", "leaky_relu", "elu", "selu", "gelu", "swish", "mish", "softplus",
    "softsign", "tanh", "sigmoid", "softmax", "log_softmax", "exponential",
)  # fmt: skip


def activation_name(function: object) -> str:
    """Recognises a function by identity, because a user's own may have a standard name.

    Raises:
        ValueError: It is not one of `NAMES`.
    """
    for name in NAMES:
        known = [keras.activations.get(name), tf_keras.activations.get(name)]
        known += [getattr(tf.nn, name)] if hasattr(tf.nn, name) else []
        if any(function is candidate for candidate in known):
            return name
    raise ValueError(
        f"its activation {getattr(function, '__name__', type(function).__name__)!r} is unknown. "
        f"Use one of {', '.join(NAMES)}, or a separate ReLU, LeakyReLU or ELU layer."
    )
