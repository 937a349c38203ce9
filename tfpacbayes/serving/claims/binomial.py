"""The hold-out claim about the network that a learned prior is centred on."""

from __future__ import annotations

import math

from tfpacbayes.certification.predictors import Fixed
from tfpacbayes.graph.keras_types import KerasModel
from tfpacbayes.serving.claims.bayesian import BayesianClaim


class BinomialClaim(BayesianClaim):
    """The export keeps the prior and its split, so the loaded model can go on training."""

    def predictor(self) -> Fixed:
        return Fixed.at_centre(self.network)

    def terms(self) -> dict[str, float]:
        stated = self.certificate
        return {
            "selection_nats": math.log(stated.candidates),
            "may_forfeit": not (stated.natural_duplicates or stated.grouped),
        }

    def mismatches(self) -> list[str]:
        if self.network.split is None:
            return ["nothing records which examples it has seen"]
        return super().mismatches()

    def as_model(self) -> KerasModel:
        model = super().as_model()
        model.predicts_at_centre, model.exported_with = True, self.certificate
        return model
