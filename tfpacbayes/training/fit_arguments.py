"""Checks what is passed to `fit`, and counts the training examples."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import keras
import tensorflow as tf
import tf_keras

from tfpacbayes.data import packing, tf_data
from tfpacbayes.data.given import GivenInputs, GivenLabels
from tfpacbayes.data.sample import Sample, is_dataset
from tfpacbayes.data.schema import Schema
from tfpacbayes.errors import SAMPLE_WEIGHTS_REFUSED, CertificationError
from tfpacbayes.readers.tables import frames
from tfpacbayes.training import keras_3

Arguments = dict[str, Any]  # Those of `fit` or `evaluate`, by name.
Callback: TypeAlias = keras.callbacks.Callback | tf_keras.callbacks.Callback


def by_name(
    method: Callable[..., object], args: tuple[object, ...], kwargs: Arguments
) -> Arguments:
    """The arguments of a call of one of Keras's methods, by name."""
    arguments = inspect.signature(method).bind(None, *args, **kwargs).arguments
    others = arguments.pop("kwargs", {})
    return {name: value for name, value in {**arguments, **others}.items() if name != "self"}


def prepared(arguments: Arguments, schema: Schema) -> Arguments:
    """The arguments of `fit` or `evaluate`, as a tf_keras model with one input takes them."""
    x, y = packing.as_examples(
        frames.encoded(arguments.get("x"), schema), arguments.get("y"), schema
    )
    changed = {"x": x, "y": y, "callbacks": keras_3.adapted(arguments.get("callbacks"))}
    held_out = arguments.get("validation_data")
    if is_dataset(held_out):
        changed["validation_data"] = packing.as_rows(held_out, schema)
    elif isinstance(held_out, list | tuple) and len(held_out) == 2:
        changed["validation_data"] = packing.as_examples(
            frames.encoded(held_out[0], schema), held_out[1], schema
        )
    return {**arguments, **changed}


def refuse_weights(arguments: Arguments) -> None:
    """Refuses sample and class weights."""
    if any(arguments.get(name) is not None for name in ("sample_weight", "class_weight")):
        raise CertificationError(SAMPLE_WEIGHTS_REFUSED)


def count_examples(arguments: Arguments, input_shape: tuple[int, ...], classes: int) -> int | None:
    """Counts and checks the examples that `fit` trains on, or returns None if it cannot."""

    def count(x: GivenInputs, y: GivenLabels) -> int:
        sample = Sample(x, y, input_shape=input_shape, classes=classes, soft_labels=True)
        return sum(len(labels) for _, labels in sample.batches())

    x: Any = arguments.get("x")
    y = arguments.get("y")
    if is_dataset(x):
        steps = arguments.get("steps_per_epoch") or arguments.get("steps")
        if steps and not tf_data.has_known_length(x):
            return count(x.take(steps), y)  # By Keras's convention, an epoch is one pass.
        return None if x.cardinality() == tf.data.INFINITE_CARDINALITY else count(x, y)
    if isinstance(x, tf_keras.utils.Sequence):
        batches = (x[index] for index in range(len(x)))
        return sum(count(*batch) if len(batch) == 2 else count(batch, None) for batch in batches)
    if y is None and not hasattr(x, "shape"):
        return None
    return math.floor(count(x, y) * (1 - (arguments.get("validation_split") or 0)))
