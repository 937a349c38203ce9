"""An ensemble of MLPs, one for each fold, which stop together when validation stops improving.

They are in NumPy, where one is trained before Keras would have traced it. Beside each number they
read its piecewise linear encoding (Gorishniy et al., 2022): one ramp between each two quantiles.
With those, a network can learn a sharp threshold as a tree does. As in RealMLP (Holzmüller et al.,
2024), each input has a learned gate that trains faster than the weights, so that the network can
turn off a useless feature.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf
import tf_keras

from tfpacbayes.data.anonymity import pool_values
from tfpacbayes.data.groups import Owners
from tfpacbayes.layers.table_models import TfKerasPerceptrons
from tfpacbayes.learners.tables.features import Floats, frozen_dense, is_two_valued
from tfpacbayes.learners.tables.problem import Member, Problem
from tfpacbayes.training.priors.training_side import Indices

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

_GATE_SPEED = 4
_GATE_SPARSITY = 0.05
_WARM_UP = 0.1
_STEPS_BETWEEN_AVERAGES = 4


class _Ramps:
    """Appends to the features a ramp from -0.5 to 0.5 across each bin of each number."""

    def __init__(self, scaled: Floats, owners: Owners) -> None:
        numbers = np.flatnonzero(~is_two_valued(scaled))
        bins = min(_RAMPS_FOR_A_NUMBER, _MOST_RAMPS // max(1, len(numbers)))
        found = []
        for number in numbers if bins > 2 else ():
            shared = pool_values(scaled[:, number], owners)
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


def fit_networks(problem: Problem, rng: np.random.Generator | None = None) -> Member | None:
    """Trains the networks, and keeps them as they were at the best checkpoint.

    Args:
        problem: The rows.
        rng: If given, it draws the learning rate, the weight decay and the dropout.
    """
    scaled = problem.features.scaled
    if not scaled.size:
        return None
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


def _default_settings(problem: Problem, inputs: int) -> PerceptronSettings:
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
    settings = PerceptronSettings(units, batch_size, int(steps * (0.35 if problem.rough else 1)))
    # Dropout's noise would swamp the fine differences between values.
    return settings._replace(dropout=0.0) if problem.regression else settings


def _batches(rows: Indices, size: int, rng: np.random.Generator) -> Iterator[Indices]:
    while True:
        yield from np.array_split(rng.permutation(rows), math.ceil(len(rows) / size))


def _checkpoint(
    problem: Problem, ramps: _Ramps, networks: list[Perceptron], settings: dict[str, str | float]
) -> Member:
    ensemble, features = [network.average() for network in networks], problem.features

    def scores(copy: int, rows: Indices) -> Floats:
        return ensemble[copy].outputs(ramps.append(features.scaled[rows]))

    def attach(copies: int | None = None) -> tf.Tensor:
        gates, kernel, *others = map(np.array, zip(*ensemble[:copies], strict=True))
        layer = TfKerasPerceptrons(
            units=problem.outputs, copies=len(gates), width=kernel.shape[2], trainable=False
        )
        outputs = layer(ramps.attach(features.tensors.scaled))
        values = zip([gates[:, :, None] * kernel, *others], layer.weights, strict=True)
        layer.set_weights([value.reshape(variable.shape) for value, variable in values])
        return outputs

    return Member.of_copies(settings, problem, scores, attach)


class PerceptronWeights(NamedTuple):
    """The parameters of a network with two hidden ReLU layers."""

    gates: Floats
    kernel_1: Floats
    bias_1: Floats
    kernel_2: Floats
    bias_2: Floats
    kernel_3: Floats
    bias_3: Floats

    def outputs(self, x: Floats) -> Floats:
        """The network's outputs."""
        hidden = np.maximum((x * self.gates) @ self.kernel_1 + self.bias_1, 0)
        hidden = np.maximum(hidden @ self.kernel_2 + self.bias_2, 0)
        return hidden @ self.kernel_3 + self.bias_3


class PerceptronSettings(NamedTuple):
    """How a network is shaped and trained."""

    units: int
    batch_size: int
    steps: int
    learning_rate: float = 0.01
    weight_decay: float = 0.3
    dropout: float = 0.1


class Perceptron:
    """Trains with AdamW, on a schedule that rises and then falls, and averages recent weights.

    Its outputs are logits, under cross-entropy. With `huber` they are values, under a loss that is
    half the squared miss up to that size, and linear beyond.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        settings: PerceptronSettings,
        rng: np.random.Generator,
        huber: float | None = None,
    ) -> None:
        self._huber = huber
        self._settings, self._rng, self.steps_done = settings, rng, 0
        units = settings.units
        self._shapes = [(inputs,), (inputs, units), (units,), (units, units), (units,)]
        self._shapes += [(units, outputs), (outputs,)]
        # One flat array for each, so that the optimiser's step is a few calls.
        flat = np.zeros((5, sum(map(math.prod, self._shapes))), np.float32)
        self._values, self._gradient, self._momentum, self._square, self._average = flat
        self.weights, self.gradients = self._unpack(self._values), self._unpack(self._gradient)
        self.weights.gates[:] = 1
        self.weights.kernel_1[:] = rng.normal(0, inputs**-0.5, (inputs, units))
        self.weights.bias_1[:] = rng.normal(0, 0.3, units)
        self.weights.kernel_2[:] = rng.normal(0, units**-0.5, (units, units))
        self.weights.kernel_3[:] = rng.normal(0, 0.3 * units**-0.5, (units, outputs))
        # Drawing new masks at every step would cost as much as the step.
        survives = rng.random((4 * settings.batch_size, units)) >= settings.dropout
        self._masks = (survives / (1 - settings.dropout)).astype(np.float32)

    def average(self) -> PerceptronWeights:
        """A copy of the average of the weights over about the last tenth of the steps."""
        return self._unpack(self._average.copy())

    def step(self, x: Floats, targets: Floats, counts: Floats | None = None) -> None:
        """Learns from one batch, in which each row counts so much."""
        self.differentiate(x, targets, counts)
        settings, done = self._settings, self.steps_done
        self._gradient += 1e-10  # A dead unit's moments would decay to slow, denormal numbers.
        self._momentum += 0.1 * (self._gradient - self._momentum)
        self._square += 0.05 * (self._gradient**2 - self._square)
        update = self._momentum / (np.sqrt(self._square) + 1e-6)
        for_gates = update[: len(self.weights.gates)]
        for_gates += _GATE_SPARSITY * np.sign(self.weights.gates)
        for_gates *= _GATE_SPEED
        update += settings.weight_decay * self._values
        schedule = min(1, (done + 1) / (_WARM_UP * settings.steps)) * (1 - done / settings.steps)
        self._values -= settings.learning_rate * schedule * update
        if done % _STEPS_BETWEEN_AVERAGES == 0:
            share = min(1, _STEPS_BETWEEN_AVERAGES / (1 + 0.1 * done))
            self._average += share * (self._values - self._average)
        self.steps_done += 1

    def differentiate(self, x: Floats, targets: Floats, counts: Floats | None = None) -> None:
        """Sets `gradients` to those of the summed loss, under dropout."""
        weights, gradients = self.weights, self.gradients
        hidden_1, slope_1 = self._activate((x * weights.gates) @ weights.kernel_1 + weights.bias_1)
        hidden_2, slope_2 = self._activate(hidden_1 @ weights.kernel_2 + weights.bias_2)
        error = self._error(hidden_2 @ weights.kernel_3 + weights.bias_3, targets)
        if counts is not None:
            error *= counts[:, None]
        np.matmul(hidden_2.T, error, out=gradients.kernel_3)
        error.sum(axis=0, out=gradients.bias_3)
        error = error @ weights.kernel_3.T * slope_2
        np.matmul(hidden_1.T, error, out=gradients.kernel_2)
        error.sum(axis=0, out=gradients.bias_2)
        error = error @ weights.kernel_2.T * slope_1
        ungated = x.T @ error
        np.multiply(ungated, weights.gates[:, None], out=gradients.kernel_1)
        error.sum(axis=0, out=gradients.bias_1)
        np.einsum("iu,iu->i", ungated, weights.kernel_1, out=gradients.gates)

    def _error(self, outputs: Floats, targets: Floats) -> Floats:
        """The derivative of the loss by the outputs."""
        if self._huber:
            return np.clip(outputs - targets, -self._huber, self._huber)
        odds = np.exp(np.maximum(outputs - outputs.max(axis=1, keepdims=True), -30))
        return odds / odds.sum(axis=1, keepdims=True) - targets

    def _activate(self, sums: Floats) -> tuple[Floats, Floats]:
        """ReLU and dropout, and their derivative."""
        start = self._rng.integers(len(self._masks) - len(sums))
        slope = (sums > 0) * self._masks[start : start + len(sums)]
        return sums * slope, slope

    def _unpack(self, flat: Floats) -> PerceptronWeights:
        parts = np.split(flat, np.cumsum([math.prod(shape) for shape in self._shapes])[:-1])
        return PerceptronWeights(*map(np.reshape, parts, self._shapes))
