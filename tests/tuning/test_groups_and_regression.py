import types

import numpy as np
import pytest
import tf_keras

import tfpacbayes as pb
from tfpacbayes.bounds.measures.classes import PrecisionGuarantee, RecallGuarantee
from tfpacbayes.tuning.ranking import scores_of

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1200, 1)).astype(np.float32)
Y, GROUPS = X[:, 0] + 0.1 * RNG.normal(size=1200), np.arange(1200) // 3


def build(hp):
    net = tf_keras.Sequential([tf_keras.Input((1,)), tf_keras.layers.Dense(1)])
    return pb.convert(net, regression=True)


@pytest.mark.slow
def test_a_regression_on_groups_is_searched_and_its_folder_knows_both(tmp_path):
    def search(**changed):
        tuner = pb.Tuner(build, directory=tmp_path, max_trials=1)
        options = {"groups": GROUPS, "measures": [pb.Within(0.4)], "epochs": 3, **changed}
        return tuner, tuner.search(X, Y, optimizer=tf_keras.optimizers.Adam(0.1), **options)

    tuner, certificate = search()
    assert (certificate.sample_size, certificate.grouped, certificate.tolerance) == (400, True, 0.4)
    assert certificate.error_bound < 0.25
    (trial,) = tuner.results()
    assert (trial["bound"], trial["tolerance"]) == pytest.approx(
        (certificate.error_bound, 0.4), abs=0.03
    )
    with pytest.raises(pb.CertificationError, match="differs in its data"):
        search(groups=GROUPS // 2)
    with pytest.raises(pb.CertificationError, match="declarations"):
        search(measures=[pb.Within(0.5)])
    with pytest.raises(pb.CertificationError, match="are for a regression"):
        search(measures=[pb.WorstClass()])


def test_a_small_tolerance_wins_only_if_it_reaches_the_share():
    def rank(bound_and_tolerance):
        within = types.SimpleNamespace(is_the_error=True, target=0.9)
        bound, tolerance = bound_and_tolerance
        terms = {"empirical_error": 0, "kl": 1, "sample_size": 100, "guarantees": [within]}
        scored = types.SimpleNamespace(error_bound=bound, tolerance=tolerance, **terms)
        return scores_of(scored)["bound"]

    best_first = [(0.099, 1e-9), (0.09, 2), (0.095, 1e12), (0.11, 5), (1, 1e-12)]
    assert all(np.diff([rank(trial) for trial in best_first]) > 0)


def test_a_missed_target_comes_last_and_then_the_open_measure_decides():
    def rank(recall, *precisions):
        rates = (types.SimpleNamespace(count=9),)
        guarantees = [
            RecallGuarantee(bound=recall, target=0.8, rates=rates),
            *(PrecisionGuarantee(bound=bound, rates=rates) for bound in precisions),
        ]
        terms = {"empirical_error": 0, "kl": 1, "sample_size": 100, "tolerance": None}
        scored = types.SimpleNamespace(error_bound=0.1, guarantees=guarantees, **terms)
        return scores_of(scored, aimed_at=1)["bound"]

    best_first = [(0.8, 0.6, 0.6), (0.99, 0.9, 0.5), (0.79, 1, 1), (0.5, 1, 1)]
    assert all(np.diff([rank(*trial) for trial in best_first]) > 0)
