"""A certificate in words."""

from __future__ import annotations

import dataclasses
import decimal
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from tfpacbayes.bounds.vote import vote_factor

if TYPE_CHECKING:
    from tfpacbayes.bounds.certificate import Certificate

_WIDTH = 88


def statement(certificate: Certificate) -> str:
    """The claim, the evidence for it and what it assumes."""
    paragraphs = [wrap(claim(certificate))]
    if certificate.vacuous:
        paragraphs.append(wrap(vacuous_warning(certificate)))
    paragraphs.append(table(evidence(certificate)))
    if certificate.holdout_bound is not None:
        paragraphs.append(wrap(comparison(certificate.holdout_bound)))
    return "\n\n".join([*paragraphs, assumed(certificate.assumptions)])


def assumed(assumptions: Iterable[str]) -> str:
    """The list that ends every statement."""
    return "\n".join(["This assumes that:", *(wrap(text, "  - ") for text in assumptions)])


def table(rows: Mapping[str, str]) -> str:
    """Aligns named figures."""
    return "\n".join(f"  {name:<18}{value}" for name, value in rows.items())


def claim(certificate: Certificate) -> str:
    """The guarantee, with the bound rounded up."""
    scope = {
        "randomised": (
            "when each prediction draws fresh weights from the posterior; the network of mean "
            "weights is not certified"
        ),
        "majority_vote": (
            f"when each prediction is the vote of {certificate.votes} fresh draws from the "
            "posterior; the network of mean weights is not certified"
        ),
        "deterministic": "for this one deterministic network, and the probability covers its draw",
    }
    return (
        f"With probability at least {confidence(certificate.delta)}, this model's error on new "
        f"data is at most {percent_up(certificate.error_bound)}. That holds "
        f"{scope[certificate.predictor]}."
    )


def vacuous_warning(certificate: Certificate) -> str:
    """Says that the bound is useless, and which term made it so."""
    chance = 1 - 1 / certificate.classes
    complexity = certificate.kl / certificate.sample_size
    if certificate.votes > 1 and certificate.error_bound < min(
        1, chance * vote_factor(certificate.votes)
    ):
        cause = "the vote multiplies a single draw's bound. Use fewer votes."
    elif certificate.empirical_error >= 0.75 * chance:
        cause = (
            f"the model errs on {certificate.empirical_error:.1%} of its own training data. "
            "Train longer, use a narrower prior, scale the inputs, or check the labels."
        )
    elif dataclasses.replace(certificate, kl=0.0).vacuous:
        cause = (
            f"{certificate.sample_size:,} examples are too few for this error, confidence and "
            "selection cost. Use more data, or a prior with fewer scales."
        )
    else:
        layer, _ = max(certificate.kl_by_layer, key=lambda item: item[1], default=("", 0.0))
        cause = (
            f"the posterior is too far from its prior (KL/n = {complexity:.3g}, most in layer "
            f"{layer!r}). Train longer with PacBayesLoss, use a smaller network, or learn the "
            "prior with learn_prior."
        )
    return (
        f"The bound is vacuous: guessing among {certificate.classes} classes errs {chance:.1%} "
        f"of the time. Likely cause: {cause}"
    )


def baseline_warnings(certificate: Certificate, class_counts: Sequence[int]) -> list[str]:
    """Says if the bound is useless in a way that its statement does not already point out."""
    error = 1 - max(class_counts) / sum(class_counts)
    if certificate.error_bound < error or certificate.vacuous:
        return []
    warning = (
        f"The bound of {percent_up(certificate.error_bound)} is no better than always guessing "
        f"the commonest class, which errs on {error:.2%} of these examples. It takes more "
        "examples, or more telling features, to show that the model is of use."
    )
    return [warning]


def percent_up(fraction: float) -> str:
    """Formats a bound so that the printed figure is never smaller."""
    rounded = decimal.Decimal(fraction).quantize(decimal.Decimal("0.0001"), decimal.ROUND_CEILING)
    return f"{rounded:.2%}"


def confidence(delta: float) -> str:
    """Formats 1 - delta with all its digits."""
    with decimal.localcontext() as context:
        context.prec = 400
        return f"{((1 - decimal.Decimal(repr(float(delta)))) * 100).normalize():f}%"


def wrap(text: str, bullet: str = "") -> str:
    """Fills a paragraph to the width of the statement."""
    return textwrap.fill(
        text,
        _WIDTH,
        initial_indent=bullet,
        subsequent_indent=" " * len(bullet),
        break_on_hyphens=False,
    )


def evidence(certificate: Certificate) -> dict[str, str]:
    """The figures that the bound follows from."""
    error = f"{certificate.empirical_error:.2%}"
    nats, per_example = f"{certificate.kl:,.1f} nats", certificate.kl / certificate.sample_size
    rows = {"Examples counted": f"{certificate.sample_size:,}"}
    if certificate.forfeits:
        rows["Copies"] = f"{certificate.forfeits:,} of the prior's examples, counted as mistakes"
    if certificate.deterministic:
        rows["Observed error"] = f"{error} exactly, for the best of {certificate.tries:,} draw(s)"
        rows["log Q(w)/P(w)"] = f"{nats} ({per_example:.4f} for each example)"
        theorem = "PAC-Bayes-kl for one draw (Rivasplata et al. 2020)"
    else:
        rows["Observed error"] = (
            f"{error} in {certificate.draws:,} draws "
            f"(at most {percent_up(certificate.empirical_error_bound)} with sampling noise)"
        )
        rows["KL divergence"] = f"{nats} (KL/n = {per_example:.4f})"
        theorem = "PAC-Bayes-kl (Maurer 2004)"
    if certificate.votes > 1:
        theorem += f", times {vote_factor(certificate.votes)} for the vote"
    rows |= {"Selection cost": f"{certificate.selection_nats:,.1f} nats", "Theorem": theorem}
    return rows


def comparison(holdout_bound: float) -> str:
    """Sets the hold-out bound apart from the guarantee."""
    return (
        "For comparison only, and no part of the guarantee: a plain hold-out bound on the same "
        f"examples gives {percent_up(holdout_bound)} for the network that the prior learned."
    )
