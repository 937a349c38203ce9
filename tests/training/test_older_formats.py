"""A converted model comes back from Keras's older formats, with what its certificate needs."""

import pytest
import tf_keras

import tfpacbayes as pb
from helpers import blobs, learn_prior, mlp
from tfpacbayes.certification.audit import audit

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:You are saving your model")]
X, Y = blobs()


@pytest.fixture(scope="module")
def model():
    net = mlp(tf_keras.layers.BatchNormalization())
    model = learn_prior(net, X, Y, prior=pb.SpikeAndSlab(), epochs=1)
    model.candidates, model.class_names = 7, ["a", "b", "c"]
    model.compile("adam", pb.PacBayesLoss(delta=0.01), metrics=["accuracy"])
    model.fit(X, Y, verbose=0)
    return model


@pytest.mark.parametrize("name", ["model.h5", "folder"])
def test_it_reloads_and_trains_on(model, name, tmp_path):
    model.save(str(tmp_path / name))
    again = tf_keras.models.load_model(str(tmp_path / name))
    assert (again.candidates, again.class_names) == (7, ("a", "b", "c"))
    assert again.provenance == model.provenance
    assert audit(again).kl_by_layer() == audit(model).kl_by_layer()
    assert again.loss.delta == 0.01
    logs = again.fit(X, Y, verbose=0).history
    assert logs["accuracy"][0] == pytest.approx(1 - logs["error"][0])
    assert again.kl() != model.kl()


def test_it_is_rebuilt_from_json(model):
    again = tf_keras.models.model_from_json(model.to_json())
    again.set_weights(model.get_weights())
    assert (again.kl(), again.candidates) == (model.kl(), 7)
