"""Trains the body of an image network on what its front has computed."""

from __future__ import annotations

import dataclasses
import hashlib
import math
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf
import tf_keras
from numpy.typing import NDArray

from tfpacbayes.data.sample import NO_CLASSES, Inputs, Labels
from tfpacbayes.digests import json_digest
from tfpacbayes.errors import DivergedError
from tfpacbayes.learners import image_augmentation as augmentation
from tfpacbayes.learners.image_networks import Settings
from tfpacbayes.learners.taken import Indices, equal_weights, part
from tfpacbayes.seeds import derive_seed
from tfpacbayes.training.checkpoints import History, resumable_fit
from tfpacbayes.training.fit.weighting import one_epoch, row_weights

Features = NDArray[np.float16]  # Half of float32's memory, and precise enough to train on.
_VALUES_PER_CALL = 2**19
_STEPS_PER_EPOCH = 25
_BATCH_SIZES = (16, 96)
_MOST_EPOCHS = 40
_WARM_UP = 0.15  # The share of the steps over which the rate rises.
_WEIGHT_DECAY = 0.05
_LABEL_SMOOTHING = 0.1
_HUBER = 0.5


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task:
    """A body to train, and its examples.

    Attributes:
        make_body: Takes the features' shape, the number of classes, the settings and a seed.
        learning_rate: The usual peak of Adam's rate.
        examples_to_see: The length of a full training, which is never above 40 epochs.
        classes: The number of logits, or `NO_CLASSES` for one value.
        features: The front's outputs.
        labels: Their classes, or their standardised values.
        groups: Their groups, if any, from which the batches draw equally.
        mirror_images: The features of the mirrored images, if those are to be trained on too.
        shifts: Whether to move the features, which must be images then.
    """

    make_body: Callable[[tuple[int, ...], int, Settings, int], tf_keras.Sequential]
    learning_rate: float
    examples_to_see: int
    classes: int
    features: Features
    labels: Labels
    groups: Indices | None = None
    mirror_images: Features | None = None
    shifts: bool = False

    def shortened(self, rows: Indices, share: float) -> Task:
        """The task on some rows, for a share of the length."""
        seen = min(self.examples_to_see, _MOST_EPOCHS * len(self.labels))
        return dataclasses.replace(
            self,
            examples_to_see=math.ceil(share * seen),
            features=self.features[rows],
            labels=self.labels[rows],
            groups=part(self.groups, rows),
            mirror_images=part(self.mirror_images, rows),
        )


def train(
    task: Task, settings: Settings, folder: Path, *, seed: int, verbose: int = 0
) -> tuple[tf_keras.Sequential, History]:
    """Returns a trained body and its logs. It resumes from `folder`, and refuses another task's."""
    count = len(task.labels)
    smallest, largest = _BATCH_SIZES
    batch_size = min(max(count // _STEPS_PER_EPOCH, smallest), largest, count)
    epochs = min(_MOST_EPOCHS, math.ceil(task.examples_to_see / count))
    steps = epochs * (count // batch_size)
    warm_up = int(_WARM_UP * steps)
    rate = tf_keras.optimizers.schedules.CosineDecay(
        0.0, steps - warm_up, warmup_target=task.learning_rate * settings.rate, warmup_steps=warm_up
    )
    body = task.make_body(task.features.shape[1:], task.classes, settings, seed)
    loss = tf_keras.losses.CategoricalCrossentropy(True, label_smoothing=_LABEL_SMOOTHING)
    if task.classes == NO_CLASSES:
        loss = tf_keras.losses.Huber(_HUBER)
    body.compile(tf_keras.optimizers.AdamW(rate, _WEIGHT_DECAY), loss)
    # Weights from other rows could have seen the examples that are now left to certify.
    rows = [hashlib.sha256(array.data).hexdigest() for array in (task.features, task.labels)]
    if task.groups is not None:
        rows.append(hashlib.sha256(task.groups.data).hexdigest())
    how = [task.shifts, task.mirror_images is None, dataclasses.asdict(settings), epochs, seed]
    batches = _batches(task, batch_size, seed)
    identity = json_digest([rows, how])
    history = resumable_fit(body, folder, identity, batches, epochs=epochs, verbose=verbose)
    if not all(np.isfinite(weight).all() for weight in body.get_weights()):
        raise DivergedError("Training diverged to NaN. Check the images for extreme values.")
    return body, history


def smoothed_counts(task: Task) -> NDArray[np.float64]:
    """How much of each class a trained body has been shown, since its labels are smoothed."""
    counts = np.bincount(task.labels, equal_weights(task.groups), task.classes)
    return (1 - _LABEL_SMOOTHING) * counts + _LABEL_SMOOTHING * counts.mean()


def outputs(model: tf_keras.Model, inputs: NDArray[np.floating]) -> Features:
    """A front's features or a body's outputs, computed a few rows at a time."""
    found = np.empty((len(inputs), *model.output_shape[1:]), np.float16)
    step = math.ceil(_VALUES_PER_CALL / math.prod(inputs.shape[1:]))
    for start in range(0, len(inputs), step):
        rows = slice(start, start + step)
        found[rows] = model(np.ascontiguousarray(inputs[rows], np.float32))
    return found


def _batches(task: Task, size: int, seed: int) -> tf.data.Dataset:
    """Full batches only, since batch normalisation learns nonsense from a last one of few rows."""
    rng = np.random.default_rng(derive_seed(seed, "batches"))
    count = len(task.labels) // size
    weights = None if task.groups is None else row_weights(task.groups)

    def epoch() -> Iterator[tuple[Inputs, Labels]]:
        order = rng.permutation(len(task.labels)) if weights is None else one_epoch(weights, rng)
        for rows in order[: count * size].reshape(count, size):
            batch: augmentation.Images = task.features[rows]
            if task.mirror_images is not None:
                batch = augmentation.either(batch, task.mirror_images[rows], rng)
            if task.shifts:
                batch = augmentation.shifted(batch, rng)
            yield batch.astype(np.float32), task.labels[rows]

    specs = (
        tf.TensorSpec([size, *task.features.shape[1:]]),
        tf.TensorSpec([size], task.labels.dtype),
    )
    dataset = tf.data.Dataset.from_generator(epoch, output_signature=specs)
    if task.classes != NO_CLASSES:
        dataset = dataset.map(lambda x, y: (x, tf.one_hot(y, task.classes)))
    return dataset.apply(tf.data.experimental.assert_cardinality(count)).prefetch(2)
