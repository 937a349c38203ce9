"""Batches for training, from arrays of any size."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np
import tensorflow as tf

from tfpacbayes.data.groups import Owners
from tfpacbayes.data.spool import is_large
from tfpacbayes.seeds import resolve_seed
from tfpacbayes.training.fit.arguments import DEFAULT_BATCH_SIZE, FEATURES, Arguments, Batch
from tfpacbayes.training.fit.fixed_layers import FixedLayers
from tfpacbayes.training.fit.weighting import one_epoch, row_weights


def batches(
    x: np.ndarray, y: np.ndarray, size: int, seed: int | None, groups: Owners | None = None
) -> tf.data.Dataset:
    """Batches in a new order for each epoch, or with no seed in the given order.

    With groups, an epoch repeats rows of the small ones and skips rows of the large ones.
    """
    if is_large(x) or groups is not None:
        return stream_batches(lambda rows: (x[rows], y[rows]), len(y), size, seed, groups)
    with tf.device("CPU"):
        inputs, labels = tf.constant(x), tf.constant(y)
    rows = tf.data.Dataset.range(len(y))
    rows = rows if seed is None else rows.shuffle(len(y), seed=seed)
    return rows.batch(size).map(lambda taken: (tf.gather(inputs, taken), tf.gather(labels, taken)))


def stream_batches(
    read: Callable[[np.ndarray], Batch],
    rows: int,
    size: int,
    seed: int | None,
    groups: Owners | None,
    *,
    only_full: bool = False,
) -> tf.data.Dataset:
    """The same through Python: `read` makes a batch from the positions of its rows."""
    rng = np.random.default_rng(seed or 0)
    weights = None if groups is None else row_weights(groups)
    starts = range(0, rows - size + 1 if only_full else rows, size)

    def epoch() -> Iterator[Batch]:
        order = np.arange(rows) if weights is None else np.sort(one_epoch(weights, rng))
        order = order if seed is None else rng.permutation(order)
        for start in starts:
            yield read(np.sort(order[start : start + size]))

    specs = tuple(tf.TensorSpec([None, *one.shape[1:]], one.dtype) for one in read(np.arange(1)))
    dataset = tf.data.Dataset.from_generator(epoch, output_signature=specs)
    return dataset.apply(tf.data.experimental.assert_cardinality(len(starts))).prefetch(2)


def for_keras(arguments: Arguments, fixed: FixedLayers | None, groups: Owners | None) -> Arguments:
    """The arguments of `fit`, with the fixed layers' outputs in place of an array where that pays.

    Arrays that are too large to copy, or whose rows have `groups`, become datasets.
    """
    x = arguments["x"]
    features = fixed.features(x) if fixed and isinstance(x, np.ndarray | tf.Tensor) else None
    if groups is None and not is_large(x if features is None else features):
        return arguments if features is None else {**arguments, "x": {FEATURES: features}}
    if features is None:
        return _as_datasets(arguments, groups)
    streams = _as_datasets({**arguments, "x": features}, groups)
    for name in ("x", "validation_data"):
        if streams.get(name) is not arguments.get(name):
            streams[name] = streams[name].map(lambda x, y: ({FEATURES: x}, y))
    return streams


def _as_datasets(arguments: Arguments, groups: Owners | None) -> Arguments:
    """The same arguments of `fit`, with datasets for the arrays, which Keras would copy whole."""
    arguments = dict(arguments)
    x, y = np.asanyarray(arguments["x"]), np.asarray(arguments.pop("y"))
    size = arguments.pop("batch_size", None) or DEFAULT_BATCH_SIZE
    end = math.floor(len(y) * (1 - (arguments.pop("validation_split", None) or 0)))
    if end < len(y) and arguments.get("validation_data") is None:
        arguments["validation_data"] = batches(x[end:], y[end:], size, None)
    seed = resolve_seed(None) if arguments.get("shuffle", True) else None
    dataset = batches(x[:end], y[:end], size, seed, groups)
    return {**arguments, "x": dataset.repeat() if arguments.get("steps_per_epoch") else dataset}
