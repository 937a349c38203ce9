"""What a researcher reads off an export, beside its certificate."""

import json

import keras
import numpy as np
import pytest
from scipy import stats

import tfpacbayes as pb
from helpers import blobs, certify, fit, mlp

pytestmark = pytest.mark.slow

X, Y = blobs()


@pytest.mark.parametrize("votes", [1, 3])
def test_entropy_and_information_are_those_of_literal_draws_of_the_weights(tmp_path, votes):
    model = pb.convert(mlp(), prior=pb.Gaussian(0.3), seed=0)
    fit(model, X, Y, epochs=2)
    pb.export(model, certify(model, X, Y, votes=votes), tmp_path)
    rows = X[:6]
    drawn = np.stack([keras.ops.softmax(model(rows).numpy()) for _ in range(300)])
    entropy = stats.entropy(drawn.mean(axis=0), axis=1)
    information = entropy - stats.entropy(drawn, axis=2).mean(axis=0)

    found = pb.predict(tmp_path, rows, draws=1000, details=True, seed=1)
    assert information.max() > 0.1
    np.testing.assert_allclose(found.entropy, entropy, atol=0.08)
    np.testing.assert_allclose(found.mutual_information, information, atol=0.06)
    np.testing.assert_allclose(found.entropy, stats.entropy(found.probabilities, axis=1), atol=1e-5)
    many = pb.predict(tmp_path, X, draws=2, details=True, seed=1)
    np.testing.assert_array_equal(many.labels, pb.predict(tmp_path, X, seed=1))


def test_a_deterministic_export_has_no_mutual_information_and_keeps_its_metadata(tmp_path):
    net = keras.Sequential([keras.Input(X.shape[1:]), keras.layers.Dense(3)])
    pb.export(net, pb.certify_holdout(net, X, Y), tmp_path, metadata={"run": 7})
    found = pb.predict(tmp_path, X[:5], draws=9, details=True)
    assert found.entropy.min() > 0
    assert found.mutual_information.tolist() == [0] * 5
    assert "not random" in str(found)
    with pytest.warns(UserWarning, match="details=True"):
        pb.predict(tmp_path, X[:5], draws=9)
    assert pb.load(tmp_path)[0].metadata == {"run": 7}


def test_metadata_comes_back_and_cannot_change_the_certificate(certified, exported, tmp_path):
    assert pb.load(exported)[0].metadata == {}
    given = {"error_bound": 0.0, "format_version": 99, "é": {"sizes": np.arange(2), "x": None}}
    pb.export(*certified, exported, metadata=given, overwrite=True)
    model, certificate = pb.load(exported)
    stored = json.loads((exported / "assets.extra/metadata.json").read_text())
    assert model.metadata == stored == {**given, "é": {"sizes": [0, 1], "x": None}}
    assert type(model.metadata) is dict
    assert certificate == certified[1]
    model.save(tmp_path / "model.keras")
    pb.export(model, certificate, exported, overwrite=True)
    assert pb.load(exported)[0].metadata == {}


@pytest.mark.parametrize("value", [float("nan"), {1: "a"}, {"a"}, print])
def test_metadata_that_is_not_json_is_refused_before_anything_is_lost(certified, exported, value):
    with pytest.raises(ValueError, match=r"not JSON.*string keys"):
        pb.export(*certified, exported, metadata={"value": value}, overwrite=True)
    assert pb.load(exported)[1] == certified[1]
