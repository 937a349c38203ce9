"""The claim about a linear model's negative log-likelihood."""

from __future__ import annotations

from typing import cast

from tfpacbayes.bounds.theorems.alquier import Alquier
from tfpacbayes.certification.certify_linear_nll import mean_nll_bound, terms_of
from tfpacbayes.certification.counted_examples import CountedExamples
from tfpacbayes.certification.predictors import Projected, Randomised
from tfpacbayes.errors import CertificationError
from tfpacbayes.serving.claims.bayesian import BayesianClaim
from tfpacbayes.serving.claims.claim import Served

_ROUNDING = 1e-6  # Of float32's exp on another processor.


class AlquierClaim(BayesianClaim):
    """Its observed loss has a closed form, so it is computed again and not sampled."""

    def predictor(self) -> Randomised:
        stated = cast(Alquier, self.certificate.evidence)
        if stated.projected:
            return Projected(self.network, stated.radius)
        return Randomised(self.network)

    def terms(self) -> dict[str, float]:
        return terms_of(self.network, self.certificate.candidates)

    def check_observation(
        self, counted: CountedExamples, served: Served, progress: bool | None
    ) -> None:
        stated = cast(Alquier, self.certificate.evidence)
        loss = mean_nll_bound(self.network, counted, stated.radius, projected=stated.projected)
        if loss > stated.empirical_loss * (1 + _ROUNDING):
            raise CertificationError(
                f"The stored model's loss on the certified data is up to {loss:.6g}, not "
                f"{stated.empirical_loss:.6g}. Do not rely on this certificate: certify it again."
            )
