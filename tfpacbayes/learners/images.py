"""The default learner for images: a perceptron on wavelets, or else a small convolutional network.

In a few minutes on a CPU, learned filters do not catch up with the fixed ones. So convolutions are
for the data on which a certificate would have to pay for the wavelets' design.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tf_keras
from numpy.typing import NDArray
from sklearn.linear_model import Ridge

from tfpacbayes.bounds.measures.measure import OVERALL_ERROR
from tfpacbayes.bounds.measures.measure import TrainingGoal as Aim
from tfpacbayes.data.sample import NO_CLASSES, Labels
from tfpacbayes.learners import image_networks as networks
from tfpacbayes.learners.forecasts import Guesses, balancing_shift, comparable_errors
from tfpacbayes.learners.image_augmentation import keeps_labels, mirrored, shifted
from tfpacbayes.learners.image_networks import ImageShape, Settings
from tfpacbayes.learners.image_training import Features, Task, outputs, smoothed_counts, train
from tfpacbayes.learners.learned import Learned, Trial
from tfpacbayes.learners.learning_curve import size_training_side, size_without_a_curve
from tfpacbayes.learners.taken import Indices, Taken, equal_weights, hold_out, part, take
from tfpacbayes.learners.values import Units, tolerance_for
from tfpacbayes.seeds import derive_seed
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
_SHARE_OF_MISSES_THAT_COUNT = 0.25
_ENOUGH_TO_VALIDATE = 1000
_SMALLEST_PROBABILITY = 1e-4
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
    aim: Aim = OVERALL_ERROR,
) -> Learned:
    """Trains a network on images. Every choice is made on the rows that it takes from `side`.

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
        classes: The number of classes, or `NO_CLASSES` if the labels are values.
        delta: The probability that the bound may fail, which helps to size the training side.
        trials: How many settings to compare on a shorter training, of 18; 0 takes the usual ones.
        seed: Fixes the initial weights, the batches and the augmentation.
        folder: For checkpoints. The same call resumes from it.
        verbose: As for Keras's `fit`.
        wavelets_are_free: Whether `Wavelets` was designed without this data. If not, the network
            has none, so that its certificate never has to pay for them.
        aim: What will be certified.

    Returns:
        A network from raw inputs to logits or a value. Only its last Dense layer is trainable.
    """
    most = _MOST_VALUES_TAKEN // math.prod(image_shape)
    curve: dict[str, list[float]] = {}
    if wavelets_are_free:
        front = networks.wavelet_front(image_shape)
        task, curve = _on_wavelets(side, front, classes, aim, delta=delta, most=most, seed=seed)
    else:
        usual = min(most, math.ceil(_SHARE_FOR_CONVOLUTIONS * side.total))
        regression = classes == NO_CLASSES
        planned = size_without_a_curve(side, usual, aim=aim, regression=regression, delta=delta)
        first, _ = side.take(min(planned, _ROWS_FOR_THE_SCALE))
        front = networks.pixel_front(first.reshape(-1, *image_shape), value_range)
        task = _on_pixels(side, front, classes, planned, most=most, seed=seed)
    units = None
    if classes == NO_CLASSES:
        units = Units.of(task.labels, task.groups)
        task = dataclasses.replace(task, labels=units.standardise(task.labels))
    if not wavelets_are_free:
        task = _with_safe_augmentation(task, folder / "pilot", seed)
    settings, tried = _search(task, trials, aim, units, folder, seed)
    checkpoints = folder / f"network-{_SEARCHED.index(settings)}"
    body, history = train(task, settings, checkpoints, seed=seed, verbose=verbose)
    if aim.balanced:
        body.layers[-1].bias.assign_add(balancing_shift(smoothed_counts(task)))
    network = networks.assembled(input_shape, front, body, units)
    return Learned(network, tried, {**curve, **history})


def _on_pixels(
    side: TrainingSide,
    front: tf_keras.Sequential,
    classes: int,
    planned: int,
    *,
    most: int,
    seed: int,
) -> Task:
    _, height, width, channels = front.output_shape
    most = min(most, _MOST_VALUES_KEPT // (height * width * channels))
    taken = take(side, min(planned, most), most_rows=most, seed=seed)
    pixels_to_see = _GREY_PIXELS_TO_SEE if channels == 1 else _COLOUR_PIXELS_TO_SEE
    return Task(
        make_body=networks.convolutional,
        learning_rate=5e-3,
        examples_to_see=pixels_to_see // (height * width),
        classes=classes,
        features=outputs(front, taken.x.reshape(-1, *front.input_shape[1:])),
        labels=taken.y,
        groups=taken.groups,
    )


def _with_safe_augmentation(task: Task, folder: Path, seed: int) -> Task:
    """Adds shifts and mirror images, each unless it makes a briefly trained network err more."""
    rows = min(len(task.labels), _ROWS_FOR_A_PILOT)
    if rows < _FEWEST_TO_VALIDATE:
        return task
    kept, held = _hold_out(task, rows)
    short = dataclasses.replace(task.shortened(kept, _PILOT_LENGTH), shifts=True)
    pilot, _ = train(short, Settings(), folder, seed=seed)
    images = task.features[held]
    moved = shifted(images, np.random.default_rng(derive_seed(seed, "validation")))
    views = [outputs(pilot, view) for view in (images, mirrored(images), moved)]
    wrong, wrong_if_mirrored, wrong_if_moved = _mistakes(views, task.labels[held], task.classes)
    return dataclasses.replace(
        task,
        shifts=keeps_labels(wrong, wrong_if_moved),
        mirror_images=mirrored(task.features) if keeps_labels(wrong, wrong_if_mirrored) else None,
    )


def _on_wavelets(
    side: TrainingSide,
    front: tf_keras.Sequential,
    classes: int,
    aim: Aim,
    *,
    delta: float,
    most: int,
    seed: int,
) -> tuple[Task, dict[str, list[float]]]:
    """The task and its learning curve. A linear model sizes it and judges mirror images."""
    image_shape, width = front.input_shape[1:], front.output_shape[1]
    most = max(1, min(most, _MOST_VALUES_KEPT // width))
    features: Features = np.empty((0, width), np.float16)

    def take_images(units: int) -> Taken:
        """Takes the rows, and adds the features of the new ones."""
        nonlocal features
        taken = take(side, units, most_rows=most, seed=seed)
        images = taken.x.reshape(-1, *image_shape)
        known = 0 if side.grouped else len(features)  # The rows of groups are shuffled anew.
        features = np.concatenate([features[:known], outputs(front, images[known:])])
        return dataclasses.replace(taken, x=images)

    def guess(units: int) -> Guesses:
        taken = take_images(units)
        rows, (found,) = _linear_outputs([features], taken.y, taken.groups, classes)
        return Guesses(found, taken.y[rows], part(taken.groups, rows))

    regression = classes == NO_CLASSES
    curve = size_training_side(side, guess, aim=aim, regression=regression, delta=delta, most=most)
    taken = take_images(side.size)
    mirror_images = None
    if len(taken.y) >= _FEWEST_TO_VALIDATE:
        some = slice(_ROWS_FOR_A_PILOT)
        views = [features[some], outputs(front, mirrored(taken.x[some]))]
        rows, found = _linear_outputs(views, taken.y[some], part(taken.groups, some), classes)
        if keeps_labels(*_mistakes(found, taken.y[rows], classes)):
            others = outputs(front, mirrored(taken.x[_ROWS_FOR_A_PILOT:]))
            mirror_images = np.concatenate([views[1], others])
    task = Task(
        make_body=networks.perceptron,
        learning_rate=1e-3,
        examples_to_see=_WAVELET_EXAMPLES_TO_SEE,
        classes=classes,
        features=features,
        labels=taken.y,
        groups=taken.groups,
        mirror_images=mirror_images,
    )
    return task, curve


def _linear_outputs(
    views: list[Features], labels: Labels, groups: Indices | None, classes: int
) -> tuple[Indices, list[NDArray[np.float64]]]:
    """Cross-validates ridge regression on the first view: some rows, and their outputs in each."""
    if classes == NO_CLASSES:
        units = Units.of(labels)
        targets = units.standardise(units.tame(labels))[:, None]
    else:
        targets = np.equal.outer(labels, np.arange(classes)).astype(np.float32)
    folds = (np.arange(len(labels)) if groups is None or np.ptp(groups) == 0 else groups) % _FOLDS
    rows, parts = np.empty(0, np.int64), []
    for fold in np.unique(folds):
        held = folds == fold
        ridge = Ridge(alpha=_RIDGE * views[0].shape[1])
        weights = equal_weights(part(groups, np.flatnonzero(~held)))
        ridge.fit(views[0][~held].astype(np.float32), targets[~held], weights)
        parts.append([ridge.predict(view[held].astype(np.float32)) for view in views])
        rows = np.append(rows, np.flatnonzero(held))
        if len(rows) >= _ENOUGH_TO_VALIDATE and groups is None:
            break
    found = np.concatenate(parts, axis=1, dtype=float).reshape(len(views), len(rows), -1)
    if classes == NO_CLASSES:
        return rows, list(units.restore(found))
    return rows, list(np.log(found.clip(min=_SMALLEST_PROBABILITY)))


def _search(
    task: Task, trials: int, aim: Aim, units: Units | None, folder: Path, seed: int
) -> tuple[Settings, list[Trial]]:
    """The settings that err least on held-out rows, after a short training on the others."""
    if not trials or len(task.labels) < _FEWEST_TO_VALIDATE:
        return Settings(), []
    kept, held = _hold_out(task, len(task.labels))
    short = task.shortened(kept, _TRIAL_LENGTH)
    guesses = []
    for index, settings in enumerate(_SEARCHED[:trials]):
        body, _ = train(short, settings, folder / f"trial-{index}", seed=seed)
        found, labels = outputs(body, task.features[held]).astype(float), task.labels[held]
        if units:
            found, labels = units.restore(found), units.restore(labels)
        guesses.append(Guesses(found, labels, part(task.groups, held)))
    errors = comparable_errors(guesses, aim, regression=bool(units))
    tried = [
        Trial(id=str(index), values=dataclasses.asdict(_SEARCHED[index]), error=error, failure=None)
        for index, error in enumerate(errors)
    ]
    return _SEARCHED[int(np.argmin(errors))], tried


def _hold_out(task: Task, rows: int) -> tuple[Indices, Indices]:
    return hold_out(rows, round((1 - _VALIDATION_SHARE) * rows), task.groups)


def _mistakes(
    views: Sequence[NDArray[np.floating]], labels: Labels, classes: int
) -> list[NDArray[np.bool_]]:
    """For the outputs on each view of some images. A miss is judged by those on the first."""
    if classes != NO_CLASSES:
        return [view.argmax(axis=1) != labels for view in views]
    misses = [np.abs(view[:, 0] - labels) for view in views]
    return [each > tolerance_for(misses[0], _SHARE_OF_MISSES_THAT_COUNT) for each in misses]
