"""An encoder or a frozen backbone in a certified network: its features, and a check of its cache.

Only a certificate on such a network depends on this file, and on `graph.traced`.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfpacbayes.certification.counted_examples import CountedExamples
from tfpacbayes.certification.operations import FixedOperation, LayerOperation, Tensors
from tfpacbayes.data.sample import Inputs
from tfpacbayes.graph.blueprint import Blueprint, LayerSpec
from tfpacbayes.graph.traced import feature_cache
from tfpacbayes.graph.traced.cache_files import CacheFile, FeatureCache, keys_of
from tfpacbayes.graph.traced.encoder import TracedEncoder, encoder_of, encoder_rows

_ROWS_OF_EACH_FILE = 16


class EncoderOperation(FixedOperation):
    """It computes or looks up the features. An export stores its variables and tables."""

    def __init__(
        self, spec: LayerSpec, values: Mapping[str, NDArray[np.float32]], *, cached: bool
    ) -> None:
        super().__init__(spec, values)
        self._encoder, self._cached = encoder_of(spec), cached
        self.variables = {
            **{role: tf.Variable(value, False) for role, value in values.items()},
            **{f"variable_{i}": one for i, one in enumerate(self._encoder.weights.values())},
            **{f"table_{i}": one for i, one in enumerate(self._encoder.tables.values())},
        }

    def apply(self, inputs: tf.Tensor, weights: Tensors) -> tf.Tensor:
        rows = encoder_rows(inputs, self._encoder.input_shape)
        return feature_cache.look_up(self._encoder, rows) if self._cached else self._encoder(rows)


def fill_and_check(
    blueprint: Blueprint,
    operations: Sequence[LayerOperation],
    counted: CountedExamples,
    progress: bool | None,
) -> None:
    """Has the cache of each encoder hold the features of these examples, and tests them."""
    for encoder, rows_of in feature_cache.inputs_of_encoders(
        blueprint, lambda index, inputs: operations[index].apply(inputs, {})
    ):
        _fill_and_check(encoder, rows_of, counted, progress)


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

    cache, own_was_stale = feature_cache.cache_of(encoder), False
    while True:  # A discarded file may have hidden another with the same rows.
        feature_cache.fill_cache(encoder, batches(), counted.rows, progress)
        stale = []
        for file, rows in _samples(cache, batches()).items():
            keys = keys_of(rows)
            if file.checked.issuperset(keys):
                continue
            again = encoder.model.compute(rows)
            feature_cache.check_alone(encoder.model, rows, again)
            if encoder.model.agree(cache.read(keys)[0], again, np.arange(len(rows))):
                file.checked.update(keys)
            else:
                stale.append(file)
        if not stale:
            return
        own_is_stale = any(map(cache.is_own, stale))
        for file in stale:
            cache.discard(file)
        if own_is_stale and own_was_stale:  # Even features that were just computed disagree.
            raise encoder.model.batch_dependence()
        own_was_stale |= own_is_stale
        warnings.warn(
            f"Some cached features are not those that {encoder.title!r} gives here, so they are "
            "computed again. If the model was trained on them, train it again.",
            stacklevel=6,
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
