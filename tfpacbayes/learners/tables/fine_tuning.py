"""Trains adapters in an encoder on the training side, under a linear head that is then dropped.

The head is first fitted to the frozen features, as Kumar et al. (2022) advise, so that the first
steps do not spoil them. The work is bounded by a rule, which reads no clock.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import tensorflow as tf
import tf_keras
from numpy.typing import NDArray

from tfpacbayes.data.sample import Inputs, digest, fingerprints
from tfpacbayes.digests import json_digest
from tfpacbayes.encoders.adapters import add_adapters, weights_per_token
from tfpacbayes.encoders.network import EncoderNetwork
from tfpacbayes.graph.traced.encoder import TracedEncoder
from tfpacbayes.learners.labels import LabelScale, equal_weights
from tfpacbayes.learners.tables.features import EncoderFeatures, Floats
from tfpacbayes.learners.tables.linear import logistic, ridge
from tfpacbayes.learners.task import LearningTask
from tfpacbayes.seeds import derive_seed
from tfpacbayes.training.priors.plain_training import PlainTraining
from tfpacbayes.training.priors.training_side import Indices, TrainingRows, TrainingSide

_MOST_WORK = 7e12  # Tokens × weights, in all steps: about ten minutes on one core.
_WORK_OF_A_STEP = 4e9  # The least that it counts for, as small steps are slower for their size.
_EPOCHS, _FEWEST_EPOCHS = 3, 2
_BATCH_SIZE = 16
_WORK_AT_ONCE = 5e10  # It bounds a step's memory.
_TOKENS_AT_ONCE = 1024
_MOST_VALUES = 2**27  # Of the rows, as they are stored.
_LEARNING_RATE = 1e-2  # It is divided by the root of the number of adapters, whose effects add up.
_WARM_UP = 0.1
_HEAD_SPEED = 0.1
_LENGTH_JITTER = 0.08  # So that batches of like length differ between epochs.
_STEPS_BETWEEN_CHECKPOINTS = 100
_ROWS_FOR_THE_LENGTH = 200


def fine_tune(
    side: TrainingSide, task: LearningTask, frozen: EncoderFeatures, units: int
) -> TracedEncoder:
    """The encoder with adapters, which have seen at most the first so many units."""
    assert task.load_encoder is not None
    network = task.load_encoder()
    weights = weights_per_token(network)
    some = side.take(min(units, _ROWS_FOR_THE_LENGTH), most_rows=_ROWS_FOR_THE_LENGTH).x
    work = max(weights * _tokens(network, frozen, some).mean(), _WORK_OF_A_STEP / _BATCH_SIZE)
    most = max(1, int(min(_MOST_WORK / _FEWEST_EPOCHS / work, _MOST_VALUES / some[0].size)))
    rows = side.take(min(units, most), most_rows=most, seed=task.seed)
    if task.regression:
        rows = rows._replace(y=LabelScale.of(rows.y, rows.groups).standardise(rows.y))
    else:  # As in `ClassProblem`, nothing depends on a class that only other rows show.
        rows = rows._replace(y=np.unique(rows.y, return_inverse=True)[1])
    batches = _batches(_tokens(network, frozen, rows.x), weights, task.seed)

    def features(x: tf.Tensor) -> tf.Tensor:
        return tf.concat(list(map(network.features_for_training, frozen.parts(x))), 1)

    head = _Head(features, add_adapters(network, task.seed), frozen.features(rows.x), rows, task)
    identity = json_digest([frozen.encoder.digest, digest(fingerprints(rows.x, rows.y)), task.seed])
    _train(head, rows, batches, task, identity)
    return network.traced(title=f"{frozen.encoder.title} with adapters")


def _tokens(network: EncoderNetwork, frozen: EncoderFeatures, x: Inputs) -> Indices:
    return np.sum([network.count_tokens(part) for part in frozen.parts(x)], axis=0)


def _batches(tokens: Indices, weights: int, seed: int) -> list[Indices]:
    """The rows of every step. They are of like length, so that little is padded."""
    rng = np.random.default_rng(derive_seed(seed, "batches"))
    at_once, found = min(_TOKENS_AT_ONCE, _WORK_AT_ONCE / weights), []
    for _ in range(_EPOCHS):
        order = np.argsort(-tokens * rng.lognormal(0, _LENGTH_JITTER, len(tokens)))
        epoch = []
        while len(order):
            size = int(np.clip(at_once // tokens[order[:_BATCH_SIZE]].max(), 1, _BATCH_SIZE))
            epoch.append(order[:size])
            order = order[size:]
        found += [epoch[place] for place in rng.permutation(len(epoch))]
    works = [max(weights * len(rows) * tokens[rows].max(), _WORK_OF_A_STEP) for rows in found]
    return found[: 1 + np.searchsorted(np.cumsum(works, dtype=float), _MOST_WORK)]


class _Head(tf_keras.Model):
    """A linear model on the features. Keras sees its weights and the adapters, and no others."""

    def __init__(
        self,
        features: Callable[[tf.Tensor], tf.Tensor],
        adapters: Sequence[tf.Variable],
        frozen: Floats,
        rows: TrainingRows,
        task: LearningTask,
    ) -> None:
        super().__init__()
        self._features, self._adapters = features, list(adapters)
        self.adapter_count = len(adapters) // 2  # Each is an A and a B.
        self._centre, self._spread = frozen.mean(axis=0), float(frozen.std(axis=0).mean()) or 1.0
        x, width = (frozen - self._centre) / self._spread, frozen.shape[1]
        counts = equal_weights(rows.groups)
        if task.regression:
            start = ridge(x, rows.y[:, None], counts, width)
        else:
            targets = np.eye(rows.y.max() + 1, dtype=np.float32)[rows.y]
            start = logistic(x, targets, counts, width, np.zeros((width + 1, targets.shape[1])))
        self._kernel = tf.Variable(start[:-1] / _HEAD_SPEED, dtype=tf.float32)
        self._bias = tf.Variable(start[-1], dtype=tf.float32)

    @tf.autograph.experimental.do_not_convert
    def call(self, x: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        scaled = (self._features(x) - self._centre) / self._spread
        return _HEAD_SPEED * scaled @ self._kernel + self._bias


def _train(
    head: _Head, rows: TrainingRows, batches: list[Indices], task: LearningTask, identity: str
) -> None:
    """Each of Keras's epochs is a stretch of the batches, so that a kill loses little."""
    stretches = math.ceil(len(batches) / _STEPS_BETWEEN_CHECKPOINTS)
    steps = len(batches) // stretches
    counts = equal_weights(rows.groups)
    counts = np.ones(len(rows.y), np.float32) if counts is None else counts

    def read(taken: Indices) -> tuple[Inputs, NDArray[np.generic], Floats]:
        return rows.x[taken], rows.y[taken, None], counts[taken]

    def stretch() -> Iterator[tuple[Inputs, NDArray[np.generic], Floats]]:
        # The optimiser may count a stretch's first step before that has asked for its batch.
        done = steps * min(int(head.optimizer.iterations) // steps, stretches - 1)
        return map(read, batches[done : done + steps])

    specs = tuple(tf.TensorSpec([None, *one.shape[1:]], one.dtype) for one in read(batches[0]))
    dataset = tf.data.Dataset.from_generator(stretch, output_signature=specs)
    losses = tf_keras.losses
    loss = losses.Huber() if task.regression else losses.SparseCategoricalCrossentropy(True)
    training = PlainTraining(
        epochs=stretches,
        batch_size=_BATCH_SIZE,
        learning_rate=_LEARNING_RATE / math.sqrt(head.adapter_count),
        warm_up=_WARM_UP,
        checkpoints=task.checkpoints("adapters"),
        verbose=task.verbose or 2,  # It takes minutes, so a log gets a line for each stretch.
    )
    dataset = dataset.apply(tf.data.experimental.assert_cardinality(steps))
    training.fit_batches(head, dataset, loss, identity)
