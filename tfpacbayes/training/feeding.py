"""Batches for training, from arrays of any size."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from tfpacbayes.data.spool import is_large
from tfpacbayes.seeds import resolve_seed
from tfpacbayes.training.fit_arguments import Arguments
from tfpacbayes.training.stem import Stem
from tfpacbayes.training.streams import DEFAULT_BATCH_SIZE

FEATURES = "outputs of the stem"  # The key under which a model takes those for its inputs.


def batches(x: np.ndarray, y: np.ndarray, size: int, seed: int | None) -> tf.data.Dataset:
    """Batches in a new order for each epoch, or with no seed in the given order."""
    if is_large(x):
        return _streamed(x, y, size, seed)
    with tf.device("CPU"):
        inputs, labels = tf.constant(x), tf.constant(y)
    rows = tf.data.Dataset.range(len(y))
    rows = rows if seed is None else rows.shuffle(len(y), seed=seed)
    return rows.batch(size).map(lambda taken: (tf.gather(inputs, taken), tf.gather(labels, taken)))


def streamed_if_large(arguments: Arguments) -> Arguments:
    """The arguments of `fit`, with datasets in place of arrays that are too large to copy."""
    return _as_datasets(arguments) if is_large(arguments["x"]) else arguments


def with_stem_outputs(arguments: Arguments, stem: Stem) -> Arguments:
    """The arguments of `fit`, with the stem's outputs in place of an array, where that pays."""
    x = arguments["x"]
    features = stem.features(x) if isinstance(x, np.ndarray | tf.Tensor) else None
    if features is None:
        return arguments
    if not is_large(features):
        return {**arguments, "x": {FEATURES: features}}
    streams = _as_datasets({**arguments, "x": features})
    for name in ("x", "validation_data"):
        if streams.get(name) is not arguments.get(name):
            streams[name] = streams[name].map(lambda x, y: ({FEATURES: x}, y))
    return streams


def _as_datasets(arguments: Arguments) -> Arguments:
    """The same arguments of `fit`, with datasets for the arrays, which Keras would copy whole."""
    arguments = dict(arguments)
    x, y = arguments["x"], np.asarray(arguments.pop("y"))
    size = arguments.pop("batch_size", None) or DEFAULT_BATCH_SIZE
    end = math.floor(len(y) * (1 - (arguments.pop("validation_split", None) or 0)))
    if end < len(y) and arguments.get("validation_data") is None:
        arguments["validation_data"] = batches(x[end:], y[end:], size, None)
    seed = resolve_seed(None) if arguments.get("shuffle", True) else None
    dataset = batches(x[:end], y[:end], size, seed)
    return {**arguments, "x": dataset.repeat() if arguments.get("steps_per_epoch") else dataset}


def _streamed(x: np.ndarray, y: np.ndarray, size: int, seed: int | None) -> tf.data.Dataset:
    rng = np.random.default_rng(seed)

    def read() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        order = np.arange(len(y)) if seed is None else rng.permutation(len(y))
        for start in range(0, len(y), size):
            rows = np.sort(order[start : start + size])
            yield x[rows], y[rows]

    specs = tuple(tf.TensorSpec([None, *array.shape[1:]], array.dtype) for array in (x, y))
    dataset = tf.data.Dataset.from_generator(read, output_signature=specs)
    length = tf.data.experimental.assert_cardinality(math.ceil(len(y) / size))
    return dataset.apply(length).prefetch(2)
