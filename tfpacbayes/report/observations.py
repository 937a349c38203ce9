"""Tallies a predictor's answers by class, by group and at other thresholds. It is no guarantee."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.measures.abstention import AnsweredGuarantee, ErrorWhenAnsweringGuarantee
from tfpacbayes.bounds.measures.classes import PrecisionGuarantee, RecallGuarantee
from tfpacbayes.bounds.measures.measure import Guarantee
from tfpacbayes.bounds.measures.thresholds import NEVER, PROBABILITIES, at_threshold
from tfpacbayes.bounds.outcomes import Decision, Mask, Outcomes, misses
from tfpacbayes.report.records import (
    ABSTAINED,
    ClassTally,
    Curve,
    GroupErrors,
    Misses,
    Observed,
    Reliance,
)

# It gives the likeliest class together with its probability, and never abstains.
_CONFIDENT = Decision(rule="abstain", threshold=-1.0)
_MOST_CELLS = 2500
_WORST_GROUPS = 20
_GROUP_BINS = 20
_MOST_POINTS = 1000
_POINTS_OF_A_SKETCH = 60
_ROWS_FOR_A_FULL_CURVE = 25_000
# At the far end of any curve, a handful of predictions are all right by luck.
_FEWEST_PREDICTIONS = 10


def summarise(
    certificate: Certificate,
    predict: Callable[[Decision], Outcomes],
    class_names: Sequence[str],
    groups: NDArray[np.str_] | None,
    *,
    has_scores: bool = True,
) -> Observed:
    """What the page shows of the certified predictor.

    Args:
        certificate: It has the predictor's rule and its targets.
        predict: Gives the model's answers on the counted examples, under any rule.
        class_names: In the order of their numbers.
        groups: The name of each counted example's group.
        has_scores: Whether there are probabilities, and so other thresholds.
    """
    decision, curve = certificate.decision, None
    if decision.rule in ("threshold", "abstain"):
        scored = predict(dataclasses.replace(decision, threshold=NEVER))
        answers = at_threshold(scored, decision.threshold)
        targeted = [g for g in certificate.guarantees if g.target is not None]
        step = 1 + len(scored.y) // _ROWS_FOR_A_FULL_CURVE
        curve = _curve(scored, answers, PROBABILITIES[::step].tolist(), targeted)
    elif (
        decision.rule == "tolerance"
        or not has_scores
        or certificate.votes > 1
        or (decision.costs and len(class_names) > 2)
    ):
        answers = predict(decision)  # No threshold applies.
    else:
        confident = predict(_CONFIDENT)
        answers = predict(decision) if decision.costs else confident
        curve = _sketched_curve(confident, answers, len(class_names))
    by_group = None if groups is None else _by_group(answers, groups)
    if decision.rule == "tolerance":
        return Observed(rows=len(answers.y), groups=by_group, misses=_misses(answers))
    return Observed(
        rows=len(answers.y),
        classes=_by_class(answers, class_names),
        confusion=_confusion(answers),
        curve=curve,
        groups=by_group,
    )


def reliance(
    answer: Callable[[NDArray[np.float32]], np.ndarray],
    x: NDArray[np.float32],
    columns: Mapping[str, slice],
    *,
    regression: bool,
) -> Reliance:
    """The share of the answers that change, or how far they move, as each column is shuffled.

    It reads no label, so rows that the model has learned from serve as well as any.

    Args:
        answer: Gives the class or the value for each row.
        x: Rows in random order.
        columns: By name, where each lies in a row.
        regression: Whether the answers are values.
    """
    usual = answer(x).astype(np.float64)

    def change(part: slice) -> float:
        shuffled = x.copy()
        shuffled[:, part] = np.roll(x[:, part], 1, axis=0)
        moves = np.abs(answer(shuffled) - usual)
        return float(np.mean(moves if regression else moves > 0))

    noise = change(slice(0))  # A posterior changes some answers anyway.
    return Reliance(len(x), {name: max(0.0, change(at) - noise) for name, at in columns.items()})


def _sketched_curve(confident: Outcomes, answers: Outcomes, classes: int) -> Curve:
    """Without a threshold: one for the rarer of two classes, or else what abstaining would give."""
    scored = _for_the_rarer_class(confident) if classes == 2 else confident
    scores = scored.predictions["score"]
    thresholds = np.unique([0, *np.quantile(scores, np.linspace(0, 1, _POINTS_OF_A_SKETCH))])
    if classes == 2:  # Most of the curve lies among the scores of the rarer class.
        own = scores[scored.y == scored.decision.favoured]
        if own.size:
            thresholds = np.union1d(thresholds, np.quantile(own, np.linspace(0, 1, 41)))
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
    scored: Outcomes, answers: Outcomes, thresholds: list[float], targeted: Sequence[Guarantee]
) -> Curve:
    """`scored` is what the model answers at the threshold `NEVER`, and `answers` at its own."""
    favoured = scored.decision.favoured
    pair = [AnsweredGuarantee(), ErrorWhenAnsweringGuarantee()]
    if favoured is not None:
        pair = _of_class(favoured)
    values, reaches_targets = [], False
    for threshold in thresholds:
        outcomes = at_threshold(scored, threshold)
        values.append(_observed_values(pair, outcomes))
        reaches_targets = reaches_targets or all(_reaches(one, outcomes) for one in targeted)
    measures = [one.measure for one in pair]
    return Curve(
        favoured, measures, thresholds, values, _observed_values(pair, answers), reaches_targets
    )


def _reaches(targeted: Guarantee, outcomes: Outcomes) -> bool:
    """Whether a bound would meet its target if it were what is observed."""
    found = targeted.with_rates(outcomes)
    if found.observed is None or any(
        r.selected and r.count < _FEWEST_PREDICTIONS for r in found.rates
    ):
        return False
    return bool(dataclasses.replace(found, bound=found.observed).meets(found.target or 0))


def _by_class(outcomes: Outcomes, names: Sequence[str]) -> list[ClassTally]:
    y, right = outcomes.y, ~outcomes.mistakes[:, 0]
    counts, found, abstained = (
        np.bincount(labels, minlength=len(names)).tolist()
        for labels in (y, y[right], y[_abstentions(outcomes)])
    )
    shares = (_observed_values(_of_class(number), outcomes) for number in range(len(names)))
    return [
        ClassTally(names[i], counts[i], found[i], abstained[i], recall, precision)
        for i, (recall, precision) in enumerate(shares)
    ]


def _of_class(number: int) -> list[Guarantee]:
    return [RecallGuarantee(setting=number), PrecisionGuarantee(setting=number)]


def _observed_values(measured: Sequence[Guarantee], outcomes: Outcomes) -> list[float | None]:
    return [one.with_rates(_with_copies(outcomes)).observed for one in measured]


def _with_copies(outcomes: Outcomes) -> Outcomes:
    """Where no bound rests on a figure, copies count as they do in the confusion matrix."""
    return dataclasses.replace(outcomes, prints=None, is_training_copy=None)


def _confusion(outcomes: Outcomes) -> list[list[int]]:
    """The cells of the confusion matrix that are not empty, the fullest first."""
    answers = np.where(
        _abstentions(outcomes), ABSTAINED, outcomes.predictions["label"][:, 0].astype(int)
    )
    cells, counts = np.unique(np.stack([outcomes.y, answers], axis=1), axis=0, return_counts=True)
    fullest = np.argsort(-counts, kind="stable")[:_MOST_CELLS]
    found: list[list[int]] = np.column_stack([cells, counts])[fullest].tolist()
    return found


def _by_group(outcomes: Outcomes, names: NDArray[np.str_]) -> GroupErrors:
    distinct, numbers, counts = np.unique(names, return_inverse=True, return_counts=True)
    errors = np.bincount(numbers, outcomes.mistakes[:, 0]) / counts
    worst = np.lexsort([-counts, -errors])[:_WORST_GROUPS]
    return GroupErrors(
        count=len(distinct),
        worst=[(str(distinct[i]), int(counts[i]), float(errors[i])) for i in worst],
        histogram=np.histogram(errors, _GROUP_BINS, (0, 1))[0].tolist(),
    )


def _misses(outcomes: Outcomes) -> Misses:
    shown = np.random.default_rng(0).permutation(len(outcomes.y))[:_MOST_POINTS]
    missed = misses(outcomes.predictions, outcomes.y)
    return Misses(
        mean=float(missed.mean()),
        median=float(np.median(missed)),
        true=outcomes.y[shown].tolist(),
        predicted=outcomes.predictions["label"][shown, 0].tolist(),
    )


def _abstentions(outcomes: Outcomes) -> Mask:
    unsure = ~(outcomes.predictions["score"][:, 0] > outcomes.decision.threshold)
    return np.asarray(unsure & (outcomes.decision.rule == "abstain"))
