"""Loads a user's .keras file without running code from it."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
import tf_keras
from keras.src.backend.common import global_state

from tfpacbayes.graph import building  # noqa: F401 (It registers our Keras 3 layers.)
from tfpacbayes.graph.keras_archive import check_archive
from tfpacbayes.graph.keras_internals import layers_within, only_seems_frozen
from tfpacbayes.graph.keras_types import KerasModel

_SPARE_COUNTERS = 1000  # A model makes a few variables that it does not store.


def load_network(path: Path, *, also_keras_2: bool = False) -> KerasModel:
    """Returns the Keras 3 model in a file, or with `also_keras_2` a tf_keras one, uncompiled.

    Raises:
        ValueError: With the cause and the remedy.
    """
    archive = check_archive(path, also_keras_2=also_keras_2)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About optimisers, which are not needed.
            if archive.is_keras_2:
                return _load_keras_2(path, archive.values)
            needed, stored = _count_weights(archive.config), archive.values
            if needed > stored:
                raise ValueError(f"its layers need {needed:,} weights, but it holds {stored:,}")
            return keras.saving.load_model(path.resolve(), compile=False, safe_mode=True)
    except Exception as error:  # Keras raises many types for a file that it cannot use.
        cause = " ".join(str(error).split())
        raise ValueError(
            f"Keras cannot load {path} in safe mode: {cause[:150]}{cause[150:][-150:]}\nSave it "
            "again. For a model with code of your own, load it yourself and use the Python API."
        ) from error


def refreeze_backbones(net: keras.Model) -> list[str]:
    """Freezes and names each frozen backbone of keras-hub, which loads with its layers thawed."""
    names = []
    for layer in layers_within(net):
        if type(layer).__module__.startswith("keras_hub.") and only_seems_frozen(layer):
            layer.trainable = True  # Keras ignores a value that a layer has already.
            layer.trainable = False
            names.append(layer.name)
    return names


def _load_keras_2(path: Path, stored: int) -> tf_keras.Model:
    """Stops before it allocates more weights than the file holds."""
    needed = 0

    def counted(create: Callable[..., tf.Variable], **options: Any) -> tf.Variable:
        nonlocal needed
        needed += tf.TensorShape(options.get("shape")).num_elements() or 0
        if needed > stored + _SPARE_COUNTERS:
            raise ValueError(f"its layers need more weights than the {stored:,} that it holds")
        return create(**options)

    with tf.variable_creator_scope(counted):
        return tf_keras.models.load_model(path.resolve(), compile=False, safe_mode=True)


def _count_weights(config: dict[str, Any]) -> int:
    """Builds the model without allocating its variables."""
    try:
        with keras.StatelessScope(initialize_variables=False):
            model = keras.saving.deserialize_keras_object(config)
        return sum(math.prod(weight.shape) for weight in model.weights)
    finally:
        # Otherwise Keras would allocate them when it next builds any layer.
        global_state.set_global_attribute("uninitialized_variables", [])
