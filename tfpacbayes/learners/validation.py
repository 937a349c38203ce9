"""How a learner judges itself on the training side: the error that matters, and the likely bound.

The forecasts are rough, since they only size the training side and rank trials. No certificate is
computed here.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, logsumexp, ndtr, ndtri
from sklearn.metrics import roc_auc_score

from tfpacbayes.bounds.measures.training_goal import TrainingGoal
from tfpacbayes.data.sample import Labels
from tfpacbayes.learners.labels import balancing_shift, equal_weights, tolerance_for
from tfpacbayes.learners.task import LearningTask
from tfpacbayes.training.priors.training_side import Indices
from tfpacbayes.tuning.loop import TrialResult, Values, try_in_order

Numbers = NDArray[np.float64]

_USUAL_RECALL = 0.8
_NATS_FOR_A_THRESHOLD = 4
_ABSTENTIONS_FOR_AN_ERROR = 2.5
_USUAL_CORRELATION = 0.3  # Between the errors of two rows of a group.
_GROUPS_THAT_IT_IS_WORTH = 3


class HeldOut(NamedTuple):
    """What a learner predicts for rows that it did not train on.

    Attributes:
        outputs: For each row, the logits of all classes, or one value in the label's units.
        labels: The truth.
        groups: Each row's group, if there are groups.
    """

    outputs: NDArray[np.floating]
    labels: Labels
    groups: Indices | None = None


class Forecast(Protocol):
    """What one measurement says about the certificate."""

    @property
    def error(self) -> float:
        """A share that falls as the training side grows."""

    def bounds(self, errors: Numbers, left: Indices, delta: float) -> Numbers:
        """What each error would certify on so many units. Lower is better."""


def forecast_for(held_out: HeldOut, goal: TrainingGoal) -> Forecast:
    """A regression needs `goal.tolerance`."""
    outputs, labels, groups = held_out
    if goal.tolerance is not None:
        wrong = np.abs(outputs[:, 0] - labels) > goal.tolerance
    elif goal.balanced:
        counts = np.bincount(labels, minlength=outputs.shape[1])
        wrong = np.argmax(outputs + balancing_shift(counts), axis=1) != labels
    else:
        wrong = outputs.argmax(axis=1) != labels
    if groups is not None:
        return GroupForecast.of(wrong, groups)
    if goal.rare_class is not None:
        return RareClassForecast.of(outputs, labels, goal.rare_class)
    if goal.balanced:
        return BalancedForecast.of(wrong, labels)
    error = float(wrong.mean())
    return AbstentionForecast(error) if goal.abstains else ErrorForecast(error)


def hold_out(rows: int, cut: int, groups: Indices | None) -> tuple[Indices, Indices]:
    """Parts the first rows into `cut` to train on and the rest, or groups in that proportion."""
    if groups is None or np.ptp(groups[:rows]) == 0:
        return np.arange(cut), np.arange(cut, rows)
    present = np.unique(groups[:rows])
    held = groups[:rows] >= present[np.clip(round(len(present) * cut / rows), 1, len(present) - 1)]
    return np.flatnonzero(~held), np.flatnonzero(held)


def best_settings(
    task: LearningTask, candidates: Sequence[Values], validate: Callable[[int], HeldOut]
) -> tuple[int, list[TrialResult]]:
    """The number of the candidate that errs least, and all trials. `validate` trains by number.

    A regression without a tolerance is held to the one that the first candidate reaches.
    """
    goal = task.goal

    def error(number: int) -> float:
        nonlocal goal
        outputs, labels, groups = held_out = validate(number)
        if task.regression and goal.tolerance is None:
            reached = tolerance_for(outputs[:, 0] - labels, goal.miss_share, equal_weights(groups))
            goal = dataclasses.replace(goal, tolerance=reached)
        return forecast_for(held_out, goal).error

    trials = try_in_order(candidates, error)
    return int(np.argmin([trial.get("error", 1.0) for trial in trials])), trials


@dataclasses.dataclass(frozen=True)
class ErrorForecast:
    """The share of wrong predictions among independent rows."""

    error: float

    def bounds(self, errors: Numbers, left: Indices, delta: float) -> Numbers:
        return _upper(errors, left, delta)


@dataclasses.dataclass(frozen=True)
class GroupForecast:
    """The mean error of a group. A betting bound pays a floor, and for how groups differ.

    Attributes:
        correlation: The variance of a group's error, as a share of the largest that is possible.
    """

    error: float
    correlation: float

    @classmethod
    def of(cls, wrong: NDArray[np.bool_], groups: Indices) -> GroupForecast:
        """Measures the groups, and trusts a few of them little."""
        _, groups = np.unique(groups, return_inverse=True)
        each = np.bincount(groups, wrong) / np.bincount(groups)
        error = float(each.mean())
        measured = each.var() / max(error * (1 - error), 1e-6)
        weights = len(each) - 1, _GROUPS_THAT_IT_IS_WORTH
        return cls(error, float(np.average([measured, _USUAL_CORRELATION], weights=weights)))

    def bounds(self, errors: Numbers, left: Indices, delta: float) -> Numbers:
        floor = (1 - errors) * (1 - delta ** (1 / left))
        variances = self.correlation * errors * (1 - errors)
        return errors + np.sqrt(floor**2 - 2 * math.log(delta) * variances / left)


@dataclasses.dataclass(frozen=True)
class RareClassForecast:
    """One minus the precision at a usual recall, if the scores of class and rest are normal.

    Attributes:
        error: The balanced error of such scores, with the ranking that was measured.
        frequency: The class's share of the rows.
    """

    error: float
    frequency: float

    @classmethod
    def of(cls, logits: NDArray[np.floating], labels: Labels, rare_class: int) -> RareClassForecast:
        """Measures the ranking by the area under the ROC curve."""
        is_rare = labels == rare_class
        area = 0.5
        if 0 < is_rare.sum() < len(labels):
            odds = logits[:, rare_class] - logsumexp(np.delete(logits, rare_class, 1), axis=1)
            area = max(area, roc_auc_score(is_rare, odds))
        frequency = (is_rare.sum() + 0.5) / (len(labels) + 1)
        return cls(float(ndtr(-ndtri(area) / math.sqrt(2))), float(frequency))

    def bounds(self, errors: Numbers, left: Indices, delta: float) -> Numbers:
        rare = self.frequency * left
        # Few examples of the class force a threshold with more recall than is certified.
        recall = _upper(_USUAL_RECALL, rare, delta / 3).clip(max=1 - 1e-12)
        false_alarms = ndtr(ndtri(recall) + 2 * ndtri(errors)) * (left - rare)
        flagged = recall * rare + false_alarms
        return _upper(false_alarms / flagged, flagged, delta * math.exp(-_NATS_FOR_A_THRESHOLD))


@dataclasses.dataclass(frozen=True)
class BalancedForecast:
    """The mean of the classes' errors, each with a bound on its own examples."""

    error: float
    frequencies: Numbers

    @classmethod
    def of(cls, wrong: NDArray[np.bool_], labels: Labels) -> BalancedForecast:
        """Measures the classes that occur."""
        _, labels, counts = np.unique(labels, return_inverse=True, return_counts=True)
        return cls(float(np.mean(np.bincount(labels, wrong) / counts)), counts / len(labels))

    def bounds(self, errors: Numbers, left: Indices, delta: float) -> Numbers:
        counts = np.outer(self.frequencies, left)
        return _upper(errors, counts, delta / (len(counts) + 1)).mean(axis=0)


@dataclasses.dataclass(frozen=True)
class AbstentionForecast:
    """The error among the answers, at a usual share of them, if the margins are normal."""

    error: float

    def bounds(self, errors: Numbers, left: Indices, delta: float) -> Numbers:
        certified = np.clip(1 - _ABSTENTIONS_FOR_AN_ERROR * self.error, 0.3, 0.98)
        paid = delta * math.exp(-_NATS_FOR_A_THRESHOLD) / 3
        answered = _upper(certified, left, paid)[:, None]
        thresholds, mean_margin = np.linspace(0, 4, 401), -ndtri(errors)[:, None]
        wrong = ndtr(-thresholds - mean_margin)
        enough = wrong + ndtr(mean_margin - thresholds) >= answered - 1e-9
        fewest_wrong = np.where(enough, wrong, 1).min(axis=1)
        return _upper(fewest_wrong / answered[:, 0], answered[:, 0] * left, delta / 3)


def _upper(shares: Numbers | float, counts: NDArray[np.number], delta: float) -> Numbers:
    """Clopper and Pearson's bound, for counts that need not be whole."""
    return betaincinv(shares * counts + 1, (1 - shares) * counts, 1 - delta)
