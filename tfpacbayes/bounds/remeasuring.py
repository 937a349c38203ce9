"""Decides whether a certificate's evidence agrees with what its theorem measures again.

`verify` passes if `term_mismatches` finds nothing and, given the data, `check_losses` or
`check_rates` raises nothing. Only another processor's rounding and fresh noise are allowed for.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterator

from tfpacbayes.bounds.betting import STEPS
from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.outcomes import Outcomes, Rate
from tfpacbayes.bounds.theorems.evidence import Batches, ModelTerms
from tfpacbayes.bounds.theorems.maurer import chernoff
from tfpacbayes.errors import CertificationError

_EXP_ROUNDING = 1e-6  # What float32's exp may change a KL or a loss by, on another processor.
_KL_TOLERANCE_NATS = 1e-3  # A KL near zero has no relative accuracy across processors.
# How often sampling noise alone may make one measurement look wrong.
_FALSE_ALARM = 1e-7
# The share of a deterministic network's labels that another processor's rounding may flip.
_NEAR_TIES = 1e-4
_TERM_NAMES = {"kl": "KL", "selection_nats": "selection cost"}
_REMEDY = "noise cannot explain that. Do not rely on this certificate: certify the model again."


def term_mismatches(certificate: Certificate, model: ModelTerms) -> Iterator[str]:
    """Names each term that the model gives otherwise than the certificate states it."""
    evidence = certificate.evidence
    for name, value in evidence.model_terms(model, certificate.setup).items():
        if name == "kl_by_layer":  # It only explains `kl`, and layers may be renamed.
            continue
        stated = getattr(evidence, name)
        relative, absolute = (_EXP_ROUNDING, _KL_TOLERANCE_NATS) if name == "kl" else (1e-12, 0)
        if not math.isclose(value, stated, rel_tol=relative, abs_tol=absolute):
            term = _TERM_NAMES.get(name, repr(name))
            yield f"its {term} is {value:.9g}, not the stated {stated:.9g}"


def check_losses(certificate: Certificate, model: ModelTerms, examples: Batches) -> None:
    """Raises CertificationError if a loss that has a closed form is larger than stated."""
    evidence = certificate.evidence
    found = evidence.loss_terms(model, certificate.setup, examples, evidence.sample_size)
    for name, loss in found.items():
        stated = getattr(evidence, name)
        if loss > stated * (1 + _EXP_ROUNDING):
            raise CertificationError(
                f"The stored model's loss on the certified data is up to {loss:.6g}, not "
                f"{stated:.6g}. Do not rely on this certificate: certify it again."
            )


def check_rates(certificate: Certificate, outcomes: Outcomes) -> None:
    """Raises CertificationError if the error, or any guarantee's rate, is worse than stated."""
    error, deterministic = outcomes.error, certificate.deterministic
    if _contradicts(error, _stated_error(certificate, error), deterministic):
        raise CertificationError(
            f"The stored model errs on {error.pessimistic_mean:.2%} of the certified data, not the "
            f"stated {certificate.empirical_error:.2%}; {_REMEDY}"
        )
    for guarantee in certificate.guarantees:
        again = guarantee.with_rates(outcomes)
        pairs = zip(again.rates, guarantee.rates, strict=True)
        if any(_contradicts(found, stated, deterministic) for found, stated in pairs):
            raise CertificationError(
                f"The certificate says: {guarantee} {certificate.remark(guarantee)} The stored "
                f"model gives: {certificate.remark(again)} Check that the slices and groups are "
                f"those certified. Otherwise, {_REMEDY}"
            )


def _stated_error(certificate: Certificate, found: Rate) -> Rate:
    """The error as the evidence has it. Its counts were checked when the examples were counted."""
    size, mean = certificate.sample_size, certificate.empirical_error
    if mean < 1:  # It includes the training copies as mistakes, unless it was capped at 1.
        mean = max(0.0, mean - certificate.forfeits / size)
    return dataclasses.replace(
        found,
        mean=mean,
        draws=certificate.draws // size,
        histogram=getattr(certificate.evidence, "histogram", ()),
    )


def _contradicts(found: Rate, stated: Rate, deterministic: bool) -> bool:
    """Whether `found` is about other examples than `stated`, or is worse. Better is no fault."""
    if (found.training_copies, found.selected) != (stated.training_copies, stated.selected):
        return True
    # Where predictions select the examples, their number varies as the predictions do.
    if not found.selected and (found.count, found.trials) != (stated.count, stated.trials):
        return True
    if not (found.count and stated.count):  # With nothing to compare, one example may be chance.
        return stated.count > 1
    if deterministic:
        return _is_beyond_rounding(found, stated)
    return _is_beyond_noise(found, stated)


def _is_beyond_rounding(found: Rate, stated: Rate) -> bool:
    """Whether it takes more than a few flipped labels to turn one rate into the other."""
    more_wrong = _wrong(found) - _wrong(stated)
    fewer_right = _right(stated) - _right(found)
    # One label is 1 / draws of the smallest unit, so 1.5 allows one flip, and not two.
    allowed = max(_NEAR_TIES * found.trials, 1.5 / found.draws)
    if max(more_wrong, fewer_right) > allowed:
        return True
    # The betting bound reads the histogram, so that must agree too. But where predictions select
    # the examples, one flipped label can add a whole group to it.
    return not found.selected and _loss_moved(found, stated) > allowed


def _loss_moved(found: Rate, stated: Rate) -> float:
    """How much loss must move between units to turn one histogram into the other.

    That is the earth mover's distance: the area between the two cumulative histograms.
    """
    pairs = itertools.zip_longest(found.histogram, stated.histogram, fillvalue=0)
    cumulative_gaps = itertools.accumulate(ours - theirs for ours, theirs in pairs)
    return sum(map(abs, cumulative_gaps)) * found.count / STEPS


def _is_beyond_noise(found: Rate, stated: Rate) -> bool:
    """Whether two measurements with random draws are too far apart to have one expectation."""
    more_wrong = _at_least(_wrong(found), found) > _at_most(_wrong(stated), stated)
    fewer_right = _at_most(_right(found), found) < _at_least(_right(stated), stated)
    return more_wrong or fewer_right


def _wrong(rate: Rate) -> float:
    return rate.mean * rate.count


def _right(rate: Rate) -> float:
    return (1 - rate.mean) * rate.count


def _at_most(units: float, rate: Rate) -> float:
    """The most that the expected number of units can be, if the rate's draws showed so many."""
    return rate.trials * chernoff(units / rate.trials, rate.trials * rate.draws, _FALSE_ALARM)


def _at_least(units: float, rate: Rate) -> float:
    return rate.trials - _at_most(rate.trials - units, rate)
