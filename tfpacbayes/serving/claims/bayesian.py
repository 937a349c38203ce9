"""What the claims about a network with a posterior have in common."""

from __future__ import annotations

import math

import numpy as np
import tensorflow as tf

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.certification.audit import audit
from tfpacbayes.certification.network import Network
from tfpacbayes.certification.sampler import Sampler
from tfpacbayes.data import text_rows
from tfpacbayes.data.sample import Inputs
from tfpacbayes.data.schema import MISSING, slices, without_text
from tfpacbayes.graph.keras_types import KerasModel
from tfpacbayes.layers.column_features import NO_CATEGORY
from tfpacbayes.serving.claims.claim import Claim
from tfpacbayes.serving.input_record import fitted_columns
from tfpacbayes.training.fit.data_summary import FittedOn, Sketch
from tfpacbayes.training.loss import PacBayesLoss
from tfpacbayes.training.model import build_model

_PROBES_PER_SCALE = 8
_PROBE_SCALES = (0.1, 1.0, 16.0, 255.0)
_PROBE_WORDS = (
    "The", "is", "not", "and", "my", "good", "BAD", "can't", "what?", "10%", "2024", "£5!", "für",
    "déjà", "que", "это", "και", "في", "है", "我们的", "です", "🙂",
)  # fmt: skip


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
        if not self.network.split:  # With one, only the same examples can be counted.
            size = self.certificate.sample_size
            model.fitted_on = FittedOn((Sketch(size, size, b""),))
        model.compile(optimizer="adam", loss=PacBayesLoss(delta=self.certificate.delta))
        return model

    def probes(self, rng: np.random.Generator) -> Inputs:
        """Noise at several scales, that every Embedding can look up and that suits a table."""
        network, blueprint = self.network, self.network.blueprint
        tokens = min(spec.settings.get("input_dim", math.inf) for spec in blueprint.layers)
        shape = (2 if blueprint.encoders else _PROBES_PER_SCALE, *blueprint.input_shape)
        scales = (min(scale, tokens - 0.5) for scale in _PROBE_SCALES)
        probes = np.concatenate([scale * rng.random(shape, np.float32) for scale in scales])
        columns = network.schema.columns or ()
        for column, place in zip(columns, slices(columns), strict=True):
            if column.is_text:
                probes[:, place] = text_rows.encode(_sentences(len(probes), rng))
        if without_text(columns):
            _fill_cells(probes[:, : len(without_text(columns))], network, rng)
        return self._accepted(probes) if blueprint.encoders else probes

    def _accepted(self, probes: Inputs) -> Inputs:
        """Nothing says which inputs a front end takes: a token may be out of range, say."""
        sampler, accepted = Sampler(self.network), []
        for probe in probes:
            try:
                accepted.append(np.isfinite(sampler.mean(tf.constant(probe[None]))).all())
            except tf.errors.InvalidArgumentError:
                accepted.append(np.False_)
        return probes[accepted]


def _fill_cells(cells: Inputs, network: Network, rng: np.random.Generator) -> None:
    fitted = fitted_columns(network)
    categorical = np.array([column.categorical for column in without_text(network.schema.columns)])
    if not fitted:  # No layer reads them.
        cells[:] = 0
        return
    if not categorical.all():
        cells[:, ~categorical] = fitted["centre"] + fitted["spread"] * rng.normal(
            size=(len(cells), len(fitted["centre"]))
        )
    for position, codes in zip(
        np.flatnonzero(categorical), fitted.get("vocabulary", ()), strict=True
    ):
        cells[:, position] = rng.choice([*codes[codes != NO_CATEGORY], 0], len(cells))
    cells[-1] = MISSING


def _sentences(count: int, rng: np.random.Generator) -> list[str]:
    return [" ".join(rng.choice(_PROBE_WORDS, 1 + rng.integers(12))) for _ in range(count)]
