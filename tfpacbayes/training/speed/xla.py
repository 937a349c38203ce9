"""Whether to compile a whole step with XLA, when `compile` is not told."""

from __future__ import annotations

from collections.abc import Mapping

import tensorflow as tf
import tf_keras
from tensorflow.python.framework import config

_LIBRARIES = ("builtins", "keras", "tf_keras", "tfpacbayes")
# Where a loss or a metric keeps the function that it wraps, and an optimiser its schedule.
_WRAPPED = ("fn", "_fn", "_learning_rate")


def is_quicker(model: tf_keras.Model, given: Mapping[str, object]) -> bool:
    """True on one GPU, if the step is sure to compile and need not be deterministic.

    On a CPU our own kernels are quicker, and with several replicas XLA fails. `given` holds the
    arguments of `compile`.
    """
    if not tf.config.list_logical_devices("GPU") or model.run_eagerly or is_deterministic():
        return False
    if model.distribute_strategy.num_replicas_in_sync > 1:
        return False
    if not all(getattr(layer, "supports_jit", True) for layer in model.layers):
        return False
    parts = [model.optimizer, given["loss"], given["metrics"], given["weighted_metrics"]]
    return all(map(_is_stock, tf.nest.flatten(parts))) and _network_compiles(model)


def is_deterministic() -> bool:
    """Whether `enable_op_determinism` was called. XLA then refuses some gradients."""
    return bool(config.is_op_determinism_enabled())


def _is_stock(part: object) -> bool:
    """A user's own code may call Python or print, which XLA cannot."""
    if isinstance(part, tf.Variable):
        return True
    module = getattr(part, "__module__", "builtins")
    wrapped = [vars(part)[name] for name in _WRAPPED if name in getattr(part, "__dict__", ())]
    return module.partition(".")[0] in _LIBRARIES and all(map(_is_stock, wrapped))


def _network_compiles(model: tf_keras.Model) -> bool:
    """Asks XLA itself, which lacks most kinds of resizing, for example. Nothing is run."""

    def gradients(x: tf.Tensor) -> list[tf.Tensor | None]:
        penalised = [x] if getattr(model.loss, "gradient_penalty", 0) else []
        with tf.GradientTape() as tape:
            tape.watch(penalised)
            outputs = model(x, training=True)
        return tape.gradient(outputs, [*model.trainable_variables, *penalised])

    compiled = tf.function(gradients, jit_compile=True, autograph=False)
    try:
        compiled.experimental_get_compiler_ir(tf.zeros([2, *model.input_shape[1:]]))(stage="hlo")
    except (tf.errors.OpError, ValueError, LookupError):
        return False
    return True
