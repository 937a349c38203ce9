"""Computing the fixed first layers once must change nothing but the time."""

import numpy as np
import pytest
import tf_keras
from tf_keras import layers

import tfpacbayes as pb
from helpers import blobs, fit, learn_prior, mean_outputs
from tfpacbayes.graph.tracing import trace
from tfpacbayes.training.fit import fixed_layers

pytestmark = pytest.mark.slow


def frozen(units=5):
    return layers.Dense(units, "relu", trainable=False)


def network(body):
    x = tf_keras.Input((4,))
    return tf_keras.Model(x, layers.Dense(3, "softmax")(body(x)))


def skip_inside_the_fixed_layers(x):
    return layers.Concatenate()([x, frozen()(x)])


def skip_past_a_trained_layer(x):
    first = frozen(6)(x)
    return layers.Concatenate()([first, layers.Dense(2)(frozen()(first))])


@pytest.mark.parametrize(
    ("body", "width"),
    [
        (skip_inside_the_fixed_layers, 9),
        (skip_past_a_trained_layer, 6),
        (lambda x: frozen(7)(layers.Dropout(0.5)(frozen()(x))), 5),
        (lambda x: frozen()(layers.BatchNormalization(center=False, scale=False)(x)), None),
        (lambda x: layers.Rescaling(2.0)(x), None),
    ],
)
def test_where_the_fixed_layers_end(body, width):
    net, (x, _) = network(body), blobs()
    found = fixed_layers.FixedLayers(trace(net))
    features = found.features(x)
    if width is None:
        assert features is None
    else:
        assert features.shape == (len(x), width)
        np.testing.assert_allclose(found.finish(features, False), net(x), atol=1e-6)


def test_training_gives_the_same_model_without_it(monkeypatch):
    net, (x, y) = network(skip_past_a_trained_layer), blobs()

    def train():
        model = learn_prior(net, x, y, public_weights=True, epochs=2)
        history = fit(model, x, y, epochs=2, shuffle=False, validation_split=0.2)
        return mean_outputs(model, x), history["loss"], history["val_error"]

    cached = train()
    monkeypatch.setattr(fixed_layers, "_MAX_FLOATS", 0)
    for ours, plain in zip(cached, train(), strict=True):
        np.testing.assert_allclose(ours, plain, atol=1e-3)


def test_the_gradient_penalty_still_sees_the_inputs(monkeypatch):
    model = pb.convert(network(skip_inside_the_fixed_layers), public_weights=True)
    monkeypatch.setattr(fixed_layers.FixedLayers, "features", pytest.fail)
    history = fit(model, *blobs(), epochs=2, loss=pb.PacBayesLoss(gradient_penalty=0.1))
    assert history["error"][1] < history["error"][0]
