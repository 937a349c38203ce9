"""Trains a fresh, ordinary copy of a network, for a prior to be centred on."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import tf_keras

from tfpacbayes import code_identity
from tfpacbayes.data.categories import Codes
from tfpacbayes.data.groups import GroupIds
from tfpacbayes.data.sample import Inputs, Labels
from tfpacbayes.digests import json_digest
from tfpacbayes.errors import DivergedError
from tfpacbayes.graph import allow_list, readout
from tfpacbayes.graph.feature_cache import reading_cache
from tfpacbayes.graph.provenance import PublicWeights, weights_digest
from tfpacbayes.graph.tracing import Trace, trace
from tfpacbayes.seeds import derive_seed, seeded_initialisation
from tfpacbayes.training import feeding
from tfpacbayes.training.checkpoints import resumable_fit
from tfpacbayes.training.fit.keras_patches import build_optimizer
from tfpacbayes.training.fit.weighting import ClassWeight
from tfpacbayes.training.fit.weighting import weights_of_classes as resolved
from tfpacbayes.training.fit.xla import check_tokens
from tfpacbayes.training.front_ends import compute_features
from tfpacbayes.training.priors import output_scaling
from tfpacbayes.training.priors.moments import fit_normalization
from tfpacbayes.training.public_weights import is_public, public_copy
from tfpacbayes.training.stem import Stem

# Of a larger split, evenly spaced rows are enough for means and vocabularies.
_VALUES_FOR_STATISTICS = 2**26
# In the labels' standard deviations. Larger misses pull no harder, so outliers do little harm.
_HUBER_WIDTH = 0.25


@dataclasses.dataclass(frozen=True, kw_only=True)
class PlainTraining:
    """Adam on `plain_loss`. The attributes are `learn_prior`'s, with classes by number."""

    epochs: int
    batch_size: int
    learning_rate: float
    public_weights: PublicWeights
    seed: int
    augment: Callable[[tf.Tensor], tf.Tensor] | None = None
    class_weight: ClassWeight = None
    verbose: int | str = 0
    other_spellings: Sequence[Codes] | None = None  # For `Columns.adapt`, if `x` was a DataFrame.

    def trained_copy(
        self,
        source: Trace,
        x: Inputs,
        y: Labels,
        checkpoints: Path | None = None,
        examples: object = None,
        groups: GroupIds | None = None,
    ) -> tf_keras.Model:
        """Trains on `x` and `y`, which `examples` describes in plain JSON for the checkpoints.

        A regression's copy may end in one more layer, which scales its output to `y`.
        """
        with reading_cache(source.layers):
            copy = _fresh_copy(
                source, x, groups, self.public_weights, self.seed, self.other_spellings
            )
            if self.augment is None:
                compute_features(trace(copy), x)
            if output_scaling.is_needed(source, self.public_weights):
                copy = output_scaling.scaled_to(copy, source, y, groups)
            check_tokens(copy, x)
            learner, stem = copy, Stem(trace(copy))
            features = stem.features(x) if self.augment is None else None
            if features is not None:
                x, inputs = features, tf_keras.Input(features.shape[1:])
                learner = tf_keras.Model(inputs, stem.finish(inputs))
            steps = self.epochs * math.ceil(len(y) / self.batch_size)
            rate = tf_keras.optimizers.schedules.CosineDecay(self.learning_rate, steps)
            weights = resolved(self.class_weight, source.classes, y, groups)
            learner.compile(tf_keras.optimizers.Adam(rate), loss=plain_loss(source, y, weights))
            build_optimizer(learner)
            identity = self._identity(source, examples)
            batches = self._batches(x, y, groups)
            if checkpoints is None:
                learner.fit(batches, epochs=self.epochs, verbose=self.verbose)
            else:
                resumable_fit(
                    learner,
                    checkpoints,
                    identity,
                    batches,
                    epochs=self.epochs,
                    verbose=self.verbose,
                )
        if not all(np.isfinite(weight).all() for weight in copy.get_weights()):
            raise DivergedError(
                "The prior's training diverged to NaN. Lower learning_rate, and scale the inputs."
            )
        return copy

    def _batches(self, x: Inputs, y: Labels, groups: GroupIds | None) -> tf.data.Dataset:
        batches = feeding.batches(x, y, self.batch_size, derive_seed(self.seed, "order"), groups)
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
        if self.class_weight:
            settings.append(code_identity.identity(self.class_weight))
        start = self.public_weights and weights_digest(source.weights(), posterior=False)
        return json_digest([examples, source.blueprint.unnamed(), start, settings])


def _fresh_copy(
    source: Trace,
    x: Inputs,
    groups: GroupIds | None,
    public_weights: PublicWeights,
    seed: int,
    other_spellings: Sequence[Codes] | None,
) -> tf_keras.Model:
    copy = public_copy(source, public_weights)
    step = math.ceil(x.size / _VALUES_FOR_STATISTICS)
    x, groups = x[::step], None if groups is None else groups[::step]
    for index, (spec, original) in enumerate(
        zip(source.blueprint.layers, source.layers, strict=True)
    ):
        layer = copy.get_layer(spec.name)
        if spec.kind == "Columns" and not layer.is_fitted:
            layer.adapt(x, groups, other_spellings or original.other_spellings)
        elif is_public(original, public_weights):
            continue
        elif "kernel" in allow_list.variables_of(layer):
            kernel = allow_list.variables_of(layer)["kernel"]
            kernel.assign(seeded_initialisation(kernel.shape, derive_seed(seed, "start", index)))
        elif spec.kind == "Normalization" and layer.input_mean is None:
            compute_features(trace(copy), x)
            before = tf_keras.Model(copy.input, layer.get_input_at(0))
            fit_normalization(layer, before.predict(x, batch_size=1024, verbose=0), groups)
    return copy


def plain_loss(
    source: Trace, y: Labels, class_weights: tuple[float, ...] | None = None
) -> Callable[[tf.Tensor, tf.Tensor], tf.Tensor]:
    """Cross-entropy, whatever the last layer; for a regression, Huber's loss scaled to `y`."""
    if source.blueprint.regression:
        spread = output_scaling.spread_of(y)

        def huber(labels: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
            misses = (outputs - tf.reshape(labels, [-1, 1])) / spread
            return tf_keras.losses.huber(tf.zeros_like(misses), misses, _HUBER_WIDTH)

        return huber

    def cross_entropy(labels: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        log_probabilities = readout.log_probabilities(outputs, source.blueprint.head)
        targets = tf.one_hot(tf.cast(tf.reshape(labels, [-1]), tf.int32), source.classes)
        weighted = targets if class_weights is None else targets * class_weights
        return -tf.reduce_sum(weighted * log_probabilities, axis=1)

    return cross_entropy
