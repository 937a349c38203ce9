"""Gives each layer with a full covariance its basis: the principal axes of its inputs.

A posterior may see all the data, so this is free. It is done once, before the first epoch. The
basis is exported, so no row may have an axis to itself.
"""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfpacbayes.data.anonymity import basis_after, clip_lengths
from tfpacbayes.data.sample import Inputs, is_dataset
from tfpacbayes.graph.traced.feature_cache import batches_of
from tfpacbayes.graph.tracing import Trace
from tfpacbayes.layers.full_covariance import FullCovariance
from tfpacbayes.training.fit import arguments as fit_arguments

_MOST_ROWS = 20_000
_ROWS_PER_CALL = 256


def turn_to_principal_axes(source: Trace, x: Any, *, can_be_read: bool) -> None:
    """Reads an even share of an array, or the first of some prepared batches."""
    layers = {
        index: layer
        for index, layer in enumerate(source.layers)
        if isinstance(layer, FullCovariance) and not layer.has_basis
    }
    if not layers:
        return
    if is_dataset(x) and not can_be_read:
        warnings.warn(
            "The covariance stays diagonal, since reading ahead might use this dataset up. State "
            "its length with assert_cardinality, or first fit an epoch on some arrays.",
            stacklevel=3,
        )
        return
    blueprint = source.blueprint
    last = max(made for made, node in enumerate(blueprint.nodes, 1) if node.layer in layers)

    @tf.function(input_signature=[tf.TensorSpec([None, *blueprint.input_shape])], autograph=False)
    def inputs_of_layers(rows: tf.Tensor) -> dict[int, tf.Tensor]:
        found: dict[int, tf.Tensor] = {}

        def apply(index: int, inputs: tf.Tensor) -> tf.Tensor:
            if index in layers:
                flat = tf.reshape(inputs, [-1, inputs.shape[-1]])
                found[index] = tf.concat([found.get(index, flat[:0]), flat], axis=0)
            return source.layers[index](inputs, training=False)

        blueprint.run(rows, apply, stop=last)
        return found

    sums = {index: np.zeros((layer.fan_in,) * 2) for index, layer in layers.items()}
    count = 0
    for rows in _batches(x, blueprint.input_shape):
        count += len(rows)
        for index, inputs in inputs_of_layers(rows).items():
            with np.errstate(invalid="ignore", over="ignore"):
                flat = clip_lengths(inputs.numpy())
            sums[index] += tf.matmul(flat, flat, transpose_a=True).numpy()
    for index, layer in layers.items():
        if np.isfinite(sums[index]).all():  # Otherwise training will diverge, and say so.
            axes = np.linalg.eigh(sums[index])[1][:, ::-1]
            layer.turn_to(basis_after(axes, count, layer.fan_in))


def _batches(x: Any, shape: tuple[int, ...]) -> Iterator[Inputs]:
    parts: Iterator[Any]
    if isinstance(x, fit_arguments.GeneratedBatches):
        parts = (batch[0] for batch in x.peek(_MOST_ROWS // _ROWS_PER_CALL))
    elif is_dataset(x) or isinstance(x, fit_arguments.IndexedBatches):
        parts = (batch[0] for batch in x)
    else:
        share = np.asanyarray(x)[:: math.ceil(len(x) / _MOST_ROWS)]
        parts = iter(np.split(share, range(_ROWS_PER_CALL, len(share), _ROWS_PER_CALL)))
    seen = 0
    for rows in itertools.chain.from_iterable(batches_of(part, shape) for part in parts):
        yield rows
        seen += len(rows)
        if seen >= _MOST_ROWS:
            return
