"""Every function that certifies runs the checks of the data, and stores what overrides them."""

import functools

import numpy as np
import pandas as pd
import pytest
import tf_keras

import tfpacbayes as pb
from helpers import certify, dataset

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
WHO = RNG.permutation(np.repeat(np.arange(60), 8))
X = (RNG.normal(size=(60, 10))[WHO] + 0.02 * RNG.normal(size=(480, 10))).astype(np.float32)
Y = RNG.integers(2, size=60)[WHO]


def linear():
    return tf_keras.Sequential([tf_keras.Input((10,)), tf_keras.layers.Dense(2)])


def bayesian():
    return pb.convert(linear(), prior=pb.Gaussian(1.0, zero_mean=True))


FUNCTIONS = {
    "certify": lambda *data, **options: certify(bayesian(), *data, **options),
    "certify_draw": lambda *data, **options: pb.certify_draw(bayesian(), *data, tries=1, **options)[
        1
    ],
    "certify_holdout": lambda *data, **options: pb.certify_holdout(linear(), *data, **options),
    "certify_linear_nll": lambda *data, **options: pb.certify_linear_nll(
        bayesian(), *data, radius=20, **options
    ),
}


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_near_copies_are_refused_unless_declared_independent(function):
    for data in ((X, Y), (dataset(X, Y).batch(100),)):
        with pytest.raises(pb.CertificationError, match=r"near-copies.*independent=True"):
            function(*data)
    with pytest.raises(pb.CertificationError, match="True or False"):
        function(X, Y, independent="false")
    stored = pb.Certificate.from_json(function(X, Y, independent=True).to_json())
    assert stored.independent
    assert any("independent, although" in text for text in stored.declarations)


def test_naming_the_groups_needs_no_declaration():
    certificate = FUNCTIONS["certify"](X, Y, groups=WHO)
    assert (certificate.sample_size, certificate.declarations) == (60, ())


def test_held_out_rows_are_checked_beside_the_training_data():
    people = RNG.normal(size=(600, 10))
    train, held_out = (people + 0.02 * RNG.normal(size=people.shape) for _ in range(2))
    y = (people[:, 0] + RNG.normal(size=600) > 0).astype(int)
    holdout = functools.partial(pb.certify_holdout, linear(), held_out[:200], y[:200])
    assert holdout(training_data=(train[200:], y[200:])).sample_size == 200
    with pytest.raises(pb.CertificationError, match="groups="):
        holdout(training_data=(train, y))


def test_a_column_that_gives_the_label_away_is_refused_unless_it_is_to_be_used():
    y = RNG.integers(2, size=300)
    frame = pd.DataFrame(RNG.normal(size=(300, 9))).add_prefix("c").assign(refunded=y)
    model = bayesian()
    model.frame_columns = list(frame)
    with pytest.raises(pb.CertificationError, match="'refunded' gives the label away"):
        certify(model, frame, y, independent=True)
    (declared,) = certify(model, frame, y, use=["refunded"]).declarations
    assert "'refunded' is known before the outcome" in declared
