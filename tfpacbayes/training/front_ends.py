"""Computes a front end's features before training, so that each epoch only looks them up."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfpacbayes.data import tf_data
from tfpacbayes.data.sample import Inputs, is_dataset
from tfpacbayes.graph import feature_cache
from tfpacbayes.graph.tracing import Trace
from tfpacbayes.training.fit import arguments as streams


def compute_features(
    source: Trace, x: Any, *, steps: int | None = None, verbose: object = "auto"
) -> None:
    """Reads an array, or an epoch of prepared batches. A generator would be spent, so it is not."""
    shape = source.blueprint.input_shape
    is_array = isinstance(x, np.ndarray | tf.Tensor)
    if is_dataset(x) and steps and not tf_data.has_known_length(x):
        x = x.take(steps)
    is_finite = is_dataset(x) and x.cardinality() != tf.data.INFINITE_CARDINALITY
    if not (is_array or is_finite or isinstance(x, streams.IndexedBatches)):
        return

    def batches() -> Iterator[Inputs]:
        for part in [x] if is_array else (batch[0] for batch in x):
            yield from feature_cache.batches_of(part, shape)

    for graph, rows_of in feature_cache.inputs_of_encoders(
        source.blueprint, lambda index, inputs: source.layers[index](inputs, training=False)
    ):
        total = len(x) if is_array else None
        feature_cache.fill_cache(
            graph, map(rows_of, batches()), total, False if verbose == 0 else None
        )
