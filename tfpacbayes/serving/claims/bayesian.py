"""What the claims about a network with a posterior have in common."""

from __future__ import annotations

import math

import numpy as np

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.certification.audit import audit
from tfpacbayes.certification.network import Network
from tfpacbayes.data.columns import MISSING
from tfpacbayes.data.sample import Inputs
from tfpacbayes.graph.keras_types import KerasModel
from tfpacbayes.layers.column_features import NO_CATEGORY
from tfpacbayes.serving.claims.claim import Claim
from tfpacbayes.training.loss import PacBayesLoss
from tfpacbayes.training.model import build_model

_PROBES_PER_SCALE = 8
_PROBE_SCALES = (0.1, 1.0, 16.0, 255.0)


class BayesianClaim(Claim[Network]):
    """A subclass needs only `predictor` and `terms`."""

    @classmethod
    def about(cls, model: KerasModel, certificate: Certificate) -> Claim[Network]:
        return cls(audit(model), certificate)

    def as_model(self) -> KerasModel:
        model = build_model(self.network.blueprint, self.network.weights)
        model.class_names, model.provenance = self.network.class_names, self.network.provenance
        model.frame_columns = self.network.frame_columns
        model.scales_moved = self.network.scales_moved
        model.candidates = self.certificate.candidates
        model.compile(optimizer="adam", loss=PacBayesLoss(delta=self.certificate.delta))
        return model

    def probes(self, rng: np.random.Generator) -> Inputs:
        """Noise at several scales, that every Embedding can look up and that suits a table."""
        network, blueprint = self.network, self.network.blueprint
        tokens = min(spec.settings.get("input_dim", math.inf) for spec in blueprint.layers)
        shape = (_PROBES_PER_SCALE, *blueprint.input_shape)
        scales = (min(scale, tokens - 0.5) for scale in _PROBE_SCALES)
        probes = np.concatenate([scale * rng.random(shape, np.float32) for scale in scales])
        columns = network.schema.columns
        if columns:
            fitted = network.weights[blueprint.nodes[0].layer]
            categorical = np.array([column.categorical for column in columns])
            if not categorical.all():
                probes[:, ~categorical] = fitted["centre"] + fitted["spread"] * rng.normal(
                    size=(len(probes), len(fitted["centre"]))
                )
            for position, codes in zip(
                np.flatnonzero(categorical), fitted.get("vocabulary", ()), strict=True
            ):
                probes[:, position] = rng.choice([*codes[codes != NO_CATEGORY], 0], len(probes))
            probes[-1] = MISSING
        return probes
