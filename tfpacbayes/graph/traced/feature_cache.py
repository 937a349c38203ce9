"""Computes an encoder's features once for each distinct row, and reads them back."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from tqdm.auto import tqdm

from tfpacbayes.data.sample import Inputs
from tfpacbayes.data.spool import Spool
from tfpacbayes.graph.blueprint import Blueprint
from tfpacbayes.graph.traced.cache_files import FeatureCache, Features, keys_of
from tfpacbayes.graph.traced.encoder import TracedEncoder, encoder_of, encoder_rows
from tfpacbayes.graph.traced.model import TracedModel

_VALUES_AT_ONCE = 2**22


@contextlib.contextmanager
def reading_cache(layers: Iterable[object], *, enabled: bool = True) -> Iterator[None]:
    """Has the encoders in these layers look their features up, in any model that holds them.

    A graph that is traced meanwhile calls Python, so it can be neither saved nor compiled by XLA.
    """
    held = (getattr(layer, "encoder", None) for layer in layers)
    before = {one: one.reads_cache for one in held if isinstance(one, TracedEncoder)}
    try:
        for encoder in before:
            encoder.reads_cache = enabled
        yield
    finally:
        for encoder, value in before.items():
            encoder.reads_cache = value


def features(encoder: TracedEncoder, x: np.ndarray, *, progress: bool | None = None) -> Features:
    """The features of an array of rows. A large result is on disk."""
    fill_cache(encoder, batches_of(x, encoder.input_shape), len(x), progress)
    found = Spool(encoder.output_shape, np.float32)
    size = max(map(math.prod, (encoder.input_shape, encoder.output_shape)))
    for rows in batches_of(x, encoder.input_shape, size):
        stored, is_stored = cache_of(encoder).read(keys_of(rows))
        if not is_stored.all():
            stored[~is_stored] = encoder.model.compute(rows[~is_stored])
        found.append(stored)
    return found.array()


def look_up(encoder: TracedEncoder, rows: tf.Tensor) -> tf.Tensor:
    """The features as a tensor. Those that the cache lacks are computed, but not stored."""

    def read(given: Inputs) -> tuple[Features, NDArray[np.bool_]]:
        return cache_of(encoder).read(keys_of(given))

    stored, found = tf.numpy_function(read, [tf.stop_gradient(rows)], [tf.float32, tf.bool])
    stored = tf.ensure_shape(stored, [None, *encoder.output_shape])
    missing = tf.where(~tf.ensure_shape(found, [None]))
    return tf.tensor_scatter_nd_update(stored, missing, encoder(tf.gather_nd(rows, missing)))


def fill_cache(
    encoder: TracedEncoder, batches: Iterable[Inputs], total: int | None, progress: bool | None
) -> None:
    """Computes and stores the features that the cache lacks, in calls of the largest size."""
    cache = cache_of(encoder)
    cache.open()
    pending: dict[bytes, Inputs] = {}

    def compute() -> None:
        rows = np.stack(list(pending.values()))
        found = encoder.model.compute(rows)
        if not cache.seems_independent:  # So that nobody waits for a whole pass to be refused.
            check_alone(encoder.model, rows, found)
            cache.seems_independent = True
        cache.write(list(pending), found)
        bar.update(len(pending))
        pending.clear()

    hidden = None if progress is None else not progress
    title = f"Features of {encoder.title}"
    with tqdm(desc=title, total=total, unit=" examples", leave=False, disable=hidden) as bar:
        for rows in batches:
            for key, row in zip(keys_of(rows), rows, strict=True):
                if key in pending or cache.find(key):
                    bar.update()
                    continue
                pending[key] = row.copy()
                if len(pending) == encoder.rows_per_call:
                    compute()
        if pending:
            compute()


def check_alone(
    model: TracedModel, rows: Inputs, together: Features, given: Sequence[Any] = (), count: int = 4
) -> None:
    """Raises CertificationError unless a few of a batch's rows have the same features alone."""
    some = np.unique(np.linspace(0, len(rows) - 1, count).astype(int))
    alone = np.concatenate([model.compute(rows[[i]], *given) for i in some])
    model.check_independence(alone, together, some)


def inputs_of_encoders(
    blueprint: Blueprint, apply: Callable[[int, Any], tf.Tensor]
) -> Iterator[tuple[TracedEncoder, Callable[[Inputs], Inputs]]]:
    """Each use of an encoder, with the function from the network's inputs to its own."""

    def rows(number: int, x: Inputs) -> Inputs:
        node = blueprint.nodes[number]
        spec, given = blueprint.layers[node.layer], tf.constant(x)
        with reading_cache(blueprint.layers):
            inputs = [blueprint.tensor(index, given, apply) for index in node.inputs]
        return np.asarray(encoder_rows(inputs, encoder_of(spec).input_shape))

    for number, node in enumerate(blueprint.nodes):
        if blueprint.layers[node.layer].kind == "Frozen":
            yield encoder_of(blueprint.layers[node.layer]), functools.partial(rows, number)


def batches_of(x: Any, shape: tuple[int, ...], floats_per_row: int = 0) -> Iterator[Inputs]:
    """An array in float32 parts of a bounded size."""
    size = max(1, _VALUES_AT_ONCE // (floats_per_row or math.prod(shape)))
    for start in range(0, len(x), size):
        yield np.asarray(x[start : start + size], np.float32).reshape(-1, *shape)


def cache_of(encoder: TracedEncoder) -> FeatureCache:
    """Equal encoders share one, however often a network is traced or loaded."""
    return _cache_by_digest(encoder.digest, encoder.output_shape)


_cache_by_digest = functools.lru_cache(maxsize=8)(FeatureCache)
