"""Does the default's whole arithmetic hold, where the true error is known?

The split, the census, the theorems and the shares are the pipeline's own. Only the learner is a
cheap one: the difference of the classes' means, which overfits in many dimensions.
"""

import dataclasses
import math

import numpy as np
import pytest
from scipy import stats

import tfpacbayes as pb
from tfpacbayes.bounds.certificate import Hashes
from tfpacbayes.bounds.theorems.binomial import Binomial
from tfpacbayes.bounds.theorems.maurer import Maurer
from tfpacbayes.certification.counted_examples import count_examples
from tfpacbayes.data.sample import Sample
from tfpacbayes.learners.learning_curve import grow_training_side
from tfpacbayes.learners.validation import Forecast
from tfpacbayes.pipeline.attempts import Attempt
from tfpacbayes.pipeline.methods.methods import SHARES
from tfpacbayes.training.priors.training_side import TrainingSide

DELTA, ROWS, FEATURES, SAMPLES = 0.3, 240, 40, 300
pytestmark = pytest.mark.slow


def draw_sample(rng):
    y = rng.integers(2, size=ROWS)
    x = rng.normal(size=(ROWS, FEATURES)).astype(np.float32)
    x[:, 0] += 2 * y - 1
    return Sample(x, y, input_shape=(FEATURES,), classes=2)


def mistakes(weights, x, y):
    return int(np.sum((x @ weights > 0) != y))


@dataclasses.dataclass
class Run:
    """One training on an adaptive split."""

    size: int
    counted: int
    wrong: int
    wrong_on_all: int
    truth: float

    @classmethod
    def on(cls, sample, seed):
        side = TrainingSide(sample, ROWS, seed)

        def validated(size):
            x, y, _ = side.take(size)
            wrong = mistakes((2 * y[::2] - 1) @ x[::2], x[1::2], y[1::2])
            return Forecast(wrong / len(y[1::2]))

        grow_training_side(side, validated, delta=DELTA)
        x, y, _ = side.take(side.size)
        weights = (2 * y - 1) @ x
        census = count_examples(sample, side.split(False), natural_duplicates=False)
        wrong = sum(mistakes(weights, *batch) for batch in census.batches())
        truth = stats.norm.cdf(-weights[0] / np.linalg.norm(weights))
        return cls(side.size, census.size, wrong, wrong + mistakes(weights, x, y), truth)

    def bound(self, method, share, attempt=1):
        shared = {
            "sample_size": self.counted,
            "selection_nats": 0.0,
            "empirical_error": self.wrong / self.counted,
        }
        evidence = Binomial(**shared, may_have_copies=True)
        if method == "learned":  # The posterior is its prior, with hardly any noise.
            evidence = Maurer(**shared, kl=0.0, kl_by_layer=(), draws=10**6)
        certificate = pb.Certificate(
            evidence=evidence, delta=DELTA, classes=2, assumptions=(), hashes=Hashes(*"abcd")
        )
        return dataclasses.replace(
            certificate, delta_share=Attempt(attempt).share_for(share)
        ).error_bound


@pytest.fixture(scope="module")
def runs():
    """For each sample, four runs with different seeds."""
    rng = np.random.default_rng(0)
    samples = (draw_sample(rng) for _ in range(SAMPLES))
    return [[Run.on(sample, int(rng.integers(2**31))) for _ in range(4)] for sample in samples]


def tightest(run, attempt=1):
    return min(run.bound(name, share, attempt) for name, share in SHARES["best"].items())


def test_the_shares_never_exceed_delta():
    assert all(math.fsum(shares.values()) <= 1 for shares in SHARES.values())


def test_the_default_holds_and_must_leave_out_the_training_side(runs):
    every = [run for seeds in runs for run in seeds]
    assert len({run.size for run in every}) > 10
    assert np.mean([tightest(run) < run.truth for run in every]) <= DELTA
    counting_all = [dataclasses.replace(run, counted=ROWS, wrong=run.wrong_on_all) for run in every]
    assert np.mean([tightest(run) < run.truth for run in counting_all]) > DELTA


def test_the_choice_between_methods_needs_the_shares(runs):
    """PAC-Bayes has slack that would hide the loss, so four tight methods stand in."""

    def failures(shares):
        chosen = (
            min(
                (run.bound("holdout", share), run.truth)
                for run, share in zip(seeds, shares, strict=True)
            )
            for seeds in runs
        )
        return np.mean([bound < truth for bound, truth in chosen])

    assert failures(SHARES["all"].values()) <= DELTA < failures([1.0] * 4)


def test_the_best_of_several_runs_needs_their_count(runs):
    def failures(attempts):
        chosen = (
            min((tightest(run, k), run.truth) for run, k in zip(seeds, attempts, strict=True))
            for seeds in runs
        )
        return np.mean([bound < truth for bound, truth in chosen])

    assert failures([1, 2, 3, 4]) <= DELTA < failures([1, 1, 1, 1])
