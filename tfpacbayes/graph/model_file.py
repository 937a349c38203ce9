"""Loads a user's .keras file without running code from it."""

from __future__ import annotations

import math
import warnings
from pathlib import Path
from typing import Any

import keras
import tf_keras
from keras.src.backend.common import global_state

from tfpacbayes.graph import building  # noqa: F401 (It registers our Keras 3 layers.)
from tfpacbayes.graph.keras_archive import check_archive
from tfpacbayes.graph.keras_types import KerasModel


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
                return tf_keras.models.load_model(path.resolve(), compile=False, safe_mode=True)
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


def _count_weights(config: dict[str, Any]) -> int:
    """Builds the model without allocating its variables."""
    try:
        with keras.StatelessScope(initialize_variables=False):
            model = keras.saving.deserialize_keras_object(config)
        return sum(math.prod(weight.shape) for weight in model.weights)
    finally:
        # Otherwise Keras would allocate them when it next builds any layer.
        global_state.set_global_attribute("uninitialized_variables", [])
