"""Tests whether new, labelled data contradicts a certificate. The tests hold at every size."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats

from tfpacbayes.bounds import statement
from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.measures.measure import Guarantee
from tfpacbayes.bounds.outcomes import Outcomes, Part, as_predictions
from tfpacbayes.data.groups import group_ids, unit_numbers
from tfpacbayes.data.names import fold
from tfpacbayes.data.source import Examples
from tfpacbayes.readers.labels import NO_LABEL, OTHER_CLASS

LEVEL = 0.01  # How often a true certificate may seem contradicted, over all its claims.
_STAKES = np.geomspace(0.01, 0.99, 12)


@dataclasses.dataclass(frozen=True)
class Finding:
    """One claim of a certificate, against new examples.

    Attributes:
        claim: The claim in words.
        observed: The measure on those examples; for several classes, the worst.
        count: The rows or groups that it rests on.
        p_value: The most that the chance of so bad a result can be, if the claim is true.
        contradicted: Whether that is below the claim's share of `LEVEL`.
    """

    claim: str
    observed: float
    count: int
    p_value: float
    contradicted: bool


@dataclasses.dataclass(frozen=True)
class Comparison:
    """What labelled examples say of a certificate, if they are new and independent.

    Attributes:
        findings: First the error, then each guarantee that could be tested.
        lines: The same in words, with whatever was not tested.
    """

    findings: tuple[Finding, ...]
    lines: tuple[str, ...]

    @property
    def contradicted(self) -> bool:
        """Whether chance cannot explain the result."""
        return any(finding.contradicted for finding in self.findings)

    def __str__(self) -> str:
        if not self.findings:
            return "\n".join(self.lines)
        verdict = (
            "These labels contradict the certificate. The data differs from what was certified, "
            "or one of its assumptions is false. Do not rely on it for such data."
            if self.contradicted
            else "These labels are consistent with the certificate."
        )
        caveat = (
            f"The test is exact at the {LEVEL:.0%} level, for new and independent examples. That "
            "these are new was not checked: an export cannot recognise a row that it has seen."
        )
        return "\n  ".join([verdict, *self.lines, caveat])


def compare(
    certificate: Certificate, outputs: Mapping[str, np.ndarray], examples: Examples
) -> Comparison | None:
    """Tests each claim on the examples that have a label, if any do."""
    y = examples.y
    labelled = np.isfinite(y) if certificate.tolerance is not None else y != NO_LABEL
    if not labelled.any():
        return None
    if certificate.tolerance is None and (y[labelled] == OTHER_CLASS).all():
        return Comparison((), ("No label is a class of the model, so no errors were counted.",))
    outcomes = _outcomes(certificate, outputs, examples, labelled)
    if certificate.grouped and outcomes.groups is None:
        line = (
            f"It errs on {outcomes.mistakes.mean():.2%} of the rows. That was not tested, because "
            "the certificate is about groups: name theirs with --group, or groups= in Python."
        )
        return Comparison((), (line,))
    tested = [g for g in certificate.guarantees if not g.is_the_error]
    found = [(None, _error(certificate, outcomes)), *((g, _test(g, outcomes)) for g in tested)]
    level = LEVEL / sum(result is not None for _, result in found)
    findings, lines = [], []
    for guarantee, result in found:
        if result is None:
            lines.append(f"{guarantee} Not tested.")
            continue
        findings.append(dataclasses.replace(result, contradicted=result.p_value <= level))
        lines.append(_line(findings[-1], guarantee, outcomes))
    return Comparison(tuple(findings), (*lines, *_notes(examples, labelled, outcomes)))


def _outcomes(
    certificate: Certificate,
    outputs: Mapping[str, np.ndarray],
    examples: Examples,
    labelled: np.ndarray,
) -> Outcomes:
    answers = outputs["value" if "value" in outputs else "label"]
    abstained = outputs.get("abstained", np.zeros(len(answers), bool))
    measured = np.stack([answers, np.where(abstained, -np.inf, np.inf)], axis=1)[labelled]
    groups = examples.groups
    slices = {fold(name): values[labelled] for name, values in examples.slices.items()}
    return Outcomes(
        as_predictions(measured[:, None]),
        examples.y[labelled],
        certificate.decision,
        certificate.evidence.is_held_out,
        None if groups is None else unit_numbers(group_ids(groups[labelled]), len(measured)),
        {n: slices[fold(n)] for n in certificate.slice_names if fold(n) in slices},
    )


def _error(certificate: Certificate, outcomes: Outcomes) -> Finding | None:
    tolerance, bound = certificate.tolerance, certificate.error_bound
    errs = "errs" if tolerance is None else f"misses by more than {tolerance:.15g}"
    claim = f"It {errs} on at most {statement.percent_up(bound)}."
    return _finding(claim, Part(outcomes.mistakes), bound, outcomes)


def _test(guarantee: Guarantee, outcomes: Outcomes) -> Finding | None:
    """None for a mean over classes, and where the examples lack what the guarantee is about."""
    if not guarantee.can_be_tested(outcomes):
        return None
    scale = guarantee.scale or 1
    bound = 1 - guarantee.bound if guarantee.at_least else guarantee.bound / scale
    parts = guarantee.parts(outcomes)
    each = (_finding(str(guarantee), part, bound, outcomes) for part in parts)
    found = [finding for finding in each if finding]
    if not found:
        return None
    worst = min(found, key=lambda finding: (finding.p_value, -finding.observed))
    return dataclasses.replace(
        worst,
        observed=1 - worst.observed if guarantee.at_least else worst.observed * scale,
        p_value=min(1.0, worst.p_value * len(found)),
    )


def _finding(claim: str, part: Part, bound: float, outcomes: Outcomes) -> Finding | None:
    """Tests that the mean loss of a part is at most `bound`."""
    rows = np.ones(len(outcomes.y), bool) if part.rows is None else part.rows
    counted = rows if part.selected is None else rows & part.selected[:, 0]
    if not counted.any():
        return None
    losses = part.losses[counted, 0]
    weights = np.ones(len(losses))
    if outcomes.groups is not None:  # The same means as `Outcomes.rate` takes.
        groups, every = outcomes.groups, outcomes.groups.max() + 1
        sizes = np.bincount(groups[counted if outcomes.held_out else rows], minlength=every)
        losses, weights = (
            np.bincount(groups[counted], values, every)[sizes > 0] / sizes[sizes > 0]
            for values in (losses, weights)
        )
    if losses.dtype == bool:
        p_value = binomial_p_value(int(losses.sum()), len(losses), bound)
    else:
        p_value = betting_p_value(losses, weights, bound)
    return Finding(claim, float(losses.sum() / weights.sum()), len(losses), p_value, False)


def binomial_p_value(mistakes: int, count: int, bound: float) -> float:
    """The chance of at least so many independent mistakes, if their rate is at most `bound`."""
    return float(stats.binom.sf(mistakes - 1, count, min(1.0, bound)))


def betting_p_value(
    losses: NDArray[np.float64], weights: NDArray[np.float64], bound: float
) -> float:
    """The same for independent pairs with 0 <= loss <= weight <= 1, if E loss <= bound E weight.

    Each factor 1 + stake (loss / bound - weight) is then positive, with a mean of at most 1. So is
    their product, and its average over the stakes; Markov's inequality does the rest.
    """
    if bound <= 0:
        return float(not losses.any())
    logs = [np.log1p(stake * (losses / bound - weights)).sum() for stake in _STAKES]
    return math.exp(min(0.0, math.log(len(_STAKES)) - special.logsumexp(logs)))


def _line(finding: Finding, guarantee: Guarantee | None, outcomes: Outcomes) -> str:
    shown = guarantee.shown(finding.observed) if guarantee else f"{finding.observed:.2%}"
    unit = "rows" if outcomes.groups is None else "groups"
    verdict = ", which contradicts it" if finding.contradicted else ""
    return (
        f"{finding.claim} Here: {shown} on {finding.count:,} {unit} "
        f"(p = {finding.p_value:.2g}){verdict}."
    )


def _notes(examples: Examples, labelled: np.ndarray, outcomes: Outcomes) -> Iterator[str]:
    if not labelled.all():
        yield f"{(~labelled).sum():,} rows have no label. The others may not be typical."
    others = (outcomes.y == OTHER_CLASS).sum() if examples.y.dtype.kind == "i" else 0
    if others:
        yield f"{others:,} rows have a label that is no class of the model, and count as errors."
