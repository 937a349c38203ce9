"""Each share of delta and each payment, against its formula.

These bounds have so much slack that a simulation would not notice a missing factor.
"""

import math

import numpy as np
import pytest
from scipy import optimize, stats

import tfpacbayes as pb
from tfpacbayes.bounds.certificate import Hashes
from tfpacbayes.bounds.measures import guarantee_named, thresholds
from tfpacbayes.bounds.measures.assessment import Assessment
from tfpacbayes.bounds.outcomes import Decision, Outcomes, Rate, as_predictions
from tfpacbayes.bounds.theorems.binomial import Binomial
from tfpacbayes.bounds.theorems.maurer import Maurer
from tfpacbayes.certification.counted_examples import outline
from tfpacbayes.data.sample import Sample

DELTA, KL, PASSES = 0.05, 7.0, 5
FIXED = Binomial(sample_size=1000, selection_nats=0.0, empirical_error=0.1)
POSTERIOR = Maurer(
    sample_size=1000, selection_nats=0.0, empirical_error=0.1, kl=KL, kl_by_layer=(), draws=5000
)


def kl_inverse(q, nats):
    return optimize.brentq(lambda p: stats.entropy([q, 1 - q], [p, 1 - p]) - nats, q, 1 - 1e-12)


def binomial(mean, n, delta):
    return stats.beta.isf(delta, mean * n + 1, n - mean * n)


def on_sample(mean, n, delta, passes=PASSES):
    return kl_inverse(mean, -math.log(0.1 * delta) / (n * passes))


def maurer(mean, n, delta, passes=PASSES):
    nats = KL + math.log(2 * math.sqrt(n) / (0.9 * delta))
    return kl_inverse(on_sample(mean, n, delta, passes), nats / n)


def bound(measure, evidence, parts, *, grouped=False, **fields):
    rates = tuple(Rate(count=n, mean=mean, trials=n, draws=PASSES) for mean, n in parts)
    guarantee = guarantee_named(measure)(rates=rates, **fields)
    return guarantee.with_bound(evidence, DELTA, Decision(), grouped)


def test_the_worst_class_is_corrected_only_for_a_posterior():
    parts = [(0.1, 700), (0.2, 200), (0.05, 100)]
    assert bound("worst_class", FIXED, parts).bound == pytest.approx(binomial(0.2, 200, DELTA))
    expected = maurer(0.2, 200, DELTA / 3)
    assert bound("worst_class", POSTERIOR, parts).bound == pytest.approx(expected)


@pytest.mark.parametrize(("evidence", "each"), [(FIXED, binomial), (POSTERIOR, maurer)])
def test_balanced_error_over_groups_shares_half_among_the_classes(evidence, each):
    found = bound("balanced_error", evidence, [(0.1, 200)] * 5, grouped=True)
    assert found.bound == pytest.approx(each(0.1, 200, DELTA / 2 / 5))


def test_balanced_error_spends_the_other_half_on_all_classes_jointly():
    parts = [(0.1, 200)] * 5
    expected = kl_inverse(0.1, math.log(2 / DELTA) / 1000)
    assert bound("balanced_error", FIXED, parts).bound == pytest.approx(expected)
    nats = KL + 5 * math.log(2 * math.sqrt(200)) + math.log(2 / (0.9 * DELTA))
    expected = kl_inverse(on_sample(0.1, 200, DELTA / 2 / 5), nats / 1000)
    assert bound("balanced_error", POSTERIOR, parts).bound == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("margin", [-1e-6, 1e-6])
def test_a_sequence_has_only_the_share_that_reached_it(margin):
    target = 1 - binomial(0.1, 200, 0.95 * 0.5 * DELTA) + margin
    found = bound("recall", FIXED, [(0.1, 200)], target=target, sequence=0.5)
    expected = target if margin < 0 else 1 - binomial(0.1, 200, 0.05 * DELTA)
    assert found.bound == pytest.approx(expected)


def assessed(measures, y, labels, scores, evidence, classes=2):
    """The certificate, and for each set of predictions whether it only served to choose."""
    sample, calls = Sample(np.zeros((len(y), 1)), y, input_shape=(1,), classes=classes), []
    predictions = as_predictions(np.stack(np.broadcast_arrays(labels, scores), -1))[:, None]

    def predict(decision, only_to_choose):
        calls.append(only_to_choose)
        return Outcomes(predictions, y, decision, evidence.is_held_out)

    found = (
        Assessment(measures, outline(sample, None))
        .run(predict, lambda _: evidence, DELTA)
        ._asdict()
    )
    fields = {"delta": DELTA, "classes": classes, "assumptions": (), "hashes": Hashes(*"apqd")}
    return pb.Certificate(**found, **fields), calls


def test_a_posteriors_tolerance_pays_for_the_grid_and_is_measured_afresh():
    misses, y = np.linspace(0, 1, 1000), np.zeros(1000, "f")
    found, calls = assessed([pb.Within(max_error=0.3)], y, misses, 0, POSTERIOR, classes=0)
    expected = maurer((misses > found.tolerance).mean(), 1000, DELTA / 27_000, passes=1)
    assert found.error_bound == pytest.approx(expected)
    assert calls == [True, False]


def test_a_failure_ends_a_sequence_and_the_share_answered_pays(monkeypatch):
    monkeypatch.setattr(thresholds, "PROBABILITIES", np.array([0, 0.9, 0.95]))
    scores = np.repeat([0.5, 0.92, 0.99], [200, 795, 5])
    labels, y = np.arange(1000) < 200, np.zeros(1000, int)
    found, _ = assessed([pb.Abstain(max_error=0.1)], y, labels, scores, FIXED)
    error, answered = found.guarantees
    # Five answers are too few at 0.95, which loses the quarter that started there.
    assert (found.decision.threshold, error.sequence) == (0.9, 0.75)
    assert answered.bound == pytest.approx(1 - binomial(0.2, 1000, DELTA / 3 / 3))
    assert found.error_bound == pytest.approx(binomial(0.1, 1000, DELTA / 3))
