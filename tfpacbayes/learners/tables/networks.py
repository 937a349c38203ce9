"""An ensemble of MLPs, one for each fold, which stop together when validation stops improving.

Beside each number they read its piecewise linear encoding (Gorishniy et al., 2022): one ramp
between each two quantiles. With those, a network can learn a sharp threshold as a tree does.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import tensorflow as tf
import tf_keras
from scipy.linalg import block_diag

from tfpacbayes.data.anonymity import Owners, pooled
from tfpacbayes.learners.tables.features import Floats, Indices, frozen_dense, is_two_valued
from tfpacbayes.learners.tables.perceptron import Perceptron, Settings, Weights
from tfpacbayes.learners.tables.problem import Member, Problem

_RAMPS_FOR_A_NUMBER = 6
_MOST_RAMPS = 384
_NARROWEST_RAMP = 0.01
_ROWS_FOR_QUANTILES = 10_000
_LABEL_SMOOTHING = 0.02
_HUBER = 0.7  # In standardised units.
_CHECKPOINTS = (0.04, 0.07, 0.12, 0.2, 0.3, 0.45, 0.6, 0.8, 1.0)
_PATIENCE = 3
_EPOCHS = 60
_MOST_WORK = 1.2e11  # Steps × weights × rows in a batch, for one network: about 15 seconds.
_WORK_FOR_A_ROW = 2e7
_OPTIMISER_AS_ROWS = 100


class _Ramps:
    """Appends to the features a ramp from -0.5 to 0.5 across each bin of each number."""

    def __init__(self, scaled: Floats, owners: Owners) -> None:
        numbers = np.flatnonzero(~is_two_valued(scaled))
        bins = min(_RAMPS_FOR_A_NUMBER, _MOST_RAMPS // max(1, len(numbers)))
        found = []
        for number in numbers if bins > 2 else ():
            shared = pooled(scaled[:, number], owners)
            edges = np.unique(np.quantile(shared, np.linspace(0, 1, bins + 1)))
            for start, width in zip(edges[:-1], np.diff(edges), strict=True):
                if len(edges) > 2 and width > _NARROWEST_RAMP:
                    found.append((number, 1 / width, -start / width))
        sources, self._slopes, self._offsets = np.array(found, np.float32).reshape(-1, 3).T
        self._sources = sources.astype(int)
        self.count = len(found)

    def append(self, scaled: Floats) -> Floats:
        ramps = scaled[:, self._sources] * self._slopes + self._offsets
        return np.hstack([scaled, ramps.clip(0, 1) - 0.5])

    def attach(self, scaled: tf.Tensor) -> tf.Tensor:
        if not self.count:
            return scaled
        kernel = np.zeros((scaled.shape[1], self.count), np.float32)
        kernel[self._sources, np.arange(self.count)] = self._slopes
        ramps = frozen_dense(scaled, kernel, self._offsets)
        ramps = tf_keras.layers.ReLU(max_value=1.0, trainable=False)(ramps)
        ramps = tf_keras.layers.Rescaling(1.0, offset=-0.5, trainable=False)(ramps)
        return tf_keras.layers.Concatenate(trainable=False)([scaled, ramps])


def fit_networks(problem: Problem, rng: np.random.Generator | None = None) -> Member:
    """Trains the networks, and keeps them as they were at the best checkpoint.

    Args:
        problem: The rows.
        rng: If given, it draws the learning rate, the weight decay and the dropout.
    """
    scaled = problem.features.scaled
    some = slice(_ROWS_FOR_QUANTILES)
    ramps = _Ramps(scaled[some, : problem.features.raw.shape[1]], problem.features.owners[some])
    inputs = scaled.shape[1] + ramps.count
    settings = _default_settings(problem, inputs)
    if rng is None:
        rng = np.random.default_rng(problem.seed)
    else:
        settings = settings._replace(
            learning_rate=10 ** rng.uniform(-2.7, -1.5),
            weight_decay=10 ** rng.uniform(-1.7, 0.3),
            dropout=rng.uniform(0, 0.4),
        )
    huber = _HUBER if problem.regression else None
    networks = [Perceptron(inputs, problem.outputs, settings, rng, huber) for _ in problem.folds]
    batches = [_batches(fold.train, settings.batch_size, rng) for fold in problem.folds]
    losses, members = [], []
    for share in _CHECKPOINTS:
        stop = math.ceil(share * settings.steps)
        for network, stream in zip(networks, batches, strict=True):
            while network.steps_done < stop:
                rows = next(stream)
                x = ramps.append(scaled[rows])
                network.step(x, _targets(problem, rows), problem.weights_of(rows))
        members.append(_checkpoint(problem, ramps, networks, settings._asdict() | {"steps": stop}))
        losses.append(problem.stopping_loss(members[-1].scores))
        if np.argmin(losses) < len(losses) - _PATIENCE:
            break
    return members[np.argmin(losses)]


def _targets(problem: Problem, rows: Indices) -> Floats:
    if problem.regression:
        return problem.targets(rows)
    return (1 - _LABEL_SMOOTHING) * problem.targets(rows) + _LABEL_SMOOTHING / problem.outputs


def _default_settings(problem: Problem, inputs: int) -> Settings:
    rows = len(problem.folds[0].train)
    if rows <= 1000:
        units, batch_size = 96, 64
    elif rows <= 2400:
        units, batch_size = 96, 128
    elif rows <= 6000:
        units, batch_size = 160, 128
    else:
        units, batch_size = 256, 256
    step_work = units * (inputs + units + problem.outputs) * (batch_size + _OPTIMISER_AS_ROWS)
    affordable = min(_MOST_WORK, _WORK_FOR_A_ROW * rows) / step_work
    steps = max(200, min(affordable, max(600, _EPOCHS * rows / batch_size)))
    settings = Settings(units, batch_size, int(steps * (0.35 if problem.rough else 1)))
    # Dropout's noise would swamp the fine differences between values.
    return settings._replace(dropout=0.0) if problem.regression else settings


def _batches(rows: Indices, size: int, rng: np.random.Generator) -> Iterator[Indices]:
    while True:
        yield from np.array_split(rng.permutation(rows), math.ceil(len(rows) / size))


def _checkpoint(
    problem: Problem, ramps: _Ramps, networks: list[Perceptron], settings: dict[str, str | float]
) -> Member:
    ensemble = [network.averaged() for network in networks]
    parts = [
        weights.outputs(ramps.append(problem.features.scaled[fold.validation]))
        for weights, fold in zip(ensemble, problem.folds, strict=True)
    ]
    return Member(
        settings,
        np.concatenate(parts),
        lambda: _attach(ensemble, ramps.attach(problem.features.tensors.scaled)),
    )


def _attach(ensemble: list[Weights], inputs: tf.Tensor) -> tf.Tensor:
    """The mean of the networks' outputs, as one wide network."""
    kernel = np.hstack([each.gates[:, None] * each.kernel_1 for each in ensemble])
    hidden = frozen_dense(inputs, kernel, np.hstack([each.bias_1 for each in ensemble]), "relu")
    kernel = block_diag(*(each.kernel_2 for each in ensemble))
    hidden = frozen_dense(hidden, kernel, np.hstack([each.bias_2 for each in ensemble]), "relu")
    kernel = np.vstack([each.kernel_3 for each in ensemble]) / np.float32(len(ensemble))
    return frozen_dense(hidden, kernel, np.mean([each.bias_3 for each in ensemble], axis=0))
