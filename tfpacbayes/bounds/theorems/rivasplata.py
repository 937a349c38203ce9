"""Rivasplata et al.'s (2020) bound on one network, drawn once from the posterior."""

from __future__ import annotations

import dataclasses
import math

from tfpacbayes.bounds.binary_kl import kl_inverse
from tfpacbayes.bounds.theorems.evidence import ROUND_UP, ModelTerms, Setup, Terms
from tfpacbayes.bounds.theorems.maurer import check_arguments
from tfpacbayes.bounds.theorems.pac_bayes import PacBayesEvidence
from tfpacbayes.checks import check_count


def rivasplata(empirical_risk: float, log_ratio: float, n: int, delta: float) -> float:
    """Maurer's bound for one draw w, with log Q(w)/P(w), which may be negative, for the KL."""
    check_arguments(empirical_risk, abs(log_ratio), n, delta)
    confidence = (math.log(2 * math.sqrt(n)) - math.log(delta)) * ROUND_UP
    return kl_inverse(empirical_risk, max(0, float(log_ratio) + confidence) / int(n) * ROUND_UP)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rivasplata(PacBayesEvidence):
    """The evidence about one draw w. Its error is exact, and `kl` is log Q(w)/P(w).

    Attributes:
        draw_seed: The seed that gives the network from the posterior.
        tries: The number of draws that it is the best of.
    """

    theorem = "rivasplata"

    draw_seed: int
    tries: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("draw_seed", self.draw_seed, minimum=0)
        check_count("tries", self.tries, minimum=1)

    @classmethod
    def model_terms(cls, model: ModelTerms, setup: Setup) -> Terms:
        drawn = {"draw_seed": setup.draw_seed, "tries": setup.tries}
        return {**super().model_terms(model, setup), **drawn}

    @classmethod
    def divergence_by_layer(cls, model: ModelTerms) -> dict[str, float]:
        return model.log_ratio_by_layer()

    @property
    def predictor(self) -> str:
        return "deterministic"

    def bound_on_sample(self, delta: float) -> float:
        return self.empirical_error

    def bound(self, delta: float) -> float:
        nats = self.kl + self.selection_nats
        return rivasplata(self.empirical_error, nats, self.sample_size, math.nextafter(delta, 0))

    def scope(self) -> str:
        return "for this one deterministic network, and the probability covers its draw"

    def figures(self, delta: float) -> dict[str, str]:
        error, per_example = self.empirical_error, self.kl / self.sample_size
        return {
            "Observed error": f"{error:.2%} exactly, for the best of {self.tries:,} draw(s)",
            "log Q(w)/P(w)": f"{self.kl:,.1f} nats ({per_example:.4f} for each example)",
            "Selection cost": f"{self.selection_nats:,.1f} nats",
            "Theorem": "PAC-Bayes-kl for one draw (Rivasplata et al. 2020)",
        }
