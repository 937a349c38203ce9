"""Tests whether new, labelled data contradicts a certificate. The tests hold at every size."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping

import numpy as np

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.measures.measure import Guarantee
from tfpacbayes.bounds.outcomes import Outcomes
from tfpacbayes.data.source import Examples
from tfpacbayes.readers.labels import OTHER_CLASS
from tfpacbayes.serving.predicting import losses

LEVEL = 0.01  # How often a true certificate may seem contradicted, over all its claims.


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
    y, labelled = examples.y, losses.has_label(certificate, examples.y)
    if not labelled.any():
        return None
    if certificate.tolerance is None and (y[labelled] == OTHER_CLASS).all():
        return Comparison((), ("No label is a class of the model, so no errors were counted.",))
    outcomes = losses.outcomes_of(certificate, outputs, examples, labelled)
    if certificate.grouped and outcomes.groups is None:
        line = (
            f"It errs on {outcomes.mistakes.mean():.2%} of the rows. That was not tested, because "
            "the certificate is about groups: name theirs with --group, or groups= in Python."
        )
        return Comparison((), (line,))
    found = [(guarantee, _test(guarantee, outcomes)) for guarantee in losses.bounds_of(certificate)]
    level = LEVEL / sum(result is not None for _, result in found)
    findings, lines = [], []
    for guarantee, result in found:
        if result is None:
            lines.append(f"{guarantee} Not tested.")
            continue
        findings.append(dataclasses.replace(result, contradicted=result.p_value <= level))
        lines.append(_line(findings[-1], guarantee, outcomes))
    return Comparison(tuple(findings), (*lines, *_notes(examples, labelled, outcomes)))


def _test(guarantee: Guarantee, outcomes: Outcomes) -> Finding | None:
    """None where the examples lack what the guarantee is about."""
    bound = losses.as_loss(guarantee, guarantee.bound)
    parts = [part for part in losses.losses_of(guarantee, outcomes) if part.weights.any()]
    if not parts:
        return None
    worst = min(parts, key=lambda part: (losses.p_value(part, bound), -part.mean))
    observed, p_value = losses.as_measure(guarantee, worst.mean), losses.p_value(worst, bound)
    return Finding(str(guarantee), observed, len(worst.values), min(1, p_value * len(parts)), False)


def _line(finding: Finding, guarantee: Guarantee, outcomes: Outcomes) -> str:
    shown = guarantee.shown(finding.observed)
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
