"""How the learners scale labels that are numbers, and weigh classes, groups and misses."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import tf_keras
from numpy.typing import NDArray

from tfpacbayes.data.anonymity import pool_values
from tfpacbayes.data.groups import Owners
from tfpacbayes.training.fit.weighting import row_weights

_TAIL = 0.05
_DEVIATION_TO_STDDEV = 1.35  # For a normal distribution without its tails.
_MOST_SPREADS = 100
_TAME_SPREADS = 10
_SMALLEST_SPREAD = 1e-30


class LabelScale(NamedTuple):
    """Learners predict `(label - centre) / spread`, whatever the label's own units."""

    centre: float
    spread: float

    @classmethod
    def of(cls, labels: NDArray[np.floating], groups: Owners | None = None) -> LabelScale:
        """Statistics that a few wild labels do not move, and that are no one's own."""
        values = np.nan_to_num(pool_values(labels, groups), nan=labels.mean(dtype=np.float64))
        low, centre, high = np.quantile(values, [_TAIL, 0.5, 1 - _TAIL])
        spread = np.abs(np.clip(values, low, high) - centre).mean()
        spread = spread or np.abs(values - centre).mean()
        return cls(float(centre), max(_DEVIATION_TO_STDDEV * float(spread), _SMALLEST_SPREAD))

    def standardise(self, labels: NDArray[np.floating]) -> NDArray[np.float32]:
        """What to train on."""
        values = (labels.astype(np.float64) - self.centre) / self.spread
        return np.clip(values, -_MOST_SPREADS, _MOST_SPREADS).astype(np.float32)

    def tame(self, labels: NDArray[np.floating]) -> NDArray[np.float32]:
        """The labels in their own units, with none so wild that it would decide their variance."""
        reach = _TAME_SPREADS * self.spread
        return np.clip(labels.astype(np.float64), self.centre - reach, self.centre + reach).astype(
            np.float32
        )

    def restore(self, values: NDArray[np.floating]) -> NDArray[np.float64]:
        """Predictions in the label's own units."""
        return values.astype(np.float64) * self.spread + self.centre

    def restoring_layer(self) -> tf_keras.layers.Layer:
        """`restore`, as the fixed end of a network."""
        return tf_keras.layers.Rescaling(self.spread, self.centre, trainable=False)


def tolerance_for(
    misses: NDArray[np.floating], share: float, weights: NDArray[np.floating] | None = None
) -> float:
    """The smallest size that at most this share of the misses exceed."""
    sizes = np.abs(misses)
    order = np.argsort(sizes)
    covered = np.cumsum(np.ones(len(sizes)) if weights is None else weights[order], dtype=float)
    return float(sizes[order[np.searchsorted(covered, (1 - share) * covered[-1])]])


def balancing_shift(counts: NDArray[np.number]) -> NDArray[np.float64]:
    """Added to calibrated logits, it makes the classes with these counts equally likely."""
    return np.where(counts > 0, np.log(counts.max() + 0.5) - np.log(counts + 0.5), 0)


def equal_weights(groups: Owners | None) -> NDArray[np.float32] | None:
    """Weights with a mean of 1, under which every group counts alike."""
    return None if groups is None else row_weights(groups).astype(np.float32)
