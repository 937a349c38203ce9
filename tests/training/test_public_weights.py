import functools

import keras
import numpy as np
import pytest
import tf_keras

import tfpacbayes as pb
from helpers import blobs, certify, main, mlp
from tfpacbayes import pipeline
from tfpacbayes.certification.audit import audit
from tfpacbayes.graph.tracing import trace
from tfpacbayes.pipeline.methods.own_model import OwnModel
from tfpacbayes.training.priors.data_free_prior import convert_with_scaling
from tfpacbayes.training.priors.preprocessing import fresh_copy
from tfpacbayes.training.public_weights import refuse_fitted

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


def refusal(net, declared=True):
    try:
        refuse_fitted(net, trace(net), declared)
    except pb.CertificationError as error:
        return str(error)
    return ""


@pytest.mark.slow
@pytest.mark.parametrize("k", [keras, tf_keras])
def test_a_fit_shows_after_a_new_compile_and_after_freezing(k):
    net = mlp(keras=k, activation="softmax")
    net.compile("sgd", "sparse_categorical_crossentropy")
    assert not refusal(net)
    net.fit(X, Y, batch_size=300, verbose=0)
    net.get_layer("hidden").trainable = False
    assert "'hidden' may have been fitted" in refusal(net, "frozen")
    net.trainable = False
    on_top = k.Sequential([k.Input((4,)), net, k.layers.Dense(3)])
    assert f"{net.name!r} may have been fitted" in refusal(on_top, "frozen")
    assert "has been fitted" in refusal(on_top)
    net.trainable, net.get_layer("hidden").trainable = True, False
    net.compile("sgd", "sparse_categorical_crossentropy")
    assert "'hidden' may have been fitted" in refusal(net, "frozen")
    net.get_layer("hidden").trainable = True
    assert "The network has been fitted" in refusal(net)
    assert not refusal(net, False)

    frozen_first = on_a_backbone(k)
    frozen_first.compile("sgd", "sparse_categorical_crossentropy")
    frozen_first.fit(X, Y, batch_size=300, verbose=0)
    assert not refusal(frozen_first, "frozen")


@pytest.mark.parametrize("k", [keras, tf_keras])
def test_a_head_that_has_left_its_initialisation_is_noticed(k):
    for moved in ({"bias": 1e-3}, {"kernel": 1.0}):
        text = refusal(on_a_backbone(k, **moved))
        assert "'output' has been fitted" in text
        assert 'public_weights="frozen"' in text
    assert not refusal(on_a_backbone(k))
    published = on_a_backbone(k, bias=1.0)
    published.get_layer("hidden").trainable = True
    assert not refusal(published)


@pytest.mark.parametrize("name", ["glorot_uniform", "glorot_normal", "he_uniform", "lecun_normal"])
def test_a_new_head_on_a_partly_thawed_backbone_raises_no_doubt(name):
    head = tf_keras.layers.Dense(300, kernel_initializer=name)
    net = tf_keras.Sequential([tf_keras.Input((4,)), on_a_backbone(bias=1.0), head])
    assert not refusal(net)


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda net, **options: pb.convert(net, seed=0, **options),
        lambda net, **options: convert_with_scaling(net, X, Y, prior=pb.Gaussian(), **options),
    ],
)
def test_frozen_keeps_the_backbone_and_nothing_of_the_head(make):
    fresh, fitted = (
        make(net, public_weights="frozen") for net in (on_a_backbone(), on_a_backbone(bias=1.0))
    )
    np.testing.assert_array_equal(fitted.get_layer("hidden").kernel, np.eye(4, 8))
    for one, other in zip(audit(fresh).weights, audit(fitted).weights, strict=True):
        np.testing.assert_equal(one, other)


def test_a_learned_prior_starts_from_the_frozen_layers_alone():
    copy = fresh_copy(trace(on_a_backbone(bias=1.0, kernel=5.0)), "frozen", seed=0)
    np.testing.assert_array_equal(copy.get_layer("hidden").kernel, np.eye(4, 8))
    kernel, bias = copy.get_layer("output").get_weights()
    assert abs(kernel.mean()) < 1
    assert not bias.any()


@pytest.mark.slow
def test_the_certificate_names_what_was_declared(tmp_path):
    for make in (pb.convert, functools.partial(pb.learn_prior, x=X, y=Y, epochs=1, verbose=0)):
        with pytest.raises(pb.CertificationError, match="fitted on top of frozen"):
            make(on_a_backbone(bias=1.0), public_weights=True)
        model = make(on_a_backbone(bias=1.0), public_weights=True, fitted_elsewhere=True)
        model.save(tmp_path / "model.keras")
        loaded = tf_keras.models.load_model(tmp_path / "model.keras")
        assert "all fitting of those weights" in certify(loaded, X, Y).declarations[-1]
    with pytest.raises(ValueError, match="Pass public_weights too"):
        pb.convert(mlp(), fitted_elsewhere=True)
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
    assert pb.convert(net, public_weights="frozen").get_layer("thawed.gamma").trainable
    with pytest.raises(pb.CertificationError, match=r"'thawed'.*deterministic"):
        pb.convert(net, public_weights="frozen", random_layers=["output"])
    with pytest.raises(ValueError, match='True, False or "frozen"'):
        pb.convert(net, public_weights="freeze")


@pytest.mark.slow
def test_the_signs_survive_in_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr("tfpacbayes.learners.own_network._MAX_EPOCHS", 1)
    path = tmp_path / "net.keras"
    on_a_backbone(keras, bias=1.0).save(path)
    with pytest.raises(pb.CertificationError, match="'output' has been fitted"):
        OwnModel.of(path, True).refuse_fitted()
    OwnModel.of(path, "frozen").refuse_fitted()

    net = mlp(keras=keras)
    net.compile("sgd", "mse")
    net.optimizer.build(net.trainable_variables)
    net.save(path)
    OwnModel.of(path, True).refuse_fitted()
    net.optimizer.iterations.assign(5)
    net.trainable = False
    keras.Sequential([keras.Input((4,)), net, keras.layers.Dense(3)]).save(path)
    with pytest.raises(pb.CertificationError, match="before it was frozen"):
        OwnModel.of(path, "frozen").refuse_fitted()
    net.trainable = True
    net.save(path)
    np.savez(tmp_path / "data.npz", x=X, y=Y)
    run = ["run", f"--data={tmp_path / 'data.npz'}", f"--model={path}", f"--out={tmp_path / 'out'}"]
    run += ["--public_weights", "--method=holdout"]
    assert "The network has been fitted" in main(*run)
    assert not (tmp_path / "out" / "model").exists()
    main(*run, "--fitted_elsewhere")
    assert "all fitting of those weights" in pb.verify(tmp_path / "out" / "model").declarations[-1]


@pytest.mark.parametrize(
    ("flag", "declared"),
    [
        ("--public_weights", True),
        ("--public_weights=frozen", "frozen"),
        ("--nopublic_weights", False),
    ],
)
def test_the_flag_has_three_values(flag, declared, monkeypatch):
    def run(options):
        raise ValueError(f"received {options.public_weights!r}")

    monkeypatch.setattr(pipeline.driver, "run_with", run)
    assert f"received {declared!r}" in main("run", flag, "--model=net.keras")
