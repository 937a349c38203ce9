"""Counts one prediction for each example by class, by group and by value."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.bounds.outcomes import Mask, Outcomes, misses
from tfpacbayes.pipeline.observing.records import ABSTAINED, Groups, OfAClass, Values

_MOST_CELLS = 2500
_WORST_GROUPS = 20
_GROUP_BINS = 20
_MOST_POINTS = 1000

Numbers = NDArray[np.int64]


def by_class(outcomes: Outcomes, names: Sequence[str]) -> list[OfAClass]:
    """Each class's recall and precision."""
    y, guesses, right = outcomes.y, _guesses(outcomes), ~outcomes.mistakes[:, 0]
    counts, found, abstained = (
        np.bincount(labels, minlength=len(names)).tolist()
        for labels in (y, y[right], y[_abstained(outcomes)])
    )
    recalls, precisions = (_shares(by, right, outcomes.groups) for by in (y, guesses))
    return [
        {
            "name": name,
            "count": counts[number],
            "found": found[number],
            "abstained": abstained[number],
            "recall": recalls.get(number),
            "precision": precisions.get(number),
        }
        for number, name in enumerate(names)
    ]


def confusion(outcomes: Outcomes) -> list[list[int]]:
    """The cells of the confusion matrix that are not empty, the fullest first."""
    answers = np.where(_abstained(outcomes), ABSTAINED, _guesses(outcomes))
    cells, counts = np.unique(np.stack([outcomes.y, answers], axis=1), axis=0, return_counts=True)
    fullest = np.argsort(-counts, kind="stable")[:_MOST_CELLS]
    found: list[list[int]] = np.column_stack([cells, counts])[fullest].tolist()
    return found


def by_group(outcomes: Outcomes, names: NDArray[np.str_]) -> Groups:
    """Each group's error. `names` has the group of each example."""
    distinct, numbers, counts = np.unique(names, return_inverse=True, return_counts=True)
    errors = np.bincount(numbers, outcomes.mistakes[:, 0]) / counts
    return {
        "count": len(distinct),
        "worst": [
            {"name": str(distinct[i]), "count": int(counts[i]), "error": float(errors[i])}
            for i in np.lexsort([-counts, -errors])[:_WORST_GROUPS]
        ],
        "histogram": np.histogram(errors, _GROUP_BINS, (0, 1))[0].tolist(),
    }


def by_value(outcomes: Outcomes) -> Values:
    """A regression's predictions beside the truth."""
    shown = np.random.default_rng(0).permutation(len(outcomes.y))[:_MOST_POINTS]
    missed = misses(outcomes.predictions, outcomes.y)
    return {
        "mean_miss": float(missed.mean()),
        "median_miss": float(np.median(missed)),
        "true": outcomes.y[shown].tolist(),
        "predicted": outcomes.predictions["label"][shown, 0].tolist(),
    }


def _guesses(outcomes: Outcomes) -> Numbers:
    return np.asarray(outcomes.predictions["label"][:, 0], np.int64)


def _abstained(outcomes: Outcomes) -> Mask:
    unsure = ~(outcomes.predictions["score"][:, 0] > np.float32(outcomes.decision.threshold))
    return np.asarray(unsure & (outcomes.decision.rule == "abstain"))


def _shares(classes: Numbers, right: Mask, groups: Numbers | None) -> dict[int, float]:
    """For each class that occurs, the mean over its units of the share that is right."""
    units = np.arange(len(classes)) if groups is None else groups
    cells = classes.astype(np.int64) * len(classes) + units
    _, positions, sizes = np.unique(cells, return_inverse=True, return_counts=True)
    weights = 1 / sizes[positions]
    hits, totals = np.bincount(classes, weights * right), np.bincount(classes, weights)
    return {int(number): float(hits[number] / totals[number]) for number in np.flatnonzero(totals)}
