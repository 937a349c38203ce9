"""What the PAC-Bayes theorems on the error have in common."""

from __future__ import annotations

import dataclasses
import math

from tfpacbayes.bounds.theorems.evidence import Evidence
from tfpacbayes.checks import check_count, check_rate


@dataclasses.dataclass(frozen=True, kw_only=True)
class PacBayesEvidence(Evidence):
    """An error on the sample, and a distance from the prior.

    Attributes:
        empirical_error: The share of predictions on the sample that were wrong.
        kl: KL(posterior || prior) in nats, or an upper bound on it.
        kl_by_layer: Each Bayesian layer's name and its part of `kl`.
        forfeits: How many examples equal one that the prior has seen. `empirical_error` counts
            them as mistakes, and `sample_size` leaves them out.
    """

    format_version = 1

    empirical_error: float
    kl: float
    kl_by_layer: tuple[tuple[str, float], ...]
    forfeits: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("forfeits", self.forfeits, minimum=0)
        check_rate("empirical_error", self.empirical_error)
        if not math.isfinite(self.kl):
            raise ValueError(f"Expected a finite kl, got {self.kl}.")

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

    def running_totals(self, delta: float) -> dict[str, float]:
        return {
            "Observed error": self.empirical_error,
            "Monte Carlo": self.bound_on_sample(delta),
            "Finite sample": dataclasses.replace(self, kl=0.0, selection_nats=0.0).bound(delta),
            "KL divergence": dataclasses.replace(self, selection_nats=0.0).bound(delta),
            "Selection": self.bound(delta),
        }
