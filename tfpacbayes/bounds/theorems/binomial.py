"""The hold-out bounds, on a network that was fixed before it met the examples.

Mistakes on independent rows are binomial, so their bound is exact. Any other loss in [0, 1], such
as a group's error rate, gets the betting bound.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

from tfpacbayes.bounds.betting import STEPS, betting_bound
from tfpacbayes.bounds.binary_kl import kl_inverse
from tfpacbayes.bounds.outcomes import Rate
from tfpacbayes.bounds.theorems.evidence import ROUND_UP, Evidence, ModelTerms, Setup, Terms
from tfpacbayes.checks import check_count, check_rate

_ROUND_UP = 1 + 1e-10  # Well above the error of SciPy's quantile.
# Where there may be training copies, this share of delta is kept for each of two rates.
_SHARE_FOR_COPIES = 0.01


def clopper_pearson(mistakes: int, n: int, delta: float) -> float:
    """The error rate at which so few mistakes in n independent examples have probability delta."""
    from scipy import special  # Slow to import, and reading a certificate must be quick.

    if mistakes >= n:
        return 1.0
    rate = float(special.betainccinv(mistakes + 1, n - mistakes, delta)) * _ROUND_UP
    return rate if 0 < rate < 1 else 1.0


def _without_copies(rate: Rate, delta: float) -> float:
    count = int(rate.count)
    if rate.histogram and count:
        return betting_bound(rate.histogram, count, delta)
    return clopper_pearson(math.ceil(rate.mean * count - 1e-6), count, delta)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Binomial(Evidence):
    """The evidence about a fixed network, on examples that it never saw.

    Attributes:
        empirical_error: Its mistakes and the training copies, divided by `sample_size`.
        may_have_copies: Whether a copy of a training example counts as a mistake, rather than
            being refused or declared natural. That is settled before the examples are read.
        training_copies: How many such copies there were. `sample_size` leaves them out.
    """

    theorem = "binomial"
    is_held_out = True

    empirical_error: float
    may_have_copies: bool = False
    training_copies: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_rate("empirical_error", self.empirical_error)
        check_count("training_copies", self.training_copies, minimum=0)
        if self.mistakes < 0 or (self.training_copies and not self.may_have_copies):
            raise ValueError(f"This evidence cannot have {self.training_copies} training copies.")

    @classmethod
    def model_terms(cls, model: ModelTerms, setup: Setup) -> Terms:
        # With groups, a copy is a mistake within its group, and needs no delta of its own.
        counts_copies = model.unseen_rows > 0 and not (setup.natural_duplicates or setup.grouped)
        return {"selection_nats": math.log(setup.candidates), "may_have_copies": counts_copies}

    @property
    def predictor(self) -> str:
        return "deterministic"

    @property
    def mistakes(self) -> int:
        """The network's own mistakes."""
        if self.empirical_error == 1:  # The share is capped there.
            return self.sample_size
        return math.ceil(self.empirical_error * self.sample_size - 1e-6) - self.training_copies

    def bound_on_sample(self, delta: float) -> float:
        return self.empirical_error

    @property
    def rate(self) -> Rate:
        """The overall error."""
        size, trials = self.sample_size, self.sample_size + self.training_copies
        return Rate(
            count=size,
            mean=self.mistakes / size,
            trials=trials,
            training_copies=self.training_copies,
        )

    def bound(self, delta: float) -> float:
        return self.rate_bound(self.rate, delta)

    def rate_bound(self, rate: Rate, delta: float) -> float:
        delta *= math.exp(-self.selection_nats)
        kept = _SHARE_FOR_COPIES * delta if self.may_have_copies else 0.0
        if not rate.training_copies:
            return _without_copies(rate, delta - 2 * kept)
        # The network has seen the copies, so they and its mistakes are not one binomial count.
        if not (rate.selected or rate.histogram):  # See "Forfeits in a hold-out" in the manual.
            count, level = int(rate.count), 2 * kept / -math.log(delta - 2 * kept)
            mistakes = math.ceil(rate.mean * count - 1e-6)
            return clopper_pearson(
                mistakes + rate.training_copies, count + rate.training_copies, level
            )
        others = max(self.sample_size, int(rate.count)) if rate.selected else int(rate.count)
        copied = clopper_pearson(rate.training_copies, others + rate.training_copies, kept)
        if rate.selected:  # At worst, it selects every copy and few of the others.
            kept /= 2
            chosen = 1 - clopper_pearson(others - int(rate.count), others, kept)
            copied /= copied + (1 - copied) * chosen
        return min(1.0, copied + (1 - copied) * _without_copies(rate, kept))

    def mean_bound(self, rates: Sequence[Rate], delta: float) -> float:
        # A larger class's mean is at least as concentrated as that of the smallest.
        size = len(rates) * min(rate.count for rate in rates)
        nats = self.selection_nats - math.log(delta)
        mean = min(1.0, math.fsum(rate.mean for rate in rates) / len(rates))
        return kl_inverse(mean, nats / size * ROUND_UP) if size else 1.0

    def scope(self) -> str:
        return "for this one deterministic network"

    def figures(self, delta: float) -> dict[str, str]:
        return {
            "Observed error": f"{self.empirical_error:.2%} exactly",
            "Selection cost": f"{self.selection_nats:,.1f} nats",
            "Theorem": "Exact binomial, on held-out examples (Clopper and Pearson 1934)",
        }

    def why_vacuous(self, delta: float, classes: int) -> str:
        if self.empirical_error >= 0.75 * self.guessing(classes):
            return (
                f"the model errs on {self.empirical_error:.1%} of these examples. Check the "
                "labels, the order of the classes and the scaling of the inputs."
            )
        return f"{self.sample_size:,} examples are too few for this error and confidence."


@dataclasses.dataclass(frozen=True, kw_only=True)
class Betting(Binomial):
    """`sample_size` counts groups, and `empirical_error` is the mean of their error rates.

    Attributes:
        histogram: The share of the groups at each error rate, from `betting.histogram`.
    """

    theorem = "betting"

    histogram: tuple[float, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        mean = math.fsum(step * share for step, share in enumerate(self.histogram)) / STEPS
        if max(abs(mean - self.empirical_error), abs(math.fsum(self.histogram) - 1)) > 1e-9:
            raise ValueError("The groups' errors do not add up to the observed error.")

    @classmethod
    def error_terms(cls, error: Rate) -> Terms:
        return {**super().error_terms(error), "histogram": error.histogram}

    @property
    def rate(self) -> Rate:
        size = self.sample_size
        return Rate(count=size, mean=self.empirical_error, trials=size, histogram=self.histogram)

    def figures(self, delta: float) -> dict[str, str]:
        theorem = "Betting, on held-out groups (Ming, Shen and Wang 2026)"
        return {**super().figures(delta), "Theorem": theorem}


def held_out_theorem(*, grouped: bool) -> type[Binomial]:
    """The hold-out bound for groups, or for rows."""
    return Betting if grouped else Binomial
