"""Lets `compile` and `fit` take Keras 3's optimisers, schedules, losses, metrics and callbacks.

Callbacks are wrapped. The others are replaced by their twins in tf_keras.
"""

from __future__ import annotations

import inspect
import operator
import re
from typing import TypeAlias, TypeVar

import keras
import tensorflow as tf
import tf_keras

Nest = TypeVar("Nest")
Configurable: TypeAlias = keras.Optimizer | keras.Loss | keras.Metric

# For each base class, the module of tf_keras that has its subclasses.
_FAMILIES = {
    keras.optimizers.Optimizer: "optimizers",
    keras.optimizers.schedules.LearningRateSchedule: "optimizers.schedules",
    keras.losses.Loss: "losses",
    keras.metrics.Metric: "metrics",
}
_IGNORED = ("name", "dtype", "fn")
# Private, and left out of an optimiser's configuration.
_DECAY_EXCLUSIONS = ("_exclude_from_weight_decay", "_exclude_from_weight_decay_pattern")
# These reach into the internals of a Keras 3 model.
_CALLBACKS = {
    keras.callbacks.TensorBoard: "tf_keras.callbacks.TensorBoard",
    keras.callbacks.BackupAndRestore: "tf_keras.callbacks.BackupAndRestore",
    keras.callbacks.ProgbarLogger: "tf_keras.callbacks.ProgbarLogger",
    keras.callbacks.SwapEMAWeights: "the optimiser's ema_overwrite_frequency",
}
_HOOKS = [name for name in vars(tf_keras.callbacks.Callback) if name.startswith("on_")]
# The words by which a log is known to be better when lower, or when higher.
_MODES = {
    "min": "loss|error|entropy|bound|kl_|tolerance|divergence|hinge|poisson|cosh",
    "max": "acc|auc|precision|recall|specificity|f1_|fbeta|io_?u$|io_u|similarity|r2",
}


def translate(arguments: Nest) -> Nest:
    """Replaces each Keras 3 object among arguments of `compile` by a like one from tf_keras.

    Raises:
        TypeError: There is none. The message names what to use.
    """
    return tf.nest.map_structure(_translate, arguments)


def _refusal(value: object, remedy: str) -> TypeError:
    """The error for a Keras 3 object that has no counterpart."""
    return TypeError(
        f"This {type(value).__name__} is from Keras 3, and cannot be carried over to tf_keras, "
        f"which TensorFlow Probability's layers need. Use {remedy}."
    )


def _translate(value: Configurable) -> object:
    base = next((base for base in _FAMILIES if isinstance(value, base)), None)
    if base is None:
        return value
    twin = _twin_class(value, base)
    twin_name = f"tf_keras.{_FAMILIES[base]}.{type(value).__name__}"
    config = value.get_config()
    if base is keras.optimizers.Optimizer and isinstance(config["learning_rate"], dict):
        config["learning_rate"] = _translate(value._learning_rate)
    if any(getattr(value, name, None) for name in _DECAY_EXCLUSIONS):
        raise _refusal(value, f"{twin_name}, and its exclude_from_weight_decay")

    accepted = inspect.signature(twin).parameters
    defaults = {key: p.default for key, p in inspect.signature(type(value)).parameters.items()}
    unaccepted = sorted(key for key in config if key not in accepted and key not in _IGNORED)
    lost = [key for key in unaccepted if config[key] != defaults.get(key)]
    if lost:
        raise _refusal(value, f"{twin_name}, which has no {', '.join(lost)}")
    try:
        return twin(**{key: config[key] for key in config if key in accepted and key != "dtype"})
    except (TypeError, ValueError) as error:
        raise _refusal(value, f"{twin_name} ({error})") from error


def _twin_class(value: Configurable, base: type) -> type:
    name, family = type(value).__name__, _FAMILIES[base]
    module = operator.attrgetter(family)(tf_keras)
    built_in = type(value).__module__.startswith("keras.")
    if built_in and hasattr(module, name):
        return getattr(module, name)
    if built_in and family == "optimizers":
        raise _refusal(value, "tf_keras.optimizers.AdamW")  # It is the nearest.
    raise _refusal(value, f"a subclass of tf_keras.{family}.{base.__name__}")


def adapt_callbacks(callbacks: object) -> object:
    """Wraps each Keras 3 callback, which then sees this model and its logs."""
    if not isinstance(
        callbacks, list | tuple | keras.callbacks.Callback | tf_keras.callbacks.Callback
    ):
        return callbacks
    return [
        _Adapter(callback) if isinstance(callback, keras.callbacks.Callback) else callback
        for callback in tf.nest.flatten(callbacks)
    ]


class _Adapter(tf_keras.callbacks.Callback):
    def __init__(self, callback: keras.callbacks.Callback) -> None:
        super().__init__()
        for cls, remedy in _CALLBACKS.items():
            if isinstance(callback, cls):
                raise _refusal(callback, remedy)
        self.set_model, self.set_params = callback.set_model, callback.set_params
        self._callback = callback
        for hook in _HOOKS:
            if hook not in vars(_Adapter):
                setattr(self, hook, getattr(callback, hook))

    def on_train_batch_end(self, batch: int, logs: object = None) -> None:
        self._choose_mode()
        self._callback.on_train_batch_end(batch, logs)

    def on_epoch_end(self, epoch: int, logs: object = None) -> None:
        self._choose_mode()
        self._callback.on_epoch_end(epoch, logs)

    def _choose_mode(self) -> None:
        """This must wait for the first step, which builds the model's metrics."""
        callback = self._callback
        if getattr(callback, "mode", None) == "auto" and hasattr(callback, "monitor"):
            callback.mode = _mode_for(str(callback.monitor), callback.model)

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


def _mode_for(monitor: str, model: tf_keras.Model) -> str:
    """Whether a log should fall ("min") or rise ("max"), or "auto" if nothing tells.

    Keras 3 asks its own metrics, but ours are from tf_keras. What a metric is tells more than what
    the user has called it.
    """
    kinds = []
    for metric in model.metrics:
        if metric.name == monitor.removeprefix("val_"):
            kinds += [cls.__name__ for cls in type(metric).__mro__]
            kinds.append(getattr(getattr(metric, "_fn", None), "__name__", ""))
    for name in (*kinds, monitor):
        for mode, words in _MODES.items():
            if re.search(words, name, re.IGNORECASE):
                return mode
    return "auto"
