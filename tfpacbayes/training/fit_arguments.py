"""Checks what is passed to `fit`, and puts it in the form that tf_keras takes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import keras
import tf_keras

from tfpacbayes.data import packing
from tfpacbayes.data.given import GivenInputs, GivenLabels
from tfpacbayes.data.sample import is_dataset
from tfpacbayes.data.schema import Schema
from tfpacbayes.errors import SAMPLE_WEIGHTS_REFUSED, CertificationError
from tfpacbayes.readers.tables import frames
from tfpacbayes.training import keras_3, streams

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
    changed: Arguments = {"callbacks": keras_3.adapted(arguments.get("callbacks"))}
    x, batch_size = arguments.get("x"), arguments.get("batch_size")
    changed["x"], changed["y"] = _prepared_examples(x, arguments.get("y"), schema, batch_size)
    if isinstance(x, keras.utils.PyDataset) and x.num_batches is not None:
        changed["workers"] = arguments.get("workers", x.workers)  # They are threads here.
    held_out = arguments.get("validation_data")
    batch_size = arguments.get("validation_batch_size") or batch_size
    if is_dataset(held_out) or streams.is_stream(held_out):
        changed["validation_data"], _ = _prepared_examples(held_out, None, schema, batch_size)
    elif isinstance(held_out, list | tuple) and len(held_out) == 2:
        changed["validation_data"] = _prepared_examples(held_out[0], held_out[1], schema, None)
    return {**arguments, **changed}


def as_list(callbacks: Callback | Iterable[Callback] | None) -> list[Callback]:
    """Keras also takes a single callback outside a list."""
    return [callbacks] if isinstance(callbacks, Callback) else list(callbacks or ())


def refuse_sample_weights(sample_weight: object) -> None:
    """Raises CertificationError if there are any."""
    if sample_weight is not None:
        raise CertificationError(SAMPLE_WEIGHTS_REFUSED)


def _prepared_examples(
    x: GivenInputs | streams.Stream, y: GivenLabels, schema: Schema, batch_size: int | None
) -> tuple[object, GivenLabels]:
    if streams.is_stream(x):
        return streams.prepared_stream(x, schema), y
    if is_dataset(x):
        return streams.prepared_dataset(x, schema, batch_size), y
    rows, labels = packing.as_examples(frames.encoded(x, schema), y, schema)
    return streams.in_shape(rows, schema), labels
