"""The claim about one network, drawn from the posterior."""

from __future__ import annotations

import math
from typing import cast

import keras

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.theorems.rivasplata import Rivasplata
from tfpacbayes.certification.certify_draw import drawn_model, posterior_of
from tfpacbayes.certification.network import Network
from tfpacbayes.certification.predictors import Fixed
from tfpacbayes.certification.selection import selection_nats
from tfpacbayes.graph.keras_types import KerasModel
from tfpacbayes.serving.claims.bayesian import BayesianClaim
from tfpacbayes.serving.claims.claim import Claim


class RivasplataClaim(BayesianClaim):
    """The export stores the posterior, so that anyone can repeat the draw."""

    @classmethod
    def about(cls, model: KerasModel, certificate: Certificate) -> Claim[Network]:
        return cls(posterior_of(model, _seed_of(certificate)), certificate)

    def predictor(self) -> Fixed:
        return Fixed.drawn(self.network, _seed_of(self.certificate))

    def terms(self) -> dict[str, float]:
        stated = self.certificate
        return {
            "kl": math.fsum(self.predictor().log_ratios.values()),
            "selection_nats": selection_nats(
                self.network,
                candidates=stated.candidates,
                prior_fixed=stated.prior_fixed,
                tries=stated.tries,
                forfeits=stated.forfeits,
            ),
        }

    def as_model(self) -> keras.Model:
        return drawn_model(self.network, _seed_of(self.certificate))


def _seed_of(certificate: Certificate) -> int:
    return cast(Rivasplata, certificate.evidence).draw_seed
