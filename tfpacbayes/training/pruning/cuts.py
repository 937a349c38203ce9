"""Cuts a model's weakest weights, in stages, while it trains."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
import tf_keras
from numpy.typing import NDArray

from tfpacbayes.graph.blueprint import Blueprint, Weights
from tfpacbayes.graph.tracing import trace
from tfpacbayes.training.pruning import dead_units

_SHARE_LEFT = 0.7  # After each stage.
_PATIENCE = 2  # So many stages may be worse than the best, before it stops.
_NATS_FOR_A_VALUE = 1.0  # Roughly, beyond those for a kept weight's place.


def worth_keeping(weights: Weights) -> int:
    """About how many weights gain more nats than it costs to say which they are."""
    gains = _sorted_gains(weights)
    costs = np.log(len(gains) / np.arange(1, len(gains) + 1)) + _NATS_FOR_A_VALUE
    return 1 + int(np.argmax(np.cumsum(gains - costs)))


def cut_to(size: int, blueprint: Blueprint, weights: Weights) -> Weights:
    """Keeps at most the `size` strongest weights. The others become exactly zero."""
    gains = _sorted_gains(weights)
    strongest_cut = gains[size] if size < len(gains) else 0.0
    masks = [
        {part: gain > strongest_cut for part, gain in _gains(values).items()} for values in weights
    ]
    dead_units.cut_dead_units(blueprint, masks)
    cut = [dict(values) for values in weights]
    for values, layer in zip(cut, masks, strict=True):
        for part, mask in layer.items():
            values[f"{part}_mask"] = mask.astype(np.float32)
            values[f"{part}_mean"] = np.where(mask, values[f"{part}_mean"], np.float32(0))
    return cut


def kept(weights: Weights) -> int:
    """How many weights are not fixed at zero."""
    return int(np.count_nonzero(_sorted_gains(weights)))


def stages_between(start: int, end: int) -> int:
    """The most stages that lead from one number of weights to another."""
    return 2 + math.ceil(math.log(min(1, end / max(start, 1)), _SHARE_LEFT))


class Cuts(tf_keras.callbacks.Callback):
    """After each stage of `epochs`, notes the bound and cuts again.

    Args:
        epochs: In each stage. The rate decays along a cosine within it.
        learning_rate: That of a stage's first epoch.
        keep: Where to end. Without it, the stage with the lowest `monitor` is the best.
        monitor: The name of a log.

    Attributes:
        bounds: The estimated bound after each stage, by its number of weights.
        best: The variables after the stage that is chosen.
    """

    def __init__(self, epochs: int, learning_rate: float, keep: int | None, monitor: str) -> None:
        super().__init__()
        self._epochs, self._rate, self._keep, self._monitor = epochs, learning_rate, keep, monitor
        self._scores: list[float] = []
        self.bounds: dict[int, float] = {}
        self.best: Weights = ()

    def on_epoch_begin(self, epoch: int, logs: object = None) -> None:
        progress = epoch % self._epochs / self._epochs
        self.model.optimizer.learning_rate = self._rate * (1 + math.cos(math.pi * progress)) / 2

    def on_epoch_end(self, epoch: int, logs: Mapping[str, float]) -> None:
        if (epoch + 1) % self._epochs:
            return
        if not math.isfinite(logs["loss"]):
            self.model.stop_training = True
            return
        source = trace(self.model)
        weights = source.weights()
        size = kept(weights)
        self.bounds[size] = float(logs["bound_estimate"])
        self._scores.append(float(logs[self._monitor]))
        since_best = int(np.argmin(self._scores[::-1]))  # Of vacuous bounds, the last is best.
        if self._keep or not since_best:
            # Adam's momentum goes on moving the means of weights that were just cut.
            self.best = cut_to(size, source.blueprint, weights)
        if size <= (self._keep or 1) or (not self._keep and since_best >= _PATIENCE):
            self.model.stop_training = True
            return
        fewer = cut_to(max(int(_SHARE_LEFT * size), self._keep or 1), source.blueprint, weights)
        for variables, values in zip(source.variables(), fewer, strict=True):
            for role in variables if "kernel_mask" in variables else ():
                variables[role].assign(values[role])


def _gains(values: Mapping[str, NDArray[np.float32]]) -> dict[str, NDArray[np.float64]]:
    """The nats that zeroing each weight would lose, as a posterior is narrow where one matters."""
    gains = {}
    for part in (part for part in ("kernel", "bias") if f"{part}_mean" in values):
        ratio = values[f"{part}_mean"] / np.exp(values[f"{part}_log_stddev"].astype(np.float64))
        gains[part] = values.get(f"{part}_mask", 1) * ratio**2 / 2
    return gains


def _sorted_gains(weights: Weights) -> NDArray[np.float64]:
    each = [gain.ravel() for values in weights for gain in _gains(values).values()]
    return np.sort(np.concatenate(each))[::-1]
