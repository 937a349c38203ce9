"""Replaces Keras 3's optimisers, schedules, losses and metrics by their twins in tf_keras."""

from __future__ import annotations

import inspect
import operator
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
_OTHER_OPTIMIZERS = "AdamW"  # The nearest to those that only Keras 3 has.
_IGNORED = ("name", "dtype", "fn")
# Private, and left out of an optimiser's configuration.
_DECAY_EXCLUSIONS = ("_exclude_from_weight_decay", "_exclude_from_weight_decay_pattern")


def translated(arguments: Nest) -> Nest:
    """Replaces each Keras 3 object among arguments of `compile` by a like one from tf_keras.

    Raises:
        TypeError: There is none. The message names what to use.
    """
    return tf.nest.map_structure(_translated, arguments)


def refusal(value: object, remedy: str) -> TypeError:
    """The error for a Keras 3 object that has no counterpart."""
    return TypeError(
        f"This {type(value).__name__} is from Keras 3, and cannot be carried over to tf_keras, "
        f"which TensorFlow Probability's layers need. Use {remedy}."
    )


def _translated(value: Configurable) -> object:
    base = next((base for base in _FAMILIES if isinstance(value, base)), None)
    if base is None:
        return value
    twin = _twin_class(value, base)
    twin_name = f"tf_keras.{_FAMILIES[base]}.{type(value).__name__}"
    config = value.get_config()
    if base is keras.optimizers.Optimizer and isinstance(config["learning_rate"], dict):
        config["learning_rate"] = _translated(value._learning_rate)
    if any(getattr(value, name, None) for name in _DECAY_EXCLUSIONS):
        raise refusal(value, f"{twin_name}, and its exclude_from_weight_decay")

    accepted = inspect.signature(twin).parameters
    defaults = {key: p.default for key, p in inspect.signature(type(value)).parameters.items()}
    unaccepted = sorted(key for key in config if key not in accepted and key not in _IGNORED)
    lost = [key for key in unaccepted if config[key] != defaults.get(key)]
    if lost:
        raise refusal(value, f"{twin_name}, which has no {', '.join(lost)}")
    try:
        return twin(**{key: config[key] for key in config if key in accepted and key != "dtype"})
    except (TypeError, ValueError) as error:
        raise refusal(value, f"{twin_name} ({error})") from error


def _twin_class(value: Configurable, base: type) -> type:
    name, family = type(value).__name__, _FAMILIES[base]
    module = operator.attrgetter(family)(tf_keras)
    built_in = type(value).__module__.startswith("keras.")
    if built_in and hasattr(module, name):
        return getattr(module, name)
    if built_in and family == "optimizers":
        raise refusal(value, f"tf_keras.optimizers.{_OTHER_OPTIMIZERS}")
    raise refusal(value, f"a subclass of tf_keras.{family}.{base.__name__}")
