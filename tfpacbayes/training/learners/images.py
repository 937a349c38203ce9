"""The default learner for images: a perceptron on wavelets, or else a small convolutional network.

In a few minutes on a CPU, learned filters do not catch up with the fixed ones. So convolutions are
for the data on which a certificate would have to pay for the wavelets' design.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from pathlib import Path

import numpy as np
import tf_keras
from numpy.typing import NDArray
from sklearn.linear_model import Ridge

from tfpacbayes.data.sample import Inputs, Labels
from tfpacbayes.seeds import derive_seed
from tfpacbayes.training.learners import image_networks as networks
from tfpacbayes.training.learners.image_augmentation import keeps_labels, mirrored, shifted
from tfpacbayes.training.learners.image_networks import ImageShape, Settings
from tfpacbayes.training.learners.image_training import Features, Task, outputs, train
from tfpacbayes.training.learners.learned import Learned, Trial
from tfpacbayes.training.learners.learning_curve import grow_training_side
from tfpacbayes.training.priors.training_side import TrainingSide

# A learning curve of convolutions would cost as much as training them, and the best share is
# flat around this.
_SHARE_FOR_CONVOLUTIONS = 0.75
# These cap the time and the memory.
_MOST_VALUES_TAKEN = 2**30
_MOST_VALUES_KEPT = 2**27
_GREY_PIXELS_TO_SEE = 105_000_000
_COLOUR_PIXELS_TO_SEE = 210_000_000  # Photographs take longer to learn.
_WAVELET_EXAMPLES_TO_SEE = 600_000

_PILOT_LENGTH, _TRIAL_LENGTH = 0.12, 0.3  # As shares of a full training.
_ROWS_FOR_A_PILOT = 6000
_ROWS_FOR_THE_SCALE = 200
_VALIDATION_SHARE = 0.2
_FEWEST_TO_VALIDATE = 20
_FOLDS = 4
_ENOUGH_TO_VALIDATE = 1000
_RIDGE = 0.1  # In units of a row's squared length.
_SEARCHED = [
    Settings(width, rate, dropout)
    for width, rate, dropout in itertools.product((1.0, 1.5, 0.67), (1.0, 0.4, 2.5), (0.2, 0.4))
]


def learn_images(
    side: TrainingSide,
    *,
    input_shape: tuple[int, ...],
    image_shape: ImageShape,
    value_range: float | None,
    classes: int,
    delta: float,
    trials: int,
    seed: int,
    folder: Path,
    verbose: int,
    wavelets_are_free: bool,
) -> Learned:
    """Trains a classifier of images. Every choice is made on the rows that it takes from `side`.

    ```python
    learned = learn_images(
        side, input_shape=(784,), image_shape=(28, 28, 1), value_range=255, classes=10, delta=0.05,
        trials=0, seed=0, folder=path, verbose=0, wavelets_are_free=True,
    )
    ```

    Args:
        side: The examples. Afterwards, `side.size` of them may not be counted.
        input_shape: The shape of one example as it is stored.
        image_shape: Its height, width and channels.
        value_range: The largest value that the format allows, if that is known.
        classes: The number of classes.
        delta: The probability that the bound may fail, which helps to size the training side.
        trials: How many settings to compare on a shorter training, of 18; 0 takes the usual ones.
        seed: Fixes the initial weights, the batches and the augmentation.
        folder: For checkpoints. The same call resumes from it.
        verbose: As for Keras's `fit`.
        wavelets_are_free: Whether `Wavelets` was designed without this data. If not, the network
            has none, so that its certificate never has to pay for them.

    Returns:
        A network from raw inputs to logits, in which only the last Dense layer is trainable.
    """
    most = max(1, min(side.largest, _MOST_VALUES_TAKEN // math.prod(image_shape)))
    curve: dict[str, list[float]] = {}
    if wavelets_are_free:
        front = networks.wavelet_front(image_shape)
        task, curve = _on_wavelets(side, front, classes, delta, most)
    else:
        planned = min(most, math.ceil(_SHARE_FOR_CONVOLUTIONS * side.total))
        first, _ = side.take(min(planned, _ROWS_FOR_THE_SCALE))
        front = networks.pixel_front(first.reshape(-1, *image_shape), value_range)
        task = _on_pixels(side, front, classes, planned)
        task = _with_safe_augmentation(task, folder / "pilot", seed)
    settings, tried = _search(task, trials, folder, seed)
    checkpoints = folder / f"network-{_SEARCHED.index(settings)}"
    body, history = train(task, settings, checkpoints, seed=seed, verbose=verbose)
    return Learned(networks.assembled(input_shape, front, body), tried, {**curve, **history})


def _on_pixels(side: TrainingSide, front: tf_keras.Sequential, classes: int, rows: int) -> Task:
    _, height, width, channels = front.output_shape
    x, labels = side.take(min(rows, _MOST_VALUES_KEPT // (height * width * channels)))
    pixels_to_see = _GREY_PIXELS_TO_SEE if channels == 1 else _COLOUR_PIXELS_TO_SEE
    return Task(
        make_body=networks.convolutional,
        learning_rate=5e-3,
        examples_to_see=pixels_to_see // (height * width),
        classes=classes,
        features=outputs(front, x.reshape(-1, *front.input_shape[1:])),
        labels=labels,
    )


def _with_safe_augmentation(task: Task, folder: Path, seed: int) -> Task:
    """Adds shifts and mirror images, each unless it makes a briefly trained network err more."""
    rows = min(len(task.labels), _ROWS_FOR_A_PILOT)
    if rows < _FEWEST_TO_VALIDATE:
        return task
    end = round((1 - _VALIDATION_SHARE) * rows)
    short = dataclasses.replace(task.shortened(end, _PILOT_LENGTH), shifts=True)
    pilot, _ = train(short, Settings(), folder, seed=seed)
    images, labels = task.features[end:rows], task.labels[end:rows]
    moved = shifted(images, np.random.default_rng(derive_seed(seed, "validation")))
    wrong = _mistakes(pilot, images, labels)
    may_mirror = keeps_labels(wrong, _mistakes(pilot, mirrored(images), labels))
    return dataclasses.replace(
        task,
        shifts=keeps_labels(wrong, _mistakes(pilot, moved, labels)),
        mirror_images=mirrored(task.features) if may_mirror else None,
    )


def _on_wavelets(
    side: TrainingSide, front: tf_keras.Sequential, classes: int, delta: float, most: int
) -> tuple[Task, dict[str, list[float]]]:
    """The task and its learning curve. A linear classifier sizes it and judges mirror images."""
    image_shape, width = front.input_shape[1:], front.output_shape[1]
    features: Features = np.empty((0, width), np.float16)

    def take(rows: int) -> tuple[Inputs, Labels]:
        """Takes the rows, and adds the features of the new ones."""
        nonlocal features
        x, labels = side.take(rows)
        images = x.reshape(-1, *image_shape)
        features = np.concatenate([features, outputs(front, images[len(features) :])])
        return images, labels

    def estimate_error(rows: int) -> float:
        _, labels = take(rows)
        (wrong,) = _linear_mistakes([features[:rows]], labels, classes)
        return float(wrong.mean())

    most = min(most, _MOST_VALUES_KEPT // width)
    curve = grow_training_side(side, estimate_error, delta=delta, most=most)
    images, labels = take(side.size)
    mirror_images = None
    if len(labels) >= _FEWEST_TO_VALIDATE:
        some = slice(_ROWS_FOR_A_PILOT)
        views = [features[some], outputs(front, mirrored(images[some]))]
        if keeps_labels(*_linear_mistakes(views, labels[some], classes)):
            others = outputs(front, mirrored(images[_ROWS_FOR_A_PILOT:]))
            mirror_images = np.concatenate([views[1], others])
    task = Task(
        make_body=networks.perceptron,
        learning_rate=1e-3,
        examples_to_see=_WAVELET_EXAMPLES_TO_SEE,
        classes=classes,
        features=features,
        labels=labels,
        mirror_images=mirror_images,
    )
    return task, curve


def _linear_mistakes(views: list[Features], labels: Labels, classes: int) -> NDArray[np.bool_]:
    """[view, validated row]: the cross-validated mistakes of ridge regression on the first view."""
    wrong = np.empty((len(views), 0), bool)
    targets = np.equal.outer(labels, np.arange(classes)).astype(np.float32)
    for fold in range(_FOLDS):
        held = np.arange(len(labels)) % _FOLDS == fold
        ridge = Ridge(alpha=_RIDGE * views[0].shape[1])
        ridge.fit(views[0][~held].astype(np.float32), targets[~held])
        guesses = [ridge.predict(view[held].astype(np.float32)).argmax(axis=1) for view in views]
        wrong = np.concatenate([wrong, np.array(guesses) != labels[held]], axis=1)
        if wrong.shape[1] >= _ENOUGH_TO_VALIDATE:
            break
    return wrong


def _search(task: Task, trials: int, folder: Path, seed: int) -> tuple[Settings, list[Trial]]:
    """The settings that err least on the last rows, after a short training on the others."""
    if not trials or len(task.labels) < _FEWEST_TO_VALIDATE:
        return Settings(), []
    end = round((1 - _VALIDATION_SHARE) * len(task.labels))
    short = task.shortened(end, _TRIAL_LENGTH)
    tried: list[Trial] = []
    for index, settings in enumerate(_SEARCHED[:trials]):
        body, _ = train(short, settings, folder / f"trial-{index}", seed=seed)
        error = float(_mistakes(body, task.features[end:], task.labels[end:]).mean())
        values = dataclasses.asdict(settings)
        tried.append({"id": str(index), "values": values, "error": error, "failure": None})
    best = int(np.argmin([trial["error"] for trial in tried]))
    return _SEARCHED[best], tried


def _mistakes(
    body: tf_keras.Sequential, features: NDArray[np.floating], labels: Labels
) -> NDArray[np.bool_]:
    return outputs(body, features).argmax(axis=1) != labels
