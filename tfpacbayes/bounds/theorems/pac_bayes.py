"""What the PAC-Bayes theorems on the error have in common."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from tfpacbayes.bounds.binary_kl import kl_inverse
from tfpacbayes.bounds.outcomes import Rate
from tfpacbayes.bounds.theorems.evidence import (
    MIN_SAMPLE_SIZE,
    ROUND_UP,
    Evidence,
    ModelTerms,
    Setup,
    Terms,
)
from tfpacbayes.checks import check_count, check_rate

_ROUNDING = 1e-9


@dataclasses.dataclass(frozen=True, kw_only=True)
class PacBayesEvidence(Evidence):
    """An error on the sample, and a distance from the prior.

    Attributes:
        empirical_error: The share of predictions on the sample that were wrong.
        kl: KL(posterior || prior) in nats, or an upper bound on it.
        kl_by_layer: Each Bayesian layer's name and its part of `kl`.
        training_copies: How many examples equal one that the prior has seen. `empirical_error`
            counts them as mistakes, and `sample_size` leaves them out.
    """

    format_version = 1

    empirical_error: float
    kl: float
    kl_by_layer: tuple[tuple[str, float], ...]
    training_copies: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("training_copies", self.training_copies, minimum=0)
        check_rate("empirical_error", self.empirical_error)
        if not math.isfinite(self.kl):
            raise ValueError(f"Expected a finite kl, got {self.kl}.")

    @classmethod
    def model_terms(cls, model: ModelTerms, setup: Setup) -> Terms:
        by_layer = cls.divergence_by_layer(model)
        # Whether an example is a training copy is a second coin. See "Forfeits" in the manual.
        has_copies = setup.training_copies and model.unseen_rows
        for_copies = math.log(4 * model.unseen_rows) if has_copies else 0.0
        return {
            "kl": math.fsum(by_layer.values()),
            "kl_by_layer": tuple(by_layer.items()),
            "selection_nats": model.price_of_the_prior(setup) + math.log(setup.tries) + for_copies,
        }

    @classmethod
    def divergence_by_layer(cls, model: ModelTerms) -> dict[str, float]:
        """What each layer adds to `kl`."""
        return model.kl_by_layer()

    def rate_bound(self, rate: Rate, delta: float) -> float:
        if rate.selected:
            return self._bound_among_selected(rate, delta)
        if rate.count < MIN_SAMPLE_SIZE:
            return 1.0
        return self._about(rate).bound(delta)

    def mean_bound(self, rates: Sequence[Rate], delta: float) -> float:
        known = [rate for rate in rates if rate.count >= MIN_SAMPLE_SIZE]
        if not known:
            return 1.0
        observed = [self._about(rate).bound_on_sample(delta / len(known)) for rate in known]
        moments = math.fsum(math.log(2 * math.sqrt(rate.trials)) for rate in known)
        mean = largest_mean(observed, [rate.count for rate in known], self._nats(moments, delta))
        return 1 - (1 - mean) * len(known) / len(rates)

    def _bound_among_selected(self, rate: Rate, delta: float) -> float:
        """Each prediction is wrong, right or left out, which is two coins."""
        if rate.trials < MIN_SAMPLE_SIZE:
            return 1.0
        wrong, right = rate.mean * rate.count, (1 - rate.mean) * rate.count
        if self.sampling_share:
            noise = -math.log(delta * self.sampling_share / 2) / (rate.trials * rate.draws)
            wrong = rate.trials * kl_inverse(wrong / rate.trials, noise)
            right = rate.trials * (1 - kl_inverse(1 - right / rate.trials, noise))
        wrong += rate.training_copies
        if not right:
            return 1.0
        nats = self._nats(math.log(4 * rate.trials), delta)
        return kl_inverse(wrong / (wrong + right), nats / (wrong + right) * ROUND_UP)

    def _nats(self, log_moment: float, delta: float) -> float:
        confidence = log_moment - math.log(delta * (1 - self.sampling_share))
        return max(0.0, self.kl + self.selection_nats + confidence * ROUND_UP)

    def _about(self, rate: Rate) -> PacBayesEvidence:
        """The same evidence, with a rate in place of the error."""
        size = int(rate.count)
        return dataclasses.replace(self, sample_size=size, empirical_error=rate.pessimistic_mean)

    def why_vacuous(self, delta: float, classes: int) -> str:
        if self.empirical_error >= 0.75 * self.guessing(classes):
            return (
                f"the model errs on {self.empirical_error:.1%} of its own training data. "
                "Train longer, use a narrower prior, scale the inputs, or check the labels."
            )
        if dataclasses.replace(self, kl=0.0).bound(delta) >= self.guessing(classes):
            return (
                f"{self.sample_size:,} examples are too few for this error, confidence and "
                "selection cost. Use more data, or a prior with fewer scales."
            )
        layer, _ = max(self.kl_by_layer, key=lambda item: item[1], default=("", 0.0))
        return (
            f"the posterior is too far from its prior (KL/n = {self.kl / self.sample_size:.3g}, "
            f"most in layer {layer!r}). Train longer with PacBayesLoss, use a smaller network, or "
            "learn the prior with learn_prior."
        )


def largest_mean(observed: Sequence[float], counts: Sequence[float], nats: float) -> float:
    """Bounds the mean of r, given that the sum of counts * kl(observed || r) is at most `nats`.

    For any price p > 0 it is at most the mean of max(r - p * count * kl) plus p * nats / K, and
    each maximum solves a quadratic. So a price that is not the best can only loosen the result.
    """
    from scipy import special  # Slow to import, and reading a certificate must be quick.

    q, prices = np.asarray(observed), np.geomspace(1e-9, 1e2, 4000)[:, None]
    weights = prices * np.asarray(counts)
    gap = 1 - weights
    root = np.sqrt(gap**2 + 4 * weights * q)
    # Two forms of one root, so that nothing cancels.
    r = np.where(gap > 0, (gap + root) / 2, 2 * weights * q / np.maximum(root - gap, 1e-300))
    r = np.clip(r, q, 1)
    gains = r - weights * (special.rel_entr(q, r) + special.rel_entr(1 - q, 1 - r))
    bounds = gains.mean(axis=1) + prices[:, 0] * nats / len(q)
    return min(1.0, float(bounds.min(initial=1, where=np.isfinite(bounds))) + _ROUNDING)
