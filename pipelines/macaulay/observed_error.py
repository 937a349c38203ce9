"""A Bayesian model's error on examples that certify nothing, such as a test set."""

from __future__ import annotations

import math

from tfpacbayes.bounds.outcomes import mistakes
from tfpacbayes.certification.audit import audit
from tfpacbayes.certification.counted_examples import predict_all
from tfpacbayes.certification.predictors import Randomised
from tfpacbayes.data.given import GivenInputs, GivenLabels
from tfpacbayes.graph.either_keras import KerasModel
from tfpacbayes.graph.provenance import Converted
from tfpacbayes.seeds import resolve_seed


def measure_error(
    model: KerasModel, x: GivenInputs, y: GivenLabels = None, *, draws: int = 30_000
) -> float:
    """The randomised classifier's error, from at least so many draws. It is no bound."""
    network = audit(model)
    sample = network.sample(model.encode(x) if isinstance(model, Converted) else x, y)
    passes = math.ceil(draws / sum(len(batch.y) for batch in sample.batches()))
    with Randomised(network).open(passes, resolve_seed(None)) as predict_batch:
        return float(
            mistakes(*predict_all(predict_batch, sample.batches()), network.decision).mean()
        )
