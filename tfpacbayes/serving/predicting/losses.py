"""Each bound of a certificate as losses on new examples, for `predict`, `compare` and `monitor`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.measures.classes import BalancedErrorGuarantee
from tfpacbayes.bounds.measures.measure import Guarantee
from tfpacbayes.bounds.outcomes import Mask, Outcomes, Part, Rate, as_predictions
from tfpacbayes.data.groups import group_ids, unit_numbers
from tfpacbayes.data.names import fold
from tfpacbayes.data.source import Examples
from tfpacbayes.readers.labels import NO_LABEL

STAKES = np.geomspace(0.01, 0.99, 12)  # The shares of its wealth that a bet against a bound risks.


class Losses(NamedTuple):
    """One value for each independent row or group, whose mean is a share of the mean weight."""

    values: np.ndarray
    weights: NDArray[np.float64]

    @property
    def mean(self) -> float:
        """The observed loss."""
        return float(self.values.sum() / self.weights.sum())


class _ErrorGuarantee(Guarantee):
    measure = name = "error"
    sentence = "It errs on at most {bound}"
    is_the_error = True

    def parts(self, outcomes: Outcomes) -> list[Part]:
        return [Part(outcomes.mistakes)]


class _MissesGuarantee(_ErrorGuarantee):
    name = "share of misses by more than {of:.15g}"
    sentence = "It misses by more than {of:.15g} on at most {bound}"


def bounds_of(certificate: Certificate) -> list[Guarantee]:
    """The bound on the error, and then the other guarantees."""
    kind = _ErrorGuarantee if certificate.tolerance is None else _MissesGuarantee
    size = certificate.sample_size
    rate = Rate(count=size, mean=certificate.empirical_error or 0, trials=size)
    error = kind(of=certificate.tolerance, bound=certificate.error_bound, rates=(rate,))
    return [error, *(g for g in certificate.guarantees if not g.is_the_error)]


def shares_of_level(count: int) -> list[float]:
    """How so many tests share the chance of a false result. The first, on the error, has half."""
    return [1.0] if count == 1 else [0.5, *[0.5 / (count - 1)] * (count - 1)]


def as_loss(guarantee: Guarantee, value: float) -> float:
    """A value of its measure as a mean loss in [0, 1]."""
    return 1 - value if guarantee.at_least else value / (guarantee.scale or 1)


def as_measure(guarantee: Guarantee, loss: float) -> float:
    """Undoes `as_loss`."""
    return 1 - loss if guarantee.at_least else loss * (guarantee.scale or 1)


def has_label(certificate: Certificate, y: np.ndarray) -> Mask:
    """Which rows have one."""
    return np.asarray(np.isfinite(y) if certificate.tolerance is not None else y != NO_LABEL)


def outcomes_of(
    certificate: Certificate, outputs: Mapping[str, np.ndarray], examples: Examples, rows: Mask
) -> Outcomes:
    """What an export's outputs were on some of these examples."""
    answers = outputs["value" if "value" in outputs else "label"]
    abstained = outputs.get("abstained", np.zeros(len(answers), bool))
    measured = np.stack([answers, np.where(abstained, -np.inf, np.inf)], axis=1)[rows]
    groups = examples.groups
    slices = {fold(name): values[rows] for name, values in examples.slices.items()}
    return Outcomes(
        as_predictions(measured[:, None]),
        examples.y[rows],
        certificate.decision,
        certificate.evidence.is_held_out,
        None if groups is None else unit_numbers(group_ids(groups[rows]), len(measured)),
        {n: slices[fold(n)] for n in certificate.slice_names if fold(n) in slices},
    )


def losses_of(guarantee: Guarantee, outcomes: Outcomes) -> list[Losses]:
    """Those whose means it bounds: one for each class, if it is about the worst.

    There are none where the examples lack what it is about, and a class may have no values.
    """
    if isinstance(guarantee, BalancedErrorGuarantee):
        return [_across_classes(guarantee.parts(outcomes), outcomes)]
    parts = guarantee.parts(outcomes) if guarantee.can_be_tested(outcomes) else []
    return [_by_unit(part, outcomes) for part in parts]


def _by_unit(part: Part, outcomes: Outcomes) -> Losses:
    rows = np.ones(len(outcomes.y), bool) if part.rows is None else part.rows
    counted = rows if part.selected is None else rows & part.selected[:, 0]
    found = Losses(part.losses[counted, 0], np.ones(counted.sum()))
    if outcomes.groups is None:
        return found
    groups, every = outcomes.groups, outcomes.groups.max() + 1  # As `Outcomes.rate` averages.
    sizes = np.bincount(groups[counted if outcomes.held_out else rows], minlength=every)
    return Losses(
        *(np.bincount(groups[counted], one, every)[sizes > 0] / sizes[sizes > 0] for one in found)
    )


def _across_classes(parts: list[Part], outcomes: Outcomes) -> Losses:
    """Deals each class's rows into as many hands as the rarest has rows, and averages each hand.

    The mean of a hand's errors on each class is then one draw of the balanced error.
    """
    random, groups = np.random.default_rng(0), outcomes.groups
    if groups is not None:  # A group may speak for only one class, or two hands could share it.
        chosen = random.permutation(groups.max() + 1)[groups] % len(parts)
        parts = [part._replace(rows=(chosen == c) & part.rows) for c, part in enumerate(parts)]
    classes = [_by_unit(part, outcomes) for part in parts]
    hands = min(len(one.values) for one in classes)
    if not hands:
        return Losses(np.zeros(0), np.zeros(0))
    means = []
    for values, _ in classes:
        dealt = random.permutation(len(values)) % hands
        means.append(np.bincount(dealt, values) / np.bincount(dealt))
    return Losses(np.mean(means, axis=0), np.ones(hands))


def p_value(losses: Losses, bound: float) -> float:
    """The most that the chance of such losses can be, if their mean is at most `bound`.

    For mistakes it is the binomial tail. For others it is Markov's inequality on `log_gains`.
    """
    if losses.values.dtype == bool:
        return float(stats.binom.sf(losses.values.sum() - 1, len(losses.values), min(1.0, bound)))
    if bound <= 0:
        return float(not losses.values.any())
    return math.exp(min(0.0, math.log(len(STAKES)) - special.logsumexp(log_gains(losses, bound))))


def log_gains(losses: Losses, bound: float) -> NDArray[np.float64]:
    """For each stake, the log of the factor by which betting on every loss multiplies the wealth.

    Each factor 1 + stake (loss / bound - weight) is positive, with a mean of at most 1 if the
    bound holds. So is their product, in which the order of the losses plays no part.
    """
    excess = losses.values / max(bound, 1e-12) - losses.weights
    return np.array([np.log1p(stake * excess).sum() for stake in STAKES])
