"""Whole searches on labels that are coin flips, where every classifier errs on exactly half.

The prior gives each of 128 cells a label, so a search can memorise the sample at no KL. The space
and its defaults owe nothing to the sample. The search adapts: it repairs the last trial's mistakes.
"""

import math

import numpy as np
import pytest
import tf_keras

import tfpacbayes as pb
from helpers import with_evidence

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*guess")]

CELLS, SIZE = 128, 256
DECLARED = {"natural_duplicates": True, "independent": True}


def sample(seed):
    rng = np.random.default_rng(seed)
    return rng.integers(CELLS, size=SIZE), rng.integers(2, size=SIZE)


def least_error(cells, y):
    """That of the best prior in the space, which no search can beat."""
    return np.mean((np.bincount(cells, y - 0.5, CELLS) > 0)[cells] != y)


class Labelling(pb.tuning.HyperModel):
    def __init__(self):
        super().__init__()
        self.next_values = {}

    def build(self, hp):
        labels = [hp.Boolean(f"cell_{i}") for i in range(CELLS)]
        net = tf_keras.Sequential([tf_keras.Input((CELLS,)), tf_keras.layers.Dense(1)])
        net.set_weights([np.where(labels, 5.0, -5.0)[:, None], np.zeros(1)])
        return pb.convert(net, prior=pb.Gaussian(0.1), public_weights=True, fitted_elsewhere=True)

    def fit(self, hp, model, x, y, **options):
        wrong = (model(x)[:, 0].numpy() > 0) != y
        for cell, balance in enumerate((wrong - 0.5) @ x):
            self.next_values[f"cell_{cell}"] = hp[f"cell_{cell}"] != bool(balance > 0)


def search(kind, seed, folder, **options):
    labelling = Labelling()

    class Adaptive(kind):
        def run_trial(self, trial, *args, **kwargs):
            if "tuner/trial_id" not in trial.hyperparameters.values:
                trial.hyperparameters.values.update(labelling.next_values)
            return super().run_trial(trial, *args, **kwargs)

    cells, y = sample(seed)
    x = np.eye(CELLS, dtype=np.float32)[cells]
    tuner = Adaptive(labelling, seed=seed, directory=folder, **DECLARED, **options)
    return tuner, x, y, tuner.search(x, y, verbose=0)


def with_price(certificate, candidates, **evidence):
    nats = certificate.selection_nats - math.log(certificate.candidates) + math.log(candidates)
    return with_evidence(certificate, selection_nats=nats, **evidence).error_bound


@pytest.mark.parametrize(
    ("seed", "kind", "options"),
    [
        (0, "RandomSearch", {"max_trials": 2, "executions_per_trial": 2}),
        (1, "GridSearch", {"max_trials": 2}),
        (2, "BayesianOptimization", {"max_trials": 2}),
        (3, "Hyperband", {"max_epochs": 2, "factor": 2}),
    ],
)
def test_every_way_out_of_a_search_covers_the_true_error(seed, kind, options, tmp_path):
    tuner, x, y, certificate = search(getattr(pb.tuning, kind), seed, tmp_path, **options)
    assert certificate.empirical_error == pytest.approx(least_error(*sample(seed)))
    assert 0.5 <= certificate.error_bound < 0.85
    assert with_price(certificate, len(tuner.results())) < 0.5  # The trials that ran are too few.

    (winner,) = tuner.oracle.get_best_trials()
    stored = tmp_path / "untitled_project" / f"trial_{winner.trial_id}" / "model.keras"
    for model in (
        *tuner.get_best_models(2),
        tuner.hypermodel.build(winner.hyperparameters),
        tf_keras.models.load_model(stored),
    ):
        assert pb.certify(model, x, y, draws=30_000, **DECLARED).error_bound >= 0.5


def test_the_price_of_a_search_covers_the_best_prior_of_nearly_every_sample(tmp_path):
    """A search ends at that prior and at a KL of 0, so its other samples need no search."""
    tuner, _, _, certificate = search(pb.tuning.GridSearch, 4, tmp_path, max_trials=2)
    assert certificate.kl < 1e-3
    errors = [float(least_error(*sample(seed))) for seed in range(500)]

    def failures(candidates):
        return np.mean(
            [with_price(certificate, candidates, empirical_error=e) < 0.5 for e in errors]
        )

    assert failures(certificate.candidates) <= certificate.delta
    assert failures(len(tuner.results())) > 0.9
