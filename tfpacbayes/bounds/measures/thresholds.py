"""Chooses a threshold on the counted examples, in a way that the bounds account for.

Any guarantee may pay for all thresholds of a fixed grid. For a fixed network, a target can do
without: it is tested along the grid, and the first failure ends the sequence.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.bounds.measures.measure import Guarantee, Judge
from tfpacbayes.bounds.outcomes import Outcomes

_TAIL = np.outer(10.0 ** np.arange(-6, -2), [1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8]).ravel()
_LOWER_HALF = np.concatenate([_TAIL, np.arange(10, 50) / 1000, np.arange(10, 101) / 200])
PROBABILITIES = np.unique(np.round([0, *_LOWER_HALF, *(1 - _LOWER_HALF)], 7))
NEVER = 1.0  # No probability is above it.


def at_threshold(outcomes: Outcomes, threshold: float) -> Outcomes:
    """What the predictor would have answered. `outcomes` were observed at `NEVER`."""
    decision = dataclasses.replace(outcomes.decision, threshold=float(threshold))
    predictions = outcomes.predictions
    if decision.favoured is not None:
        predictions = predictions.copy()
        predictions["label"][predictions["score"] > decision.threshold] = decision.favoured
    return dataclasses.replace(outcomes, predictions=predictions, decision=decision)


def choose(
    outcomes: Outcomes, guarantees: Sequence[Guarantee], judge: Judge, steering: type[Guarantee]
) -> tuple[Outcomes, list[Guarantee]]:
    """The most useful threshold that meets all targets, or else that of the `steering` kind."""
    # By the place of each guarantee that has a target, what it would be at each threshold.
    found = {
        place: _along_the_grid(guarantee, outcomes, judge)
        for place, guarantee in enumerate(guarantees)
        if guarantee.target is not None
    }
    meets = {place: np.array([g.meets(g.target or 0) for g in found[place]]) for place in found}
    first = next(
        place
        for place in found
        if isinstance(guarantees[place], steering)
        and guarantees[place].setting == outcomes.decision.favoured
    )
    bounds = np.array([g.bound if g.at_least else -g.bound for g in found[first]])
    choices = (np.all(list(meets.values()), axis=0), meets[first], bounds == bounds.max())
    passing = np.flatnonzero(next(choice for choice in choices if choice.any()))
    # Recall holds below some threshold, and the others above one. Further is of more use.
    best = passing[-1] if steering.likes_low_thresholds else passing[0]
    return at_threshold(outcomes, PROBABILITIES[best]), [
        found[place][best] if place in found else guarantee
        for place, guarantee in enumerate(guarantees)
    ]


def _along_the_grid(guarantee: Guarantee, outcomes: Outcomes, judge: Judge) -> list[Guarantee]:
    """The guarantee at each threshold. A test that passes hands its share on to the next."""
    shares = _starting_shares(guarantee, outcomes)
    easiest_first = np.arange(len(PROBABILITIES))[:: 1 if guarantee.likes_low_thresholds else -1]
    found, share = {}, 0.0
    for index in easiest_first:
        if shares is not None:
            share += float(shares[index])
            guarantee = dataclasses.replace(guarantee, sequence=share)
        found[index] = judge(guarantee, at_threshold(outcomes, PROBABILITIES[index]))
        if not found[index].meets(guarantee.target or 0):
            share = 0.0
    return [found[index] for index in sorted(found)]


def _starting_shares(guarantee: Guarantee, outcomes: Outcomes) -> NDArray[np.float64] | None:
    """Where sequences start. It follows from the target alone."""
    # A posterior depends on the sample, and so would the first false target along the grid.
    if not outcomes.held_out or guarantee.setting != outcomes.decision.favoured:
        return None
    if guarantee.likes_low_thresholds:
        return np.asarray(PROBABILITIES == 0, float)
    # A calibrated model passes where its probability equals the target, and an overconfident one
    # further up, where examples may be too few.
    target = guarantee.target or 0
    calibrated = target if guarantee.at_least else 1 - target
    start = min(int(np.searchsorted(PROBABILITIES, calibrated - 1e-9)), len(PROBABILITIES) - 1)
    shares = np.zeros(len(PROBABILITIES))
    shares[start:] = 0.5 / len(shares[start:])
    shares[start] += 0.5
    return shares
