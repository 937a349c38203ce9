"""The training of an ordinary network: for a prior's centre, or for a posterior's start."""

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
from tf_keras.optimizers.schedules import CosineDecay

from tfpacbayes import code_identity
from tfpacbayes.data.categories import Codes
from tfpacbayes.data.sample import Labels
from tfpacbayes.digests import json_digest
from tfpacbayes.errors import DivergedError
from tfpacbayes.graph import readout
from tfpacbayes.graph.provenance import PublicWeights, weights_digest
from tfpacbayes.graph.traced.feature_cache import reading_cache
from tfpacbayes.graph.tracing import Trace, trace
from tfpacbayes.seeds import derive_seed
from tfpacbayes.training.checkpoints import History, resumable_fit
from tfpacbayes.training.fit import feeding
from tfpacbayes.training.fit.fixed_layers import FixedLayers, cache_features
from tfpacbayes.training.fit.keras_patches import build_optimizer
from tfpacbayes.training.fit.weighting import ClassWeight, weights_of_classes
from tfpacbayes.training.fit.xla import check_tokens
from tfpacbayes.training.priors import preprocessing
from tfpacbayes.training.priors.training_side import TrainingRows

Loss = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]

# Of more rows, evenly spaced ones are enough for means and vocabularies.
_VALUES_FOR_STATISTICS = 2**26
# In the labels' standard deviations. Larger misses pull no harder, so outliers do little harm.
_HUBER_WIDTH = 0.25


@dataclasses.dataclass(frozen=True, kw_only=True)
class PlainTraining:
    """Adam, at a rate that decays to zero along a cosine. Each method builds on the one before.

    Attributes:
        epochs: Passes over the rows.
        batch_size: Rows in each step.
        learning_rate: The highest rate.
        warm_up: The share of the steps over which the rate first rises from zero.
        weight_decay: If it is given, the optimiser is AdamW.
        augment: Changes each batch of inputs, with TensorFlow operations or Keras layers.
        class_weight: As for `fit`, with the classes by number.
        steps_per_execution: As for `compile`.
        checkpoints: A folder to resume from.
        verbose: As for `fit`.
    """

    epochs: int
    batch_size: int
    learning_rate: float
    warm_up: float = 0.0
    weight_decay: float | None = None
    augment: Callable[[tf.Tensor], tf.Tensor] | None = None
    class_weight: ClassWeight = None
    steps_per_execution: int = 1
    checkpoints: Path | None = None
    verbose: int | str = 0

    def fit_batches(
        self, network: tf_keras.Model, batches: tf.data.Dataset, loss: Loss, identity: str
    ) -> History:
        """Trains `network` in place, and returns its logs.

        Args:
            network: An ordinary model.
            batches: One epoch, of known length.
            loss: As for `compile`.
            identity: A digest of the rows, the start and the settings. Checkpoints of another are
                refused: their weights could have seen the examples that are now left to certify.

        Raises:
            DivergedError: Some weights are no longer finite.
        """
        steps = self.epochs * len(batches)
        rate = CosineDecay(self.learning_rate, steps)
        if rising := int(self.warm_up * steps):
            peak = self.learning_rate
            rate = CosineDecay(0.0, steps - rising, warmup_target=peak, warmup_steps=rising)
        kind = tf_keras.optimizers.AdamW if self.weight_decay else tf_keras.optimizers.Adam
        optimizer = kind(rate, weight_decay=self.weight_decay)
        network.compile(optimizer, loss, steps_per_execution=self.steps_per_execution)
        build_optimizer(network)
        history = resumable_fit(
            network, self.checkpoints, identity, batches, epochs=self.epochs, verbose=self.verbose
        )
        if not all(np.isfinite(weight).all() for weight in network.get_weights()):
            raise DivergedError(
                "Training diverged to NaN. Scale the inputs, or lower the learning_rate."
            )
        return history

    def fit_rows(
        self,
        network: tf_keras.Model,
        rows: TrainingRows,
        identity: str,
        *,
        regression: bool,
        shuffle_seed: int,
    ) -> None:
        """The same on arrays, under cross-entropy or Huber's loss. All groups count alike."""
        (x, y, groups), source = rows, trace(network, regression=regression)
        loss = _plain_loss(
            source, y, weights_of_classes(self.class_weight, source.classes, y, groups)
        )
        if self.augment is None:
            cache_features(source, x)
        with reading_cache(source.layers):
            check_tokens(network, x)
            fixed = FixedLayers(source)
            features = fixed.features(x) if self.augment is None else None
            if features is not None:
                x, inputs = features, tf_keras.Input(features.shape[1:])
                network = tf_keras.Model(inputs, fixed.finish(inputs))
            batches = feeding.batches(x, y, self.batch_size, shuffle_seed, groups)
            self.fit_batches(network, self._augment(batches), loss, identity)

    def fit_fresh_copy(
        self,
        source: Trace,
        public_weights: PublicWeights,
        rows: TrainingRows,
        rows_identity: object,
        seed: int,
        other_spellings: Sequence[Codes] | None = None,
    ) -> tf_keras.Model:
        """Returns a copy of a network that owes all but its public weights to `rows`.

        A regression's copy may end in one more layer, which scales its output to the labels.

        Args:
            source: The network.
            public_weights: Which of its weights the copy starts from.
            rows: They also fit `Columns` and normalisation layers.
            rows_identity: Identifies them in plain JSON, for the checkpoints.
            seed: Fixes the other weights' start, and the order of the batches.
            other_spellings: For `Columns.adapt`, if the rows were a DataFrame.
        """
        copy = preprocessing.fresh_copy(source, public_weights, seed)
        # The statistics of any other layer are learned in training.
        unfitted = preprocessing.unfitted_layers(source, public_weights)
        names = [name for name, kind in unfitted.items() if kind in ("Columns", "Normalization")]
        most_rows = math.ceil(_VALUES_FOR_STATISTICS / rows.x[0].size)
        preprocessing.fit_layers(copy, source, names, rows, most_rows, other_spellings)
        if preprocessing.needs_output_scaling(source, public_weights):
            copy = preprocessing.with_output_scaling(copy, source, rows.y, rows.groups)
        self.fit_rows(
            copy,
            rows,
            self._identity(source, public_weights, rows_identity, seed),
            regression=source.blueprint.regression,
            shuffle_seed=derive_seed(seed, "order"),
        )
        return copy

    def _augment(self, batches: tf.data.Dataset) -> tf.data.Dataset:
        augment = self.augment
        if augment is None:
            return batches
        if isinstance(augment, keras.Layer | tf_keras.layers.Layer):
            augment = functools.partial(augment, training=True)  # Or noise layers do nothing.
        return batches.map(lambda x, y: (augment(x), y)).prefetch(1)

    def _identity(
        self, source: Trace, public_weights: PublicWeights, rows_identity: object, seed: int
    ) -> str:
        """Stored checkpoints hold this digest, so a setting enters it only where it is used."""
        settings: list[object] = [self.epochs, self.batch_size, float(self.learning_rate)]
        settings += [code_identity.identity(self.augment), seed]
        settings += [layer.trainable for layer in source.layers]
        if public_weights == "frozen":
            settings.append(public_weights)
        if self.class_weight:
            settings.append(code_identity.identity(self.class_weight))
        start = public_weights and weights_digest(source.weights(), posterior=False)
        return json_digest(
            [rows_identity, source.blueprint.config_without_names(), start, settings]
        )


def _plain_loss(source: Trace, y: Labels, class_weights: tuple[float, ...] | None) -> Loss:
    """Cross-entropy, whatever the last layer; for a regression, Huber's loss scaled to `y`."""
    if source.blueprint.regression:
        spread = preprocessing.spread_of(y)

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
