"""A model that was fitted on a DataFrame finds its columns by name."""

import pandas as pd
import pytest
import tf_keras

import tfpacbayes as pb
from helpers import blobs, certify, fit, learn_prior, mlp

pytestmark = pytest.mark.slow

X, Y = blobs()
FRAME = pd.DataFrame(X, columns=list("abcd"))
REORDERED = FRAME[list("cabd")]


def accuracy(model, x):
    return (model.predict(x, verbose=0).argmax(axis=1) == Y).mean()


@pytest.fixture(scope="module")
def model():
    model = pb.convert(mlp(), seed=0)
    fit(model, FRAME, Y)
    return model


def test_order_and_other_columns_do_not_matter(model):
    assert accuracy(model, REORDERED.to_numpy()) < 0.3
    assert accuracy(model, REORDERED) > 0.8
    assert accuracy(model, REORDERED.assign(note="text")) > 0.8
    assert certify(model, REORDERED, Y).hashes == certify(model, X, Y).hashes


def test_a_name_may_differ_in_case(model):
    assert accuracy(model, REORDERED.rename(columns={"a": "A "})) > 0.8


def test_renamed_columns_are_taken_in_order_with_a_warning(model):
    with pytest.warns(UserWarning, match="lacks the columns .a."):
        assert accuracy(model, FRAME.rename(columns={"a": "first"})) > 0.8


@pytest.mark.parametrize("frame", [REORDERED.rename(columns={"a": "first"}), FRAME[list("bcd")]])
def test_a_missing_name_is_refused_unless_the_others_are_in_place(model, frame):
    with pytest.raises(pb.CertificationError, match="lacks the columns 'a'"):
        accuracy(model, frame)


def test_a_learned_prior_knows_them_before_any_fit():
    assert accuracy(learn_prior(mlp(), FRAME, Y), REORDERED) > 0.8


def test_stored_models_remember_them(model, tmp_path):
    pb.export(model, certify(model, REORDERED, Y), tmp_path / "export")
    pb.verify(tmp_path / "export", REORDERED, Y)
    model.save(tmp_path / "model.keras")
    assert accuracy(pb.load(tmp_path / "export")[0], REORDERED) > 0.8
    assert accuracy(tf_keras.models.load_model(tmp_path / "model.keras"), REORDERED) > 0.8
