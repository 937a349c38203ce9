"""One MLP and its optimiser in NumPy, where it is trained before Keras would have traced it.

As in RealMLP (Holzmüller et al., 2024), each input has a learned gate that trains faster than the
weights, so that the network can turn off a useless feature.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tfpacbayes.learners.tables.features import Floats

_GATE_SPEED = 4
_GATE_SPARSITY = 0.05
_WARM_UP = 0.1
_STEPS_BETWEEN_AVERAGES = 4


class Weights(NamedTuple):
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


class Settings(NamedTuple):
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
        settings: Settings,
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

    def averaged(self) -> Weights:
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

    def _unpack(self, flat: Floats) -> Weights:
        parts = np.split(flat, np.cumsum([math.prod(shape) for shape in self._shapes])[:-1])
        return Weights(*map(np.reshape, parts, self._shapes))
