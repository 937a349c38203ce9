"""Tester: the error of the served graph on the test set. Nothing is decided by it."""

from __future__ import annotations

import dataclasses
import itertools
import math

from tfpacbayes.bounds.outcomes import mistakes
from tfpacbayes.pipeline import quiet
from tfpacbayes.pipeline.runner import Artifact, Runner
from tfpacbayes.pipeline.stages.certifier import CertifiedExport
from tfpacbayes.pipeline.stages.example_gen import StoredSplit

_DRAWS = 30_000
_MOST_PASSES = 30


@dataclasses.dataclass(frozen=True, kw_only=True)
class MeasuredError(Artifact):
    """The `error` on `count` test examples."""

    error: float
    count: int


def measure_test_error(
    runner: Runner, exported: CertifiedExport, test: StoredSplit | None
) -> MeasuredError | None:
    """None without a test set."""
    if test is None:
        return None
    return runner.stage(
        "Tester", MeasuredError, lambda _: _measure(exported, test), [exported, test]
    )


def _measure(exported: CertifiedExport, test: StoredSplit) -> MeasuredError:
    quiet.import_tensorflow()
    import tensorflow as tf

    from tfpacbayes.certification.counted_examples import predict_all
    from tfpacbayes.serving.interface import served_predictor
    from tfpacbayes.serving.load import read_export

    saved_model, examples = tf.saved_model.load(str(exported.path)), test.arrays()
    claim, calls = read_export(exported.path), itertools.count()

    def serve(**inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        return dict(saved_model.signatures["seeded"](**inputs, seed=tf.constant([0, next(calls)])))

    passes = min(_MOST_PASSES, math.ceil(_DRAWS / test.count))
    predict_batch = served_predictor(
        serve, claim.network.schema, 1 if claim.certificate.deterministic else passes
    )
    batches = claim.network.sample(examples.x, examples.y).batches()
    wrong = mistakes(*predict_all(predict_batch, batches), claim.certificate.decision)
    return MeasuredError(error=float(wrong.mean()), count=test.count)
