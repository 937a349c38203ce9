"""Evaluator: the gate's decision, and all that keeps an open gate from being a plain pass."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.data.names import quote
from tfpacbayes.data.sample import Labels
from tfpacbayes.pipeline.goals import gate
from tfpacbayes.pipeline.goals.baseline import baseline
from tfpacbayes.pipeline.observing.records import Observed, OfAClass

_FEWEST_TO_JUDGE = 5
_RARE = 0.5  # Times the share that each class would have if all were alike.
_NEGLECTED = 0.5  # The recall below which most examples are missed.


class Assessed(gate.Gate):
    """The record of a `Blessing`.

    Attributes:
        beats_a_constant: Whether the bound is better than a constant answer, on the aim.
        baseline: Compares the two.
        constant_error: The least error of a constant answer.
        neglect: Says which rare class the model mostly misses, if any.
    """

    beats_a_constant: bool
    baseline: str
    constant_error: float
    neglect: str | None


class Verdict(NamedTuple):
    """What the summary and the report both say.

    Attributes:
        level: "passed" only where a limit was set and met, and nothing speaks against the model.
        headline: A few words.
        concerns: What speaks against the model, each with its remedy.
        reason: Why the gate opened or not.
    """

    level: Literal["passed", "ungated", "doubtful", "refused"]
    headline: str
    concerns: tuple[str, ...]
    reason: str


def assess(
    certificate: Certificate,
    max_error: float | None,
    y: Labels,
    groups: NDArray[np.str_] | None,
    observed: Observed,
) -> Assessed:
    """`y` and `groups` are those of all the examples. The test error has no say."""
    decided = gate.evaluate(certificate, max_error, len(y), observed.get("curve"))
    constant = baseline(certificate, y, groups)
    return {
        **decided,
        "beats_a_constant": constant.beaten,
        "baseline": constant.text,
        "constant_error": constant.error,
        "neglect": _neglect(certificate, observed.get("classes", [])),
    }


def verdict(assessed: Assessed) -> Verdict:
    """The gravest finding makes the headline."""
    neglect, is_of_use = assessed["neglect"], assessed["beats_a_constant"]
    concerns = [neglect] if neglect else []
    if not is_of_use:
        remedy = " It takes more examples, or more telling features, to show that it is of use."
        concerns.append(assessed["baseline"] + ("" if neglect else remedy))
    said = tuple(concerns), assessed["reason"]
    if not assessed["passed"]:
        return Verdict("refused", "Not pushed.", *said)
    if not is_of_use:
        return Verdict("doubtful", "Pushed, but not shown to beat a constant answer.", *said)
    if neglect:
        return Verdict("doubtful", "Pushed, but it misses most of a rare class.", *said)
    if not assessed["gated"]:
        return Verdict("ungated", "Pushed without a gate.", *said)
    return Verdict("passed", "Passed.", *said)


def _neglect(certificate: Certificate, classes: Sequence[OfAClass]) -> str | None:
    if certificate.decision.rule == "least_cost":  # The user has said what a miss is worth.
        return None
    aimed_at = {g.setting for g in certificate.guarantees if g.target is not None}
    rows = sum(one["count"] for one in classes)
    neglected = [
        one
        for number, one in enumerate(classes)
        if _FEWEST_TO_JUDGE <= one["count"] < _RARE * rows / len(classes)
        and one["found"] < _NEGLECTED * one["count"]
        and number not in aimed_at
    ]
    if not neglected:
        return None
    worst = min(neglected, key=lambda one: (one["found"] / one["count"], -one["count"]))
    others = (
        f" It misses most of {len(neglected) - 1:,} more rare classes." if neglected[1:] else ""
    )
    flag = shlex.quote(f"--min_recall={worst['name']}:0.8")
    instead = ", in place of --abstain" if certificate.decision.rule == "abstain" else ""
    return (
        f"The model found {worst['found']:,} of the {worst['count']:,} counted examples of "
        f"{quote(worst['name'])}. They are only {worst['count'] / rows:.1%} of all, so the overall "
        f"error hides that.{others} If that class matters, ask for it: {flag}{instead}."
    )
