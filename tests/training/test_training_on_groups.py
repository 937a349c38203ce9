import numpy as np
import pandas as pd
import pytest
import tf_keras

import tfpacbayes as pb
from helpers import fit, learn_prior
from tfpacbayes.training.fit.weighting import one_epoch, row_weights

# One person has most of the rows, and is the only one with the label 1.
PERSON = np.r_[np.zeros(200, int), np.arange(1, 40).repeat(2)]
FRAME = pd.DataFrame({"size": np.linspace(0, 0.01, len(PERSON)), "person": PERSON})


def linear(*front, width=1):
    return tf_keras.Sequential([tf_keras.Input((width,)), *front, tf_keras.layers.Dense(1)])


def test_an_epoch_takes_equally_many_rows_of_each_group_and_in_time_every_row():
    rng, weights = np.random.default_rng(0), row_weights(PERSON)
    rows = np.concatenate([one_epoch(weights, rng) for _ in range(400)])
    assert np.bincount(PERSON[rows]) / 400 == pytest.approx(len(PERSON) / 40, rel=0.08)
    assert len(np.unique(rows)) == len(PERSON)


@pytest.mark.slow
def test_fit_counts_groups_and_weighs_them_alike():
    model = pb.convert(linear(), seed=0)
    logs = fit(model, FRAME, PERSON == 0, groups="person", rate=0.3)
    assert model.frame_columns == ("size",)
    assert logs["kl_over_n"][-1] == pytest.approx(float(model.kl()) / 40, rel=0.3)
    assert logs["error"][-1] < 0.2
    assert np.mean(model.predict(FRAME, batch_size=1, steps=20, verbose=0)) < 0


@pytest.mark.slow
def test_a_prior_takes_whole_groups():
    split = learn_prior(linear(), FRAME, PERSON % 2, groups="person", epochs=1).provenance.split
    assert (len(split.groups), split.rest_groups) == (20, 20)


@pytest.mark.parametrize("front", [lambda: (), lambda: [pb.layers.Columns(FRAME)]])
def test_a_network_that_takes_the_group_is_refused(front):
    with pytest.raises(pb.CertificationError, match=r"never a feature.*drop\(columns='person'\)"):
        learn_prior(linear(*front(), width=2), FRAME, PERSON % 2, groups="person")
