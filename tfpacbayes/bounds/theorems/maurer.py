"""Maurer's (2004) bound on the error of a classifier that draws its weights for each prediction.

It holds with probability at least 1 - delta over n independent examples, for all posteriors at
once, given a prior that was chosen without those examples.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from tfpacbayes.bounds.binary_kl import kl_inverse
from tfpacbayes.bounds.outcomes import Rate
from tfpacbayes.bounds.statement import percent_up
from tfpacbayes.bounds.theorems.evidence import MIN_SAMPLE_SIZE, ROUND_UP, ModelTerms, Setup, Terms
from tfpacbayes.bounds.theorems.pac_bayes import PacBayesEvidence
from tfpacbayes.checks import check_count, check_delta, check_rate

MAX_VOTES = 1001
_GRID = 4096


def maurer(empirical_risk: float, kl: float, n: int, delta: float) -> float:
    """Bounds the true risk by kl_inverse(risk, (KL + log(2 sqrt(n) / delta)) / n).

    Example:
        maurer(0.048, 7740, 60_000, 0.05)  # 0.232

    Args:
        empirical_risk: The posterior's mean loss on the sample, in [0, 1].
        kl: KL(posterior || prior), in nats.
        n: The number of examples, at least 8.
        delta: The probability that the bound fails.
    """
    check_arguments(empirical_risk, kl, n, delta)
    confidence = math.log(2 * math.sqrt(n)) - math.log(delta)
    return kl_inverse(empirical_risk, (float(kl) + confidence) / int(n) * ROUND_UP)


def chernoff(observed: float, draws: int, delta: float) -> float:
    """Bounds the mean of `draws` independent variables in [0, 1] from their observed mean.

    Their means may differ (Hoeffding 1963, theorem 1), so each example may have its own draw.
    """
    check_delta(delta)
    check_count("draws", draws, minimum=1)
    return kl_inverse(observed, -math.log(delta) / int(draws) * ROUND_UP)


def check_arguments(empirical_risk: float, kl: float, n: int, delta: float) -> None:
    """Raises ValueError unless a PAC-Bayes theorem applies to these."""
    check_rate("an empirical risk", empirical_risk)
    if not kl >= 0:
        raise ValueError(f"Expected a KL divergence of at least 0, received {kl}.")
    check_count("the sample size n", n, minimum=MIN_SAMPLE_SIZE)
    check_delta(delta)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Maurer(PacBayesEvidence):
    """The evidence about a randomised classifier, or a majority vote of its draws.

    Attributes:
        draws: The number of independent weight draws behind `empirical_error`.
        votes: The number of draws in each prediction's vote.
    """

    theorem = "maurer"
    sampling_share = 0.1  # It is fixed so that nobody can tune it.

    draws: int
    votes: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("draws", self.draws, minimum=self.sample_size)
        check_votes(self.votes)
        if self.kl < 0:
            raise ValueError(f"Expected a kl >= 0, got {self.kl}.")

    @classmethod
    def model_terms(cls, model: ModelTerms, setup: Setup) -> Terms:
        return {**super().model_terms(model, setup), "votes": setup.votes}

    @classmethod
    def error_terms(cls, error: Rate) -> Terms:
        return {**super().error_terms(error), "draws": int(error.count) * error.draws}

    @property
    def predictor(self) -> str:
        return "randomised" if self.votes == 1 else "majority_vote"

    def bound_on_sample(self, delta: float) -> float:
        return chernoff(self.empirical_error, self.draws, delta * self.sampling_share)

    def bound(self, delta: float) -> float:
        left = math.nextafter(delta - delta * self.sampling_share, 0)
        nats = self.kl + self.selection_nats
        one_draw = maurer(self.bound_on_sample(delta), nats, self.sample_size, left)
        return min(1.0, one_draw * vote_factor(self.votes))

    def mean_bound(self, rates: Sequence[Rate], delta: float) -> float:
        return min(1.0, super().mean_bound(rates, delta) * vote_factor(self.votes))

    def _about(self, rate: Rate) -> Maurer:
        size, error = int(rate.count), rate.pessimistic_mean
        draws = size * rate.draws
        return dataclasses.replace(self, sample_size=size, empirical_error=error, draws=draws)

    def scope(self) -> str:
        how = "draws fresh weights"
        if self.votes > 1:
            how = f"is the vote of {self.votes} fresh draws"
        return (
            f"when each prediction {how} from the posterior; the network of mean weights is not "
            "certified"
        )

    def figures(self, delta: float) -> dict[str, str]:
        vote = f", times {vote_factor(self.votes)} for the vote" if self.votes > 1 else ""
        return {
            "Observed error": (
                f"{self.empirical_error:.2%} in {self.draws:,} draws "
                f"(at most {percent_up(self.bound_on_sample(delta))} with sampling noise)"
            ),
            "KL divergence": f"{self.kl:,.1f} nats (KL/n = {self.kl / self.sample_size:.4f})",
            "Selection cost": f"{self.selection_nats:,.1f} nats",
            "Theorem": f"PAC-Bayes-kl (Maurer 2004){vote}",
        }

    def why_vacuous(self, delta: float, classes: int) -> str:
        if dataclasses.replace(self, votes=1).bound(delta) < self.guessing(classes):
            return "the vote multiplies a single draw's bound. Use fewer votes."
        return super().why_vacuous(delta, classes)


def check_votes(votes: int) -> None:
    """Raises ValueError unless a vote of this size always has a majority for right or wrong."""
    check_count("votes", votes, minimum=1)
    if votes % 2 == 0 or votes > MAX_VOTES:
        raise ValueError(f"Expected an odd number of votes up to {MAX_VOTES}, received {votes}.")


def vote_factor(votes: int) -> float:
    """Bounds the vote's error divided by a single draw's, on any distribution. It is below 2.

    If one draw errs on an input with probability p, the vote errs only if most of its draws do,
    which has a binomial probability B(p). So the factor is the largest B(p) / p.
    """
    check_votes(votes)
    if votes == 1:
        return 1.0
    # B(p) <= p up to a half. Beyond it B grows, so a cell's right end over its left covers it.
    p = np.linspace(0.5, 1, _GRID + 1)
    inner, wrong = p[1:-1, None], np.arange(votes // 2 + 1, votes + 1)
    log_factorials = np.concatenate([[0], np.cumsum(np.log(np.arange(1, votes + 1)))])
    log_ways = log_factorials[votes] - log_factorials[wrong] - log_factorials[votes - wrong]
    most_err = np.exp(log_ways + wrong * np.log(inner) + (votes - wrong) * np.log1p(-inner)).sum(1)
    # Four decimals, rounded up, absorb rounding and make the factor the same on every machine.
    return float(np.ceil((np.append(most_err, 1) / p[:-1]).max() * 1e4 + 1e-3) / 1e4)
