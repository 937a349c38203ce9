"""What the predictor would have done at other thresholds."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from tfpacbayes.bounds.measures import guarantee_named
from tfpacbayes.bounds.measures.measure import Guarantee
from tfpacbayes.bounds.measures.thresholds import NEVER, PROBABILITIES, at_threshold
from tfpacbayes.bounds.outcomes import Decision, Outcomes, Part
from tfpacbayes.pipeline.observing.records import Curve, Series

_POINTS_OF_A_SKETCH = 60


def steered_curve(scored: Outcomes, answers: Outcomes, guarantees: Sequence[Guarantee]) -> Curve:
    """For a predictor with a threshold: all targets, at each threshold that it could have had.

    Args:
        scored: What it answers at the threshold `NEVER`.
        answers: What it answers at its own.
        guarantees: Those of its certificate.
    """
    targeted = [(g.measure, g.setting) for g in guarantees if g.target is not None]
    return _curve(scored, answers, PROBABILITIES.tolist(), [*targeted, ("error", None)])


def sketched_curve(confident: Outcomes, answers: Outcomes, classes: int) -> Curve:
    """For a predictor without one: the rarer of two classes, or else what abstaining would give.

    Args:
        confident: Its likeliest classes, with their probabilities as scores.
        answers: What it answers.
        classes: How many there are.
    """
    scored = _for_the_rarer_class(confident) if classes == 2 else confident
    scores = scored.predictions["score"]
    thresholds = np.unique([0, *np.quantile(scores, np.linspace(0, 1, _POINTS_OF_A_SKETCH))])
    if classes == 2:  # Most of the curve lies among the scores of the rarer class.
        own = scores[scored.y == scored.decision.favoured]
        if own.size:
            thresholds = np.union1d(thresholds, np.quantile(own, np.linspace(0, 1, 41)))
    else:
        answers = dataclasses.replace(answers, decision=Decision(rule="abstain", threshold=-1.0))
    # No bound rests on these, so copies count as they do in the confusion matrix.
    scored, answers = (
        dataclasses.replace(outcomes, prints=None, is_training_copy=None)
        for outcomes in (scored, answers)
    )
    return _curve(scored, answers, thresholds.tolist(), [])


def _for_the_rarer_class(confident: Outcomes) -> Outcomes:
    rarer = int(2 * np.count_nonzero(confident.y) <= len(confident.y))
    predictions = confident.predictions.copy()
    scores = predictions["score"]
    predictions["score"] = np.where(predictions["label"] == rarer, scores, 1 - scores)
    predictions["label"] = 1 - rarer
    decision = Decision(rule="threshold", threshold=NEVER, favoured=rarer)
    return dataclasses.replace(confident, predictions=predictions, decision=decision)


def _curve(
    scored: Outcomes,
    answers: Outcomes,
    thresholds: list[float],
    others: Sequence[tuple[str, int | None]],
) -> Curve:
    of = scored.decision.favoured
    pair = ("answered", "error_when_answering") if of is None else ("recall", "precision")
    measures = list(dict.fromkeys([(pair[0], of), (pair[1], of), *others]))
    series: list[Series] = [
        {"measure": measure, "setting": setting, "values": [], "counts": []}
        for measure, setting in measures
    ]
    for threshold in thresholds:
        outcomes = at_threshold(scored, threshold)
        for one in series:
            value, count = _measured(outcomes, one["measure"], one["setting"])
            one["values"].append(value)
            one["counts"].append(count)
    chosen = [_measured(answers, measure, of)[0] for measure in pair]
    return {"of": of, "thresholds": thresholds, "series": series, "chosen": chosen}


def _measured(outcomes: Outcomes, measure: str, setting: int | None) -> tuple[float | None, float]:
    """The measure as a certificate would observe it, and the units that it rests on."""
    if measure == "error":
        rate = outcomes.rate(Part(outcomes.mistakes))
        return rate.pessimistic_mean, rate.count
    found = guarantee_named(measure)(setting=setting).with_rates(outcomes)
    return found.observed, found.rates[0].count
