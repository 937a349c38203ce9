import keras
import numpy as np
import pytest
import tf_keras

import tfpacbayes as pb
from helpers import blobs, certify, main, mlp
from tfpacbayes import pipeline
from tfpacbayes.certification.audit import audit
from tfpacbayes.graph.tracing import trace
from tfpacbayes.pipeline.recipes.own_model import OwnModel
from tfpacbayes.training.priors.plain_training import _fresh_copy
from tfpacbayes.training.priors.scaling_split import convert_with_scaling
from tfpacbayes.training.public_weights import doubts

X, Y = blobs()


def on_a_backbone(k=tf_keras, **moved):
    """A network whose first layer is frozen, with some of its head's variables moved."""
    net = mlp(keras=k)
    backbone, head = net.get_layer("hidden"), net.get_layer("output")
    backbone.trainable = False
    backbone.set_weights([np.eye(4, 8), np.ones(8)])
    for role, step in moved.items():
        getattr(head, role).assign(getattr(head, role).numpy() + step)
    return net


@pytest.mark.parametrize("k", [keras, tf_keras])
def test_a_head_that_has_left_its_initialisation_is_noticed(k):
    for moved in ({"bias": 1e-3}, {"kernel": 1.0}):
        (text,) = doubts(trace(on_a_backbone(k, **moved)), was_fitted=False)
        assert "'output' has been fitted" in text
        assert 'public_weights="frozen"' in text
    assert not doubts(trace(on_a_backbone(k)), was_fitted=False)
    published = on_a_backbone(k, bias=1.0)
    published.get_layer("hidden").trainable = True
    assert not doubts(trace(published), was_fitted=False)


@pytest.mark.parametrize("name", ["glorot_uniform", "glorot_normal", "he_uniform", "lecun_normal"])
def test_a_new_head_on_a_partly_thawed_backbone_raises_no_doubt(name):
    head = tf_keras.layers.Dense(300, kernel_initializer=name)
    net = tf_keras.Sequential([tf_keras.Input((4,)), on_a_backbone(bias=1.0), head])
    assert not doubts(trace(net), was_fitted=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda net, **options: pb.convert(net, seed=0, **options),
        lambda net, **options: convert_with_scaling(net, X, Y, prior=pb.Gaussian(), **options),
    ],
)
def test_frozen_keeps_the_backbone_and_nothing_of_the_head(make, recwarn):
    fresh, fitted = (
        make(net, public_weights="frozen") for net in (on_a_backbone(), on_a_backbone(bias=1.0))
    )
    assert not [warning for warning in recwarn if "fitted" in str(warning.message)]
    np.testing.assert_array_equal(fitted.get_layer("hidden").kernel, np.eye(4, 8))
    for one, other in zip(audit(fresh).weights, audit(fitted).weights, strict=True):
        np.testing.assert_equal(one, other)


def test_a_learned_prior_starts_from_the_frozen_layers_alone():
    copy = _fresh_copy(trace(on_a_backbone(bias=1.0, kernel=5.0)), X, "frozen", seed=0)
    np.testing.assert_array_equal(copy.get_layer("hidden").kernel, np.eye(4, 8))
    kernel, bias = copy.get_layer("output").get_weights()
    assert abs(kernel.mean()) < 1
    assert not bias.any()


@pytest.mark.slow
def test_the_certificate_names_what_was_declared(tmp_path):
    with pytest.warns(UserWarning, match="fitted on top of frozen"):
        pb.convert(on_a_backbone(bias=1.0), public_weights=True)
    pb.convert(on_a_backbone(bias=1.0), public_weights="frozen").save(tmp_path / "model.keras")
    model = tf_keras.models.load_model(tmp_path / "model.keras")
    assumed = certify(model, X, Y).assumptions
    assert [text for text in assumed if text.startswith("As declared")] == [
        "As declared, the frozen layers' weights owe nothing to these examples."
    ]


def test_frozen_vouches_for_nothing_else():
    with pytest.raises(pb.CertificationError, match="none is frozen"):
        pb.convert(mlp(), public_weights="frozen")
    net = mlp(tf_keras.layers.BatchNormalization(name="thawed"))
    net.get_layer("hidden").trainable = False
    with pytest.raises(pb.CertificationError, match=r"'thawed'.*deterministic"):
        pb.convert(net, public_weights="frozen")
    with pytest.raises(ValueError, match='True, False or "frozen"'):
        pb.convert(net, public_weights="freeze")


@pytest.mark.slow
def test_the_signs_survive_in_a_file(tmp_path):
    path = tmp_path / "net.keras"
    on_a_backbone(keras, bias=1.0).save(path)
    assert "'output' has been fitted" in OwnModel.of(path, True).warnings()[0]
    assert not OwnModel.of(path, "frozen").warnings()

    net = mlp(keras=keras)
    net.compile("sgd", "mse")
    net.optimizer.build(net.trainable_variables)
    net.save(path)
    assert not OwnModel.of(path, True).warnings()
    net.optimizer.iterations.assign(5)
    net.save(path)
    assert "The network has been fitted" in OwnModel.of(path, True).warnings()[0]


@pytest.mark.parametrize(
    ("flag", "declared"),
    [
        ("--public_weights", True),
        ("--public_weights=frozen", "frozen"),
        ("--nopublic_weights", False),
    ],
)
def test_the_flag_has_three_values(flag, declared, monkeypatch):
    def run(data, *, public_weights, **options):
        raise ValueError(f"received {public_weights!r}")

    monkeypatch.setattr(pipeline, "run", run)
    assert f"received {declared!r}" in main("run", flag, "--model=net.keras")
