"""Trains the body of an image network on what its front has computed, with augmentation."""

from __future__ import annotations

import dataclasses
import hashlib
import math
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np
import tensorflow as tf
import tf_keras
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tfpacbayes.data.sample import NO_CLASSES, Inputs, Labels
from tfpacbayes.digests import json_digest
from tfpacbayes.learners.image_networks import BodySettings
from tfpacbayes.learners.labels import equal_weights
from tfpacbayes.seeds import derive_seed
from tfpacbayes.training.checkpoints import History
from tfpacbayes.training.fit import feeding
from tfpacbayes.training.priors.plain_training import PlainTraining
from tfpacbayes.training.priors.training_side import Indices, part

Features = NDArray[np.float16]  # Half of float32's memory, and precise enough to train on.
Images = TypeVar("Images", bound=NDArray[np.floating])

_STEPS_PER_EPOCH = 25
_BATCH_SIZES = (16, 96)
_MOST_EPOCHS = 40
_WARM_UP = 0.15
_WEIGHT_DECAY = 0.05
_LABEL_SMOOTHING = 0.1
_HUBER = 0.5
_PIXELS_PER_SHIFT = 14  # An image of 28 pixels moves by up to 2.


@dataclasses.dataclass(frozen=True, kw_only=True)
class BodyTraining:
    """A body to train, and its examples.

    Attributes:
        make_body: Takes the features' shape, the number of classes, the settings and a seed.
        learning_rate: The usual peak of Adam's rate.
        examples_to_see: The length of a full training, which is never above 40 epochs.
        classes: The number of logits, or `NO_CLASSES` for one value.
        seed: Fixes the initial weights, the batches and the augmentation.
        features: The front's outputs.
        labels: Their classes, or their standardised values.
        groups: Their groups, if any, from which the batches draw equally.
        mirror_images: The features of the mirrored images, if those are to be trained on too.
        shifts: Whether to move the features, which must be images then.
    """

    make_body: Callable[[tuple[int, ...], int, BodySettings, int], tf_keras.Sequential]
    learning_rate: float
    examples_to_see: int
    classes: int
    seed: int
    features: Features
    labels: Labels
    groups: Indices | None = None
    mirror_images: Features | None = None
    shifts: bool = False

    def shorten(self, rows: Indices, share: float) -> BodyTraining:
        """The same on some rows, for a share of the length."""
        seen = min(self.examples_to_see, _MOST_EPOCHS * len(self.labels))
        return dataclasses.replace(
            self,
            examples_to_see=math.ceil(share * seen),
            features=self.features[rows],
            labels=self.labels[rows],
            groups=part(self.groups, rows),
            mirror_images=part(self.mirror_images, rows),
        )

    def run(
        self, settings: BodySettings, checkpoints: Path | None, verbose: int = 0
    ) -> tuple[tf_keras.Sequential, History]:
        """Returns a trained body and its logs."""
        count = len(self.labels)
        smallest, largest = _BATCH_SIZES
        training = PlainTraining(
            epochs=min(_MOST_EPOCHS, math.ceil(self.examples_to_see / count)),
            batch_size=min(max(count // _STEPS_PER_EPOCH, smallest), largest, count),
            learning_rate=self.learning_rate * settings.rate,
            warm_up=_WARM_UP,
            weight_decay=_WEIGHT_DECAY,
            checkpoints=checkpoints,
            verbose=verbose,
        )
        body = self.make_body(self.features.shape[1:], self.classes, settings, self.seed)
        loss = tf_keras.losses.CategoricalCrossentropy(True, label_smoothing=_LABEL_SMOOTHING)
        if self.classes == NO_CLASSES:
            loss = tf_keras.losses.Huber(_HUBER)
        arrays = [array for array in (self.features, self.labels, self.groups) if array is not None]
        rows = [hashlib.sha256(array.data).hexdigest() for array in arrays]
        how = [self.shifts, self.mirror_images is None, settings, training.epochs, self.seed]
        batches = self._batches(training.batch_size)
        return body, training.fit_batches(body, batches, loss, json_digest([rows, how]))

    def smoothed_counts(self) -> NDArray[np.float64]:
        """How much of each class a trained body has been shown, since its labels are smoothed."""
        counts = np.bincount(self.labels, equal_weights(self.groups), self.classes)
        return (1 - _LABEL_SMOOTHING) * counts + _LABEL_SMOOTHING * counts.mean()

    def _batches(self, size: int) -> tf.data.Dataset:
        """Full ones only, since batch normalisation learns nonsense from a last one of few rows."""
        rng = np.random.default_rng(derive_seed(self.seed, "augmentation"))

        def read(rows: Indices) -> tuple[Inputs, np.ndarray]:
            x, y = self.features[rows], self.labels[rows]
            if self.mirror_images is not None:
                mirrored = rng.random(len(rows)) < 0.5
                x[mirrored] = self.mirror_images[rows[mirrored]]
            if self.shifts:
                x = shift(x, rng)
            if self.classes != NO_CLASSES:
                y = tf_keras.utils.to_categorical(y, self.classes)
            return x.astype(np.float32), y

        seed = derive_seed(self.seed, "batches")
        return feeding.stream_batches(
            read, len(self.labels), size, seed, self.groups, only_full=True
        )


def shift(images: Features, rng: np.random.Generator) -> Features:
    """Moves each of [count, height, width, channels] by a few pixels, repeating its edges."""
    count, height, width, _ = images.shape
    down, across = (max(1, side // _PIXELS_PER_SHIFT) for side in (height, width))
    padded = np.pad(images, [(0, 0), (down, down), (across, across), (0, 0)], "edge")
    windows = sliding_window_view(padded, (height, width), axis=(1, 2))
    tops, lefts = (rng.integers(0, 2 * most + 1, count) for most in (down, across))
    return windows[np.arange(count), tops, lefts].transpose(0, 2, 3, 1)


def mirror(images: Images) -> Images:
    """Swaps left and right."""
    return np.flip(images, axis=2)
