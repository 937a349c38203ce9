"""The learner for images: a perceptron on wavelets, or else a small convolutional network.

In a few minutes on a CPU, learned filters do not catch up with the fixed ones. So convolutions are
for the data on which a certificate would have to pay for the wavelets' design.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Sequence

import numpy as np
import tf_keras
from numpy.typing import NDArray
from sklearn.linear_model import Ridge

from tfpacbayes.data.design_data import recognise
from tfpacbayes.data.sample import NO_CLASSES, Labels
from tfpacbayes.learners import image_networks as networks
from tfpacbayes.learners.image_networks import BodySettings
from tfpacbayes.learners.image_training import BodyTraining, Features, mirror, shift
from tfpacbayes.learners.labels import LabelScale, balancing_shift, equal_weights, tolerance_for
from tfpacbayes.learners.learning_curve import size_training_side, size_without_a_curve
from tfpacbayes.learners.task import (
    ImageShape,
    LearnedNetwork,
    LearningTask,
    TrialRow,
    suits_wavelets,
)
from tfpacbayes.learners.validation import HeldOut, best_settings, cut_folds
from tfpacbayes.seeds import derive_seed
from tfpacbayes.training.checkpoints import History
from tfpacbayes.training.fit.fixed_layers import outputs_of
from tfpacbayes.training.priors.training_side import (
    Indices,
    TrainingRows,
    TrainingSide,
    part,
)

_EXAMPLES_TO_RECOGNISE = 1000
# A learning curve of convolutions would cost as much as training them, and the best share is
# flat around this.
_SHARE_FOR_CONVOLUTIONS = 0.75
# These cap the time and the memory.
_MOST_VALUES_TAKEN = 2**30
_MOST_VALUES_KEPT = 2**27
_VALUES_PER_CALL = 2**19
_GREY_PIXELS_TO_SEE = 105_000_000
_COLOUR_PIXELS_TO_SEE = 210_000_000  # Photographs take longer to learn.
_WAVELET_EXAMPLES_TO_SEE = 600_000

_PILOT_LENGTH, _TRIAL_LENGTH = 0.12, 0.3  # As shares of a full training.
_ROWS_FOR_A_PILOT = 6000
_ROWS_FOR_THE_SCALE = 200
_FEWEST_TO_VALIDATE = 20
_ENOUGH_TO_VALIDATE = 1000
_SMALLEST_PROBABILITY = 1e-4
_RIDGE = 0.1  # In units of a row's squared length.
_SHARE_OF_MISSES_THAT_COUNT = 0.25
# A harmless change of the images still confuses a briefly trained network a little.
_ALLOWED_RISE = 0.015
_ALLOWED_RELATIVE_RISE = 0.1
_SEARCHED = [
    BodySettings(width, rate, dropout)
    for width, rate, dropout in itertools.product((1.0, 1.5, 0.67), (1.0, 0.4, 2.5), (0.2, 0.4))
]


def learn_images(side: TrainingSide, task: LearningTask) -> LearnedNetwork | None:
    """Trains a network from raw images, which is frozen except for its last Dense layer.

    Trials compare up to 18 widths, rates and dropouts, on a shorter training.
    """
    shape = task.image_shape
    if shape is None or not suits_wavelets(shape) or task.encoder:
        return None
    most = _MOST_VALUES_TAKEN // math.prod(shape)
    # This chooses the network, so it too may look only at the training side.
    first = side.take(max(1, min(side.total // 4, side.largest, _EXAMPLES_TO_RECOGNISE)))
    is_design_data = recognise(first.x, shape) is not None
    curve: History = {}
    if is_design_data:
        front, training = _on_pixels(side, task, shape, most)
    else:
        front = networks.wavelet_front(shape)
        training, curve = _on_wavelets(side, task, front, most)
    scale = LabelScale.of(training.labels, training.groups) if task.regression else None
    if scale:
        training = dataclasses.replace(training, labels=scale.standardise(training.labels))
    if is_design_data:
        training = _with_safe_augmentation(training, task)
    best, trials = _search(training, task, scale)
    checkpoints = task.checkpoints(f"network-{best}")
    body, history = training.run(_SEARCHED[best], checkpoints, task.verbose)
    if task.goal.balanced:
        body.layers[-1].bias.assign_add(balancing_shift(training.smoothed_counts()))
    network = networks.assemble(task.input_shape, front, body, scale)
    return LearnedNetwork(network, trials, {**curve, **history})


def _on_pixels(
    side: TrainingSide, task: LearningTask, shape: ImageShape, most: int
) -> tuple[tf_keras.Sequential, BodyTraining]:
    """The front that shrinks and scales the images, and the training of convolutions on them."""
    usual = min(most, math.ceil(_SHARE_FOR_CONVOLUTIONS * side.total))
    size = size_without_a_curve(side, task, usual)
    first = side.take(min(size, _ROWS_FOR_THE_SCALE))
    front = networks.pixel_front(first.x.reshape(-1, *shape), task.value_range)
    _, height, width, channels = front.output_shape
    most = min(most, _MOST_VALUES_KEPT // (height * width * channels))
    rows = side.take(min(size, most), most_rows=most, seed=task.seed)
    pixels_to_see = _GREY_PIXELS_TO_SEE if channels == 1 else _COLOUR_PIXELS_TO_SEE
    return front, BodyTraining(
        make_body=networks.convolutional,
        learning_rate=5e-3,
        examples_to_see=pixels_to_see // (height * width),
        classes=task.classes,
        seed=task.seed,
        features=_outputs(front, rows.x.reshape(-1, *shape)),
        labels=rows.y,
        groups=rows.groups,
    )


def _with_safe_augmentation(training: BodyTraining, task: LearningTask) -> BodyTraining:
    """Adds shifts and mirror images, each unless it makes a briefly trained network err more."""
    if len(training.labels) < _FEWEST_TO_VALIDATE:
        return training
    some = slice(_ROWS_FOR_A_PILOT)
    kept, held = cut_folds(training.labels[some], part(training.groups, some), rough=True)[0]
    short = dataclasses.replace(training.shorten(kept, _PILOT_LENGTH), shifts=True)
    pilot, _ = short.run(BodySettings(), task.checkpoints("pilot"))
    images, labels = training.features[held], training.labels[held]
    moved = shift(images, np.random.default_rng(derive_seed(task.seed, "validation")))
    usual, if_mirrored, if_moved = (_outputs(pilot, x) for x in (images, mirror(images), moved))
    may_mirror = _keeps_labels(usual, if_mirrored, labels, task.classes)
    return dataclasses.replace(
        training,
        shifts=_keeps_labels(usual, if_moved, labels, task.classes),
        mirror_images=mirror(training.features) if may_mirror else None,
    )


def _on_wavelets(
    side: TrainingSide, task: LearningTask, front: tf_keras.Sequential, most: int
) -> tuple[BodyTraining, History]:
    """The training and its learning curve. A linear model sizes it and judges mirror images."""
    image_shape, width = front.input_shape[1:], front.output_shape[1]
    most = max(1, min(most, _MOST_VALUES_KEPT // width))
    features: Features = np.empty((0, width), np.float16)

    def take_images(units: int) -> TrainingRows:
        """Takes the rows, and adds the features of the new ones."""
        nonlocal features
        rows = side.take(units, most_rows=most, seed=task.seed)
        images = rows.x.reshape(-1, *image_shape)
        known = 0 if side.grouped else len(features)  # The rows of groups are shuffled anew.
        features = np.concatenate([features[:known], _outputs(front, images[known:])])
        return rows._replace(x=images)

    def validate(units: int) -> HeldOut:
        _, labels, groups = take_images(units)
        held, (outputs,) = _linear_outputs([features], labels, groups, task.classes)
        return HeldOut(outputs, labels[held], part(groups, held))

    curve = size_training_side(side, task, validate, most)
    images, labels, groups = take_images(side.size)
    mirror_images = None
    if len(labels) >= _FEWEST_TO_VALIDATE:
        some = slice(_ROWS_FOR_A_PILOT)
        views = [features[some], _outputs(front, mirror(images[some]))]
        held, (usual, changed) = _linear_outputs(
            views, labels[some], part(groups, some), task.classes
        )
        if _keeps_labels(usual, changed, labels[held], task.classes):
            others = _outputs(front, mirror(images[_ROWS_FOR_A_PILOT:]))
            mirror_images = np.concatenate([views[1], others])
    training = BodyTraining(
        make_body=networks.perceptron,
        learning_rate=1e-3,
        examples_to_see=_WAVELET_EXAMPLES_TO_SEE,
        classes=task.classes,
        seed=task.seed,
        features=features,
        labels=labels,
        groups=groups,
        mirror_images=mirror_images,
    )
    return training, curve


def _linear_outputs(
    views: Sequence[Features], labels: Labels, groups: Indices | None, classes: int
) -> tuple[Indices, list[NDArray[np.float64]]]:
    """Cross-validates ridge regression on the first view: some rows, and their outputs in each."""
    if classes == NO_CLASSES:
        scale = LabelScale.of(labels)
        targets = scale.standardise(scale.tame(labels))[:, None]
    else:
        targets = np.equal.outer(labels, np.arange(classes)).astype(np.float32)
    rows, parts = np.empty(0, np.int64), []
    for kept, held in cut_folds(labels, groups):
        ridge = Ridge(alpha=_RIDGE * views[0].shape[1])
        weights = equal_weights(part(groups, kept))
        ridge.fit(views[0][kept].astype(np.float32), targets[kept], weights)
        parts.append([ridge.predict(view[held].astype(np.float32)) for view in views])
        rows = np.append(rows, held)
        if len(rows) >= _ENOUGH_TO_VALIDATE and groups is None:
            break
    found = np.concatenate(parts, axis=1, dtype=float).reshape(len(views), len(rows), -1)
    if classes == NO_CLASSES:
        return rows, list(scale.restore(found))
    return rows, list(np.log(found.clip(min=_SMALLEST_PROBABILITY)))


def _keeps_labels(
    usual: NDArray[np.floating], changed: NDArray[np.floating], labels: Labels, classes: int
) -> bool:
    """Whether the outputs for changed images err about as often as those for the originals."""
    if classes == NO_CLASSES:
        misses = [np.abs(outputs[:, 0] - labels) for outputs in (usual, changed)]
        tolerance = tolerance_for(misses[0], _SHARE_OF_MISSES_THAT_COUNT)
        wrong, wrong_if_changed = (each > tolerance for each in misses)
    else:
        wrong, wrong_if_changed = (each.argmax(axis=1) != labels for each in (usual, changed))
    rises = wrong_if_changed.astype(float) - wrong
    noise = rises.std() / math.sqrt(len(rises))
    return bool(rises.mean() <= _ALLOWED_RISE + _ALLOWED_RELATIVE_RISE * wrong.mean() + noise)


def _search(
    training: BodyTraining, task: LearningTask, scale: LabelScale | None
) -> tuple[int, list[TrialRow]]:
    """Which settings err least on held-out rows, after a short training on the others."""
    if not task.trials or len(training.labels) < _FEWEST_TO_VALIDATE:
        return 0, []
    kept, held = cut_folds(training.labels, training.groups, rough=True)[0]
    short = training.shorten(kept, _TRIAL_LENGTH)

    def validate(number: int) -> HeldOut:
        body, _ = short.run(_SEARCHED[number], task.checkpoints(f"trial-{number}"))
        outputs, labels = _outputs(body, training.features[held]), training.labels[held]
        groups = part(training.groups, held)
        if scale:
            return HeldOut(scale.restore(outputs), scale.restore(labels), groups)
        return HeldOut(outputs.astype(float), labels, groups)

    return best_settings(task, [each._asdict() for each in _SEARCHED[: task.trials]], validate)


def _outputs(model: tf_keras.Model, x: NDArray[np.floating]) -> Features:
    if not len(x):
        return np.empty((0, *model.output_shape[1:]), np.float16)
    rows_per_call = math.ceil(_VALUES_PER_CALL / math.prod(x.shape[1:]))
    return outputs_of(model, x, rows_per_call=rows_per_call, dtype=np.float16)
