"""Whole searches on labels that are coin flips, where every classifier errs on exactly half."""

import math

import numpy as np
import pytest
import tf_keras

import tfpacbayes as pb
from helpers import with_evidence

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*guess")]

CELLS, SIZE, SEARCHES = 128, 256, 5


def search(seed, folder):
    """The prior gives each cell a label, so a search can memorise the sample at no KL.

    An adaptive oracle needs a trial for each cell to find the best prior. To save those, the
    search starts there. The space itself owes nothing to the sample.
    """
    rng = np.random.default_rng(seed)
    cells, y = rng.integers(CELLS, size=SIZE), rng.integers(2, size=SIZE)
    commonest = np.bincount(cells, y - 0.5, CELLS) > 0

    def build(hp):
        labels = [hp.Boolean(f"cell_{i}", default=bool(commonest[i])) for i in range(CELLS)]
        net = tf_keras.Sequential([tf_keras.Input((CELLS,)), tf_keras.layers.Dense(1)])
        net.set_weights([np.where(labels, 5.0, -5.0)[:, None], np.zeros(1)])
        return pb.convert(net, prior=pb.Gaussian(0.1), public_weights=True, fitted_elsewhere=True)

    declared = {"natural_duplicates": True, "independent": True}
    tuner = pb.tuning.GridSearch(build, max_trials=2, seed=seed, directory=folder, **declared)
    return tuner.search(np.eye(CELLS, dtype=np.float32)[cells], y, batch_size=SIZE, verbose=0)


def test_every_search_covers_the_true_error_and_none_would_without_its_price(tmp_path):
    for seed in range(SEARCHES):
        certificate = search(seed, tmp_path / str(seed))
        assert 0.5 <= certificate.error_bound < 0.85
        # Paying for the two trials that ran is not enough, either.
        nats = certificate.selection_nats - math.log(certificate.candidates) + math.log(2)
        assert with_evidence(certificate, selection_nats=nats).error_bound < 0.5
