"""How a learner judges itself on the training side: its folds, its trials, and the likely bound.

The forecasts are rough, since they only size the training side and rank trials. No certificate is
computed here.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, logsumexp, ndtr, ndtri
from sklearn.metrics import roc_auc_score

from tfpacbayes.bounds.measures.training_goal import TrainingGoal
from tfpacbayes.data.sample import Labels
from tfpacbayes.errors import DivergedError
from tfpacbayes.learners.labels import balancing_shift, equal_weights, tolerance_for
from tfpacbayes.learners.task import LearningTask, TrialRow
from tfpacbayes.training.priors.training_side import Indices
from tfpacbayes.tuning.loop import run_in_order

Numbers = NDArray[np.float64]

MOST_VALIDATED = 4500
_FOLDS = 5
_FOLDS_WHEN_LARGE = 3
_LARGE = 3000
_MANY_GROUPS = 200

_USUAL_RECALL = 0.8
_NATS_FOR_A_THRESHOLD = 4
_ABSTENTIONS_FOR_AN_ERROR = 2.5
_USUAL_CORRELATION = 0.3  # Between the errors of two rows of a group.
_GROUPS_THAT_IT_IS_WORTH = 3


class Fold(NamedTuple):
    """The rows that one copy of a model trains on, and those that judge it."""

    train: Indices
    validation: Indices


def cut_folds(
    labels: Labels,
    groups: Indices | None,
    *,
    rough: bool = False,
    most_validated: int = MOST_VALIDATED,
) -> list[Fold]:
    """Cuts shuffled rows into five folds, or many rows into fewer. No fold parts a group.

    Args:
        labels: Those of the rows.
        groups: Their groups, if any.
        rough: Whether one fold of many rows is enough.
        most_validated: How many rows are enough to judge by, in all folds.
    """
    if groups is None or np.ptp(groups) == 0:
        return _folds_of_rows(len(labels), rough, most_validated)
    return _folds_of_groups(
        np.unique(groups, return_inverse=True)[1], labels, rough, most_validated
    )


def _folds_of_rows(rows: int, rough: bool, most_validated: int) -> list[Fold]:
    if rows == 1:
        return [Fold(np.arange(1), np.arange(1))]
    if rows <= _LARGE:
        count, validated = min(_FOLDS, rows), rows
    else:
        count = 1 if rough else _FOLDS_WHEN_LARGE
        validated = min(count * rows // _FOLDS, most_validated)
    return [
        Fold(np.delete(np.arange(rows), validation), validation)
        for validation in np.array_split(np.arange(validated), count)
    ]


def _folds_of_groups(
    groups: Indices, labels: Labels, rough: bool, most_validated: int
) -> list[Fold]:
    """Groups are dealt by their mean label, or a fold would tend to have what the others lack."""
    parts = count = min(_FOLDS, int(groups.max()) + 1)
    if len(groups) > _LARGE and groups.max() >= _MANY_GROUPS:
        count = 1 if rough else _FOLDS_WHEN_LARGE
    means = np.bincount(groups, labels) / np.bincount(groups)
    places = np.argsort(np.argsort(means, kind="stable"))
    held = [places[groups] % parts == fold for fold in range(count)]
    return [
        Fold(np.flatnonzero(~rows), np.flatnonzero(rows)[: most_validated // count])
        for rows in held
    ]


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


def best_settings(
    task: LearningTask, candidates: Sequence[dict[str, float]], validate: Callable[[int], HeldOut]
) -> tuple[int, list[TrialRow]]:
    """The number of the candidate that errs least, and all trials. `validate` trains by number.

    A regression without a tolerance is held to the one that the first candidate reaches.
    """
    goal = task.goal

    def run_trial(number: int) -> TrialRow:
        nonlocal goal
        try:
            outputs, labels, groups = held_out = validate(number)
        except DivergedError as error:
            return TrialRow(str(number), candidates[number], failure=str(error))
        if task.regression and goal.tolerance is None:
            reached = tolerance_for(outputs[:, 0] - labels, goal.miss_share, equal_weights(groups))
            goal = dataclasses.replace(goal, tolerance=reached)
        return TrialRow(str(number), candidates[number], forecast_for(held_out, goal).error)

    trials = run_in_order(len(candidates), run_trial)
    errors = [math.inf if trial.error is None else trial.error for trial in trials]
    return int(np.argmin(errors)), trials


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
    return AbstentionForecast(error) if goal.abstains else Forecast(error)


@dataclasses.dataclass(frozen=True)
class Forecast:
    """What one measurement says about the certificate: here, of the error on independent rows.

    Attributes:
        error: A share that falls as the training side grows.
    """

    error: float

    def bounds(self, errors: Numbers, left: Indices, delta: float) -> Numbers:
        """What each error would certify on so many units. Lower is better."""
        return _upper(errors, left, delta)


@dataclasses.dataclass(frozen=True)
class GroupForecast(Forecast):
    """The mean error of a group. A betting bound pays a floor, and for how groups differ.

    Attributes:
        correlation: The variance of a group's error, as a share of the largest that is possible.
    """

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
class RareClassForecast(Forecast):
    """One minus the precision at a usual recall, if the scores of class and rest are normal.

    Attributes:
        error: The balanced error of such scores, with the ranking that was measured.
        frequency: The class's share of the rows.
    """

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
class BalancedForecast(Forecast):
    """The mean of the classes' errors, each with a bound on its own examples."""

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
class AbstentionForecast(Forecast):
    """The error among the answers, at a usual share of them, if the margins are normal."""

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
