"""Trains a fresh, ordinary copy of a network, for a prior to be centred on."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import tf_keras

from tfpacbayes import code_identity
from tfpacbayes.data.sample import Inputs, Labels
from tfpacbayes.digests import json_digest
from tfpacbayes.errors import DivergedError
from tfpacbayes.graph import allow_list, heads
from tfpacbayes.graph.provenance import PublicWeights, weights_digest
from tfpacbayes.graph.tracing import Trace, trace
from tfpacbayes.seeds import derive_seed, seeded_initialisation
from tfpacbayes.training import feeding
from tfpacbayes.training.checkpoints import resumable_fit
from tfpacbayes.training.public_weights import is_public, public_copy
from tfpacbayes.training.stem import Stem

# Of a larger split, evenly spaced rows are enough for means and vocabularies.
_VALUES_FOR_STATISTICS = 2**26


@dataclasses.dataclass(frozen=True, kw_only=True)
class PlainTraining:
    """Adam on cross-entropy. The attributes are the arguments of `learn_prior`."""

    epochs: int
    batch_size: int
    learning_rate: float
    public_weights: PublicWeights
    seed: int
    augment: Callable[[tf.Tensor], tf.Tensor] | None = None
    verbose: int | str = 0

    def trained_copy(
        self,
        source: Trace,
        x: Inputs,
        y: Labels,
        checkpoints: Path | None = None,
        examples: object = None,
    ) -> tf_keras.Model:
        """Trains on `x` and `y`, which `examples` describes in plain JSON for the checkpoints."""
        copy = _fresh_copy(source, x, self.public_weights, self.seed)
        learner, stem = copy, Stem(trace(copy))
        features = stem.features(x) if self.augment is None else None
        if features is not None:
            x, inputs = features, tf_keras.Input(features.shape[1:])
            learner = tf_keras.Model(inputs, stem.finish(inputs))
        steps = self.epochs * math.ceil(len(y) / self.batch_size)
        rate = tf_keras.optimizers.schedules.CosineDecay(self.learning_rate, steps)
        learner.compile(tf_keras.optimizers.Adam(rate), loss=cross_entropy_of(source))
        identity = self._identity(source, examples)
        batches = self._batches(x, y)
        if checkpoints is None:
            learner.fit(batches, epochs=self.epochs, verbose=self.verbose)
        else:
            resumable_fit(
                learner, checkpoints, identity, batches, epochs=self.epochs, verbose=self.verbose
            )
        if not all(np.isfinite(weight).all() for weight in copy.get_weights()):
            raise DivergedError(
                "The prior's training diverged to NaN. Lower learning_rate, and scale the inputs."
            )
        return copy

    def _batches(self, x: Inputs, y: Labels) -> tf.data.Dataset:
        batches = feeding.batches(x, y, self.batch_size, derive_seed(self.seed, "order"))
        augment = self.augment
        if augment is None:
            return batches
        if isinstance(augment, keras.Layer | tf_keras.layers.Layer):
            augment = functools.partial(augment, training=True)  # Or noise layers do nothing.
        return batches.map(lambda x, y: (augment(x), y)).prefetch(1)

    def _identity(self, source: Trace, examples: object) -> str:
        """Weights from another split could have seen the examples that this one leaves."""
        settings: list[object] = [self.epochs, self.batch_size, float(self.learning_rate)]
        settings += [code_identity.identity(self.augment), self.seed]
        settings += [layer.trainable for layer in source.layers]
        if self.public_weights == "frozen":
            settings.append(self.public_weights)
        start = self.public_weights and weights_digest(source.weights(), posterior=False)
        return json_digest([examples, source.blueprint.unnamed(), start, settings])


def _fresh_copy(
    source: Trace, x: Inputs, public_weights: PublicWeights, seed: int
) -> tf_keras.Model:
    copy = public_copy(source, public_weights)
    x = x[:: math.ceil(x.size / _VALUES_FOR_STATISTICS)]
    for index, (spec, original) in enumerate(
        zip(source.blueprint.layers, source.layers, strict=True)
    ):
        layer = copy.get_layer(spec.name)
        if spec.kind == "Columns" and not layer.is_fitted:
            layer.adapt(x)
        elif is_public(original, public_weights):
            continue
        elif "kernel" in allow_list.variables_of(layer):
            kernel = allow_list.variables_of(layer)["kernel"]
            kernel.assign(seeded_initialisation(kernel.shape, derive_seed(seed, "start", index)))
        elif spec.kind == "Normalization" and layer.input_mean is None:
            before = tf_keras.Model(copy.input, layer.get_input_at(0))
            layer.adapt(before.predict(x, batch_size=1024, verbose=0), batch_size=1024)
    return copy


def cross_entropy_of(source: Trace) -> Callable[[tf.Tensor, tf.Tensor], tf.Tensor]:
    """The loss of a traced network, whatever its last layer."""

    def cross_entropy(labels: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        log_probabilities = heads.log_probabilities(outputs, source.blueprint.head)
        targets = tf.one_hot(tf.cast(tf.reshape(labels, [-1]), tf.int32), source.classes)
        return -tf.reduce_sum(targets * log_probabilities, axis=1)

    return cross_entropy
