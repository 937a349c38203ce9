"""Computes a front end's features once, and reads them back."""

from __future__ import annotations

import contextlib
import contextvars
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
from tfpacbayes.errors import CertificationError
from tfpacbayes.graph.blueprint import Blueprint, LayerSpec
from tfpacbayes.graph.frozen.cache import FeatureCache, cache_of, keys_of
from tfpacbayes.graph.frozen.frozen_graph import FrozenGraph
from tfpacbayes.graph.frozen.program import nodes_of
from tfpacbayes.graph.precision import rounding_for, true_float32

Features = NDArray[np.float32]
_VALUES_AT_ONCE = 2**22
_ALONE = 4
_SHARE_OF_THE_SIZE = 0.02  # A feature that hardly varies is still rounded.
MISSING = (
    "The front end {!r} is missing, or is not the one that this model was made with. Only a .keras "
    "file and an export hold it: save the model as one."
)
_reading = contextvars.ContextVar("reading", default=False)


@contextlib.contextmanager
def reading_cache(enabled: bool = True) -> Iterator[None]:
    """Has Keras's layers look their features up. A graph that is traced here cannot be saved."""
    token = _reading.set(enabled)
    try:
        yield
    finally:
        _reading.reset(token)


def graph_of(spec: LayerSpec) -> FrozenGraph:
    """The graph of a layer of the kind "Frozen"."""
    if not isinstance(spec.front_end, FrozenGraph):
        raise CertificationError(MISSING.format(spec.settings["title"]))
    return spec.front_end


def cache_for(graph: FrozenGraph) -> FeatureCache:
    """Where its features are."""
    return cache_of(graph.digest, graph.output_shape)


def rows_of(inputs: Any, input_shape: Sequence[int], part: Sequence[int] | None) -> tf.Tensor:
    """What a layer passes to its graph: its inputs, flattened and joined, or a part of that."""
    flat = [tf.reshape(x, [-1, math.prod(x.shape[1:])]) for x in tf.nest.flatten(inputs)]
    rows = tf.concat([tf.cast(x, tf.float32) for x in flat], 1)
    rows = rows[:, part[0] : part[1]] if part else rows
    if rows.shape[1] != math.prod(input_shape):
        raise CertificationError(
            f"The front end takes examples of shape {tuple(input_shape)}, but is given "
            f"{rows.shape[1]:,} values. Freeze it with the input_shape that it will get."
        )
    return tf.reshape(rows, [-1, *input_shape])


def applied(graph: FrozenGraph, rows: tf.Tensor, *, cached: bool | None = None) -> tf.Tensor:
    """The features as a tensor. Those that the cache lacks are computed, but not stored."""
    if not (_reading.get() if cached is None else cached):
        return graph(rows)

    def look_up(given: Inputs) -> tuple[Features, NDArray[np.bool_]]:
        return cache_for(graph).read(keys_of(given))

    stored, found = tf.numpy_function(look_up, [tf.stop_gradient(rows)], [tf.float32, tf.bool])
    stored = tf.ensure_shape(stored, [None, *graph.output_shape])
    missing = tf.where(~tf.ensure_shape(found, [None]))
    return tf.tensor_scatter_nd_update(stored, missing, graph(tf.gather_nd(rows, missing)))


def features(graph: FrozenGraph, x: np.ndarray, *, progress: bool | None = None) -> Features:
    """The features of an array of rows. A large result is on disk."""
    cache, found = cache_for(graph), Spool(graph.output_shape, np.float32)
    size = max(map(math.prod, (graph.input_shape, graph.output_shape)))
    fill(graph, batches_of(x, graph.input_shape), len(x), progress)
    for rows in batches_of(x, graph.input_shape, size):
        stored, is_stored = cache.read(keys_of(rows))
        if not is_stored.all():
            stored[~is_stored] = computed(graph, rows[~is_stored])
        found.append(stored)
    return found.array()


def batches_of(x: Any, shape: tuple[int, ...], floats_per_row: int = 0) -> Iterator[Inputs]:
    """An array in float32 parts of a bounded size."""
    size = max(1, _VALUES_AT_ONCE // (floats_per_row or math.prod(shape)))
    for start in range(0, len(x), size):
        yield np.asarray(x[start : start + size], np.float32).reshape(-1, *shape)


def inputs_of_front_ends(
    blueprint: Blueprint, apply: Callable[[int, Any], tf.Tensor]
) -> Iterator[tuple[FrozenGraph, Callable[[Inputs], Inputs]]]:
    """Each front end, with the function from the network's inputs to its own."""

    def rows(number: int, x: Inputs) -> Inputs:
        node = blueprint.nodes[number]
        spec, given = blueprint.layers[node.layer], tf.constant(x)
        with reading_cache():
            inputs = [blueprint.tensor(index, given, apply) for index in node.inputs]
        return np.asarray(rows_of(inputs, graph_of(spec).input_shape, spec.settings["part"]))

    for number, node in enumerate(blueprint.nodes):
        if blueprint.layers[node.layer].kind == "Frozen":
            yield graph_of(blueprint.layers[node.layer]), functools.partial(rows, number)


def fill(
    graph: FrozenGraph, batches: Iterable[Inputs], total: int | None, progress: bool | None
) -> None:
    """Computes and stores the features that the cache lacks, in calls of the largest size."""
    cache = cache_for(graph)
    cache.refresh()
    pending: dict[bytes, Inputs] = {}

    def compute() -> None:
        rows = np.stack(list(pending.values()))
        found = computed(graph, rows)
        if not cache.checked:  # So that nobody waits for a whole pass to be refused.
            check_independence(graph, rows, found)
            cache.checked.add(next(iter(pending)))
        cache.write(list(pending), found)
        bar.update(len(pending))
        pending.clear()

    hidden = None if progress is None else not progress
    title = f"Features of {graph.title}"
    with tqdm(desc=title, total=total, unit=" examples", leave=False, disable=hidden) as bar:
        for rows in batches:
            for key, row in zip(keys_of(rows), rows, strict=True):
                if key in pending or cache.read([key])[1][0]:
                    bar.update()
                    continue
                pending[key] = row.copy()
                if len(pending) == graph.rows_per_call:
                    compute()
        if pending:
            compute()


@true_float32()
def computed(graph: FrozenGraph, rows: Inputs) -> Features:
    """The features of one batch, without the cache."""
    try:
        found = np.asarray(graph(tf.constant(rows)))
    except tf.errors.InvalidArgumentError as error:
        raise CertificationError(
            f"The front end {graph.title!r} fails on these examples: {error.message.strip()[-300:]}"
            "\nPass them as it expects them, and let it take batches of any size."
        ) from None
    if not np.isfinite(found).all():
        raise CertificationError(
            f"The front end {graph.title!r} gives NaN or infinity for some examples. Scale them as "
            "it expects, and leave out any that are empty."
        )
    return found


def agree(graph: FrozenGraph, ours: Features, theirs: Features, batch: Features) -> bool:
    """Whether rounding, by kernels for other sizes or processors, explains their difference.

    A later layer may standardise the features, so each is judged by how it varies in `batch`.
    """
    types = {node.attr["T"].type for node in nodes_of(graph.program) if "T" in node.attr} - {0}
    spread, size = np.ptp(batch, axis=0), np.abs(batch).max(axis=0)
    scale = _at_least_typical(spread) + _SHARE_OF_THE_SIZE * _at_least_typical(size)
    return bool((np.abs(ours - theirs) <= rounding_for(map(tf.as_dtype, types)) * scale).all())


def _at_least_typical(values: Features) -> Features:
    """A unit that is nearly dead is still the rounded sum of ordinary terms."""
    living = values[values > 0]
    return np.maximum(values, np.quantile(living, 0.5, method="lower") if living.size else 0)


def check_independence(graph: FrozenGraph, rows: Inputs, together: Features) -> None:
    """Raises CertificationError unless a few of a batch's rows have the same features alone."""
    some = np.unique(np.linspace(0, len(rows) - 1, _ALONE).astype(int))
    alone = np.concatenate([computed(graph, rows[[i]]) for i in some])
    if not agree(graph, alone, together[some], together):
        raise batch_dependence(graph)


def batch_dependence(graph: FrozenGraph) -> CertificationError:
    """The refusal of a front end that gives two answers for one row."""
    return CertificationError(
        f"The features that {graph.title!r} gives an example depend on the others in its batch, so "
        "no bound holds for new batches. Look for a mean, a maximum or a softmax over axis 0, and "
        "for text that is padded to the longest in its batch without a mask."
    )
