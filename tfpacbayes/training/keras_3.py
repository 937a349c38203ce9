"""Lets `compile` and `fit` take Keras 3's optimisers, losses, metrics and callbacks."""

from __future__ import annotations

import inspect
import re
from typing import Any

import keras
import tensorflow as tf
import tf_keras

_FAMILIES = {
    keras.optimizers.Optimizer: "optimizers",
    keras.optimizers.schedules.LearningRateSchedule: "optimizers.schedules",
    keras.losses.Loss: "losses",
    keras.metrics.Metric: "metrics",
}
_OTHER_OPTIMIZERS = "AdamW"  # The nearest to those that only Keras 3 has.
_IGNORED = ("name", "dtype", "fn")
# These reach into the internals of a Keras 3 model.
_CALLBACKS = {
    keras.callbacks.TensorBoard: "tf_keras.callbacks.TensorBoard",
    keras.callbacks.BackupAndRestore: "tf_keras.callbacks.BackupAndRestore",
    keras.callbacks.ProgbarLogger: "tf_keras.callbacks.ProgbarLogger",
    keras.callbacks.SwapEMAWeights: "the optimiser's ema_overwrite_frequency",
}
_MODES = {"min": "loss|error|entropy|bound|kl_", "max": "acc|auc|precision|recall|f1_|fbeta|io_u"}
_HOOKS = [name for name in vars(tf_keras.callbacks.Callback) if name.startswith("on_")]


def translated(arguments: Any) -> Any:
    """Replaces each Keras 3 object among arguments of `compile` by a like one from tf_keras.

    Raises:
        TypeError: There is none. The message names what to use.
    """
    return tf.nest.map_structure(_translated, arguments)


def adapted(callbacks: Any) -> Any:
    """Wraps each Keras 3 callback, which then sees this model and its logs."""
    if not isinstance(
        callbacks, list | tuple | keras.callbacks.Callback | tf_keras.callbacks.Callback
    ):
        return callbacks
    return [
        _Adapter(callback) if isinstance(callback, keras.callbacks.Callback) else callback
        for callback in tf.nest.flatten(callbacks)
    ]


def _translated(value: Any) -> Any:
    base = next((base for base in _FAMILIES if isinstance(value, base)), None)
    if base is None:
        return value
    name, family = type(value).__name__, _FAMILIES[base]
    module = tf_keras
    for part in family.split("."):
        module = getattr(module, part)
    built_in = type(value).__module__.startswith("keras.")
    if not (built_in and hasattr(module, name)):
        remedy = f"a subclass of tf_keras.{family}.{base.__name__}"
        if built_in and family == "optimizers":
            remedy = f"tf_keras.optimizers.{_OTHER_OPTIMIZERS}"
        raise _refusal(value, remedy)
    cls, config = getattr(module, name), value.get_config()
    if family == "optimizers" and isinstance(config["learning_rate"], dict):
        config["learning_rate"] = _translated(value._learning_rate)
    if any(getattr(value, f"_exclude_from_weight_decay{end}", None) for end in ("", "_pattern")):
        raise _refusal(value, f"tf_keras.{family}.{name}, and its exclude_from_weight_decay")
    accepted = inspect.signature(cls).parameters
    extra = {key for key in config if key not in accepted and key not in _IGNORED}
    defaults = {key: p.default for key, p in inspect.signature(type(value)).parameters.items()}
    if in_use := sorted(key for key in extra if config[key] != defaults.get(key)):
        raise _refusal(value, f"tf_keras.{family}.{name}, which has no {', '.join(in_use)}")
    try:
        return cls(**{key: config[key] for key in config if key in accepted and key != "dtype"})
    except (TypeError, ValueError) as error:
        raise _refusal(value, f"tf_keras.{family}.{name} ({error})") from error


def _refusal(value: Any, remedy: str) -> TypeError:
    return TypeError(
        f"This {type(value).__name__} is from Keras 3, and cannot be carried over to tf_keras, "
        f"which TensorFlow Probability's layers need. Use {remedy}."
    )


class _Adapter(tf_keras.callbacks.Callback):
    def __init__(self, callback: keras.callbacks.Callback) -> None:
        super().__init__()
        for cls, remedy in _CALLBACKS.items():
            if isinstance(callback, cls):
                raise _refusal(callback, remedy)
        self.set_model, self.set_params = callback.set_model, callback.set_params
        self._callback = callback
        # Keras 3 asks its own metrics for their direction, and these are tf_keras's.
        if getattr(callback, "mode", None) == "auto":
            monitor = str(getattr(callback, "monitor", ""))
            callback.mode = next((m for m in _MODES if re.search(_MODES[m], monitor)), "auto")
        for hook in _HOOKS:
            setattr(self, hook, getattr(callback, hook))

    def _implements_train_batch_hooks(self) -> bool:
        return self._overrides("on_batch_", "on_train_batch_")

    def _implements_test_batch_hooks(self) -> bool:
        return self._overrides("on_test_batch_")

    def _implements_predict_batch_hooks(self) -> bool:
        return self._overrides("on_predict_batch_")

    def _overrides(self, *prefixes: str) -> bool:
        return any(
            getattr(getattr(self._callback, hook), "__func__", None)
            is not getattr(keras.callbacks.Callback, hook)
            for hook in _HOOKS
            if hook.startswith(prefixes)
        )
