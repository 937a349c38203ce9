"""Lets certification read an encoder's features from the cache, once they have been checked."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable, Iterable

import numpy as np

from tfpacbayes.certification.counted_examples import CountedExamples
from tfpacbayes.certification.network import Network
from tfpacbayes.certification.sampler import operation_of
from tfpacbayes.data.sample import Inputs
from tfpacbayes.graph.traced import feature_cache
from tfpacbayes.graph.traced.cache_files import CacheFile, FeatureCache, keys_of
from tfpacbayes.graph.traced.encoder import TracedEncoder

_ROWS_OF_EACH_FILE = 16


def with_features(
    network: Network, counted: CountedExamples, progress: bool | None = None
) -> Network:
    """The same network, reading from a cache that holds the features of these examples."""
    blueprint = network.blueprint
    if not blueprint.encoders:
        return network
    operations = [operation_of(network, i, cached=True) for i in range(len(blueprint.layers))]
    for encoder, rows_of in feature_cache.inputs_of_encoders(
        blueprint, lambda index, inputs: operations[index].apply(inputs, {})
    ):
        _fill_and_check(encoder, rows_of, counted, progress)
    return dataclasses.replace(network, reads_cache=True)


def _fill_and_check(
    encoder: TracedEncoder,
    rows_of: Callable[[Inputs], Inputs],
    counted: CountedExamples,
    progress: bool | None,
) -> None:
    """Computes some rows of each of the cache's files again, in other company.

    That shows a file from a processor that computes otherwise, and a dependence on the batch.
    """

    def batches() -> Iterable[Inputs]:
        return (rows_of(batch.x) for batch in counted.batches())

    cache = feature_cache.cache_of(encoder)
    for is_last_try in (False, True):
        feature_cache.fill_cache(encoder, batches(), counted.rows, progress)
        stale = []
        for file, rows in _samples(cache, batches()).items():
            keys = keys_of(rows)
            if file.checked.issuperset(keys):
                continue
            again = encoder.model.compute(rows)
            feature_cache.check_alone(encoder, rows, again)
            if encoder.model.agree(cache.read(keys)[0], again, np.arange(len(rows))):
                file.checked.update(keys)
            else:
                stale.append(file)
        if not stale:
            return
        for file in stale:
            cache.discard(file)
        if is_last_try:
            raise encoder.model.batch_dependence()
        warnings.warn(
            f"Some cached features are not those that {encoder.title!r} gives here, so they are "
            "computed again. If the model was trained on them, train it again.",
            stacklevel=5,
        )


def _samples(cache: FeatureCache, batches: Iterable[Inputs]) -> dict[CacheFile, Inputs]:
    """For each file, the rows with the smallest keys, which are as good as random ones."""
    kept: dict[CacheFile, dict[bytes, Inputs]] = {}
    for rows in batches:
        for key, row in zip(keys_of(rows), rows, strict=True):
            stored = cache.find(key)
            if stored is None:  # It will be computed.
                continue
            smallest = kept.setdefault(stored[0], {})
            if len(smallest) < _ROWS_OF_EACH_FILE or key < max(smallest):
                smallest[key] = row.copy()
            if len(smallest) > _ROWS_OF_EACH_FILE:
                del smallest[max(smallest)]
    return {file: np.stack(list(rows.values())) for file, rows in kept.items()}
