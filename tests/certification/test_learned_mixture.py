import math

import numpy as np
import pytest
import tf_keras

import tfpacbayes as pb
from helpers import blobs, certify, fit, mlp
from tfpacbayes.bounds import lattice

pytestmark = pytest.mark.slow

START = {"spike_weight": 0.9, "spike_stddev": 0.002, "slab_stddev": 0.1}
PRIOR = pb.SpikeAndSlab(**START, learn_scales=True)


@pytest.fixture(scope="module")
def model():
    tf_keras.utils.set_random_seed(0)
    model = pb.convert(mlp(), prior=PRIOR)
    fit(model, *blobs(1000), epochs=10)
    return model


def test_each_layer_learns_scales_that_are_snapped_and_paid_for(model, tmp_path):
    data = blobs(1000)
    certificate = certify(model, *data)
    priors = [model.get_layer(name).current_prior() for name in ("hidden", "output")]
    assert priors[0] != priors[1]
    assert all(prior.slab_stddev == lattice.snap(prior.slab_stddev) > 0.1 for prior in priors)
    assert certificate.selection_nats == pytest.approx(6 * math.log(8100) + math.log(2))
    assert certificate.kl == pytest.approx(float(model.kl()), rel=0.01)

    fixed = pb.convert(mlp(), prior=pb.SpikeAndSlab(**START))
    fit(fixed, *data, epochs=10)
    assert certificate.error_bound < certify(fixed, *data).error_bound - 0.1

    pb.export(model, certificate, tmp_path)
    loaded, stored = pb.load(tmp_path)
    assert (stored, loaded.get_layer("output").prior) == (certificate, priors[1])


def test_the_scales_go_on_learning_in_a_copy(model, tmp_path):
    model.save(tmp_path / "model.keras")
    reloaded = tf_keras.models.load_model(tmp_path / "model.keras").get_layer("output")
    by_hand = tf_keras.Sequential([tf_keras.Input((8,)), reloaded])
    for layer in (reloaded, pb.convert(by_hand).get_layer("output")):
        assert layer.current_prior() == model.get_layer("output").current_prior()
        assert any(weight is layer.mixture_logs for weight in layer.trainable_weights)


def test_an_export_remembers_that_its_scales_were_learned(model, tmp_path):
    pb.export(model, certify(model, *blobs()), tmp_path / "export")
    loaded, _ = pb.load(tmp_path / "export")
    loaded.save(tmp_path / "loaded.keras")
    for copy in (loaded, tf_keras.models.load_model(tmp_path / "loaded.keras")):
        with pytest.raises(pb.CertificationError, match="prior_fixed=True cannot hold"):
            certify(copy, *blobs(), prior_fixed=True)


def test_what_does_not_go_with_learned_scales(model):
    with pytest.raises(pb.CertificationError, match="learns its scales"):
        certify(model, *blobs(), prior_fixed=True)
    other = pb.convert(mlp(), prior=PRIOR)
    with pytest.raises(ValueError, match="overrule"):
        fit(other, *blobs(), callbacks=[pb.SlabSchedule()])
    other.get_layer("output").mixture_logs.assign([0, np.nan, 0])
    with pytest.raises(pb.CertificationError, match="NaN"):
        certify(other, *blobs())


def test_scales_beyond_the_lattice_come_back_to_its_edge():
    layer = pb.convert(mlp(), prior=PRIOR).get_layer("output")
    layer.mixture_logs.assign([np.inf, -80, 80])
    assert layer.current_prior() == pb.SpikeAndSlab(
        spike_weight=0.999999, spike_stddev=1e-6, slab_stddev=999
    )
