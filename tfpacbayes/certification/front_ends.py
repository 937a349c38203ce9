"""Lets certification read a front end's features from the cache, once they have been checked."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable, Iterator

import numpy as np

from tfpacbayes.certification.counted_examples import CountedExamples
from tfpacbayes.certification.network import Network
from tfpacbayes.certification.sampler import operation_of
from tfpacbayes.data.sample import Inputs
from tfpacbayes.graph.frozen import features
from tfpacbayes.graph.frozen.cache import Segment, keys_of
from tfpacbayes.graph.frozen.frozen_graph import FrozenGraph

_ROWS_OF_EACH_FILE = 16


def with_features(
    network: Network, census: CountedExamples, progress: bool | None = None
) -> Network:
    """The same network, reading from a cache that holds the census's features."""
    if not network.blueprint.front_ends:
        return network
    operations = [
        operation_of(network, i, cached=True) for i in range(len(network.blueprint.layers))
    ]
    for graph, rows_of in features.inputs_of_front_ends(
        network.blueprint, lambda index, inputs: operations[index].apply(inputs, {})
    ):
        _fill_and_check(graph, rows_of, census, progress)
    return dataclasses.replace(network, reads_cache=True)


def _fill_and_check(
    graph: FrozenGraph,
    rows_of: Callable[[Inputs], Inputs],
    census: CountedExamples,
    progress: bool | None,
) -> None:
    """Computes some rows of each of the cache's files again, in other company.

    That shows a file from a processor that computes otherwise, and a dependence on the batch.
    """

    def batches() -> Iterator[Inputs]:
        return (rows_of(batch.x) for batch in census.batches())

    cache = features.cache_for(graph)
    for is_last_try in (False, True):
        features.fill(graph, batches(), census.rows, progress)
        stale = []
        for segment, rows in _samples(graph, batches()).items():
            keys = keys_of(rows)
            if cache.checked.issuperset(keys):
                continue
            again = features.computed(graph, rows)
            features.check_independence(graph, rows, again)
            if features.agree(graph, again, cache.read(keys)[0], again):
                cache.checked.update(keys)
            else:
                stale.append(segment)
        if not stale:
            return
        for segment in stale:
            cache.discard(segment)
        if is_last_try:
            raise features.batch_dependence(graph)
        warnings.warn(
            f"Some cached features are not those that {graph.title!r} gives here, so they are "
            "computed again. If the model was trained on them, train it again.",
            stacklevel=5,
        )


def _samples(graph: FrozenGraph, batches: Iterator[Inputs]) -> dict[Segment, Inputs]:
    """For each file, the rows with the smallest keys, which are as good as random ones."""
    cache = features.cache_for(graph)
    kept: dict[Segment, dict[bytes, Inputs]] = {}
    for rows in batches:
        for key, row in zip(keys_of(rows), rows, strict=True):
            segment = cache.segment_of(key)
            if segment is None:  # It will be computed.
                continue
            smallest = kept.setdefault(segment, {})
            if len(smallest) < _ROWS_OF_EACH_FILE or key < max(smallest):
                smallest[key] = row.copy()
            if len(smallest) > _ROWS_OF_EACH_FILE:
                del smallest[max(smallest)]
    return {segment: np.stack(list(rows.values())) for segment, rows in kept.items()}
