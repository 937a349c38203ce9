"""The claim about a randomised classifier, or a vote."""

from __future__ import annotations

import math
import secrets

from tfpacbayes.certification.counted_examples import CountedExamples
from tfpacbayes.certification.predictors import Randomised, Vote
from tfpacbayes.certification.selection import selection_nats
from tfpacbayes.serving.claims.bayesian import BayesianClaim
from tfpacbayes.serving.claims.claim import Served


class MaurerClaim(BayesianClaim):
    """Its KL and its selection cost follow from the stored variables."""

    def predictor(self) -> Randomised:
        votes = self.certificate.votes
        return Randomised(self.network) if votes == 1 else Vote(self.network, votes)

    def terms(self) -> dict[str, float]:
        stated = self.certificate
        return {
            "kl": math.fsum(self.network.kl_by_layer().values()),
            "selection_nats": selection_nats(
                self.network,
                candidates=stated.candidates,
                prior_fixed=stated.prior_fixed,
                forfeits=stated.forfeits,
            ),
        }

    def check_observation(
        self, counted: CountedExamples, served: Served, progress: bool | None
    ) -> None:
        if self.certificate.votes == 1:
            super().check_observation(counted, served, progress)
            return
        # The evidence is about single draws, which the served vote hides.
        passes = self._passes(counted)
        with self.predictor().open(passes, secrets.randbits(64)) as single_draws:
            super().check_observation(counted, lambda _: single_draws, progress)
