import keras
import numpy as np
import pytest

from tfpacbayes.complexity import architectures


def count(net, kind):
    return sum(isinstance(layer, kind) for layer in net.layers)


@pytest.mark.slow
@pytest.mark.parametrize("name", [n for n in architectures.NAMES if "resnet" not in n])
def test_small_networks_have_their_depth_and_return_logits(name):
    net = architectures.build(name, (8, 8), 7)
    depth = 1 if name == "linear" else int(name[-1])
    convolutions = depth if name.startswith("cnn") else 0
    assert count(net, keras.layers.Conv2D) == count(net, keras.layers.MaxPooling2D) == convolutions
    assert count(net, keras.layers.Dense) == (1 if convolutions else depth)
    logits = np.asarray(net(np.ones((2, 8, 8))))
    assert (net.name, logits.shape) == (name, (2, 7))
    assert logits.min() < 0


def test_mlps_have_about_equal_parameter_counts():
    for depth in range(2, 6):
        assert architectures.mlp((784,), 10, depth=depth).count_params() == pytest.approx(
            107_000, rel=0.2
        )
        matched = architectures.mlp((28, 28), 10, depth=depth, parameters=50_000)
        assert matched.count_params() == pytest.approx(50_000, rel=0.01)


@pytest.mark.slow
def test_resnet18_has_the_known_number_of_parameters():
    net = architectures.build("resnet18", (32, 32, 3), 10)
    assert sum(np.prod(v.shape) for v in net.trainable_weights) == 11_173_962


@pytest.mark.slow
@pytest.mark.parametrize("skip", [True, False])
@pytest.mark.parametrize("batch_norm", [True, False])
def test_resnet_variants_drop_only_what_they_name(skip, batch_norm):
    net = architectures.resnet18((8, 8, 3), 4, skip=skip, batch_norm=batch_norm, filters=2)
    convolutions = 17 + 3 * skip
    assert net.name in architectures.NAMES
    assert count(net, keras.layers.Conv2D) == convolutions
    assert count(net, keras.layers.Add) == 8 * skip
    assert count(net, keras.layers.BatchNormalization) == convolutions * batch_norm
    assert net.output_shape == (None, 4)


def test_the_seed_fixes_the_weights_and_layers_differ():
    a, b, c = (architectures.mlp((5,), 3, depth=4, seed=s).get_weights() for s in (1, 1, 2))
    np.testing.assert_equal(a, b)
    assert not np.array_equal(a[0], c[0])
    assert a[2].shape == a[4].shape
    assert not np.array_equal(a[2], a[4])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: architectures.build("vgg", (4,), 2), "expected one of linear, mlp2"),
        (lambda: architectures.cnn((64,), 2), "Reshape the data"),
        (lambda: architectures.mlp((4,), 2, depth=6), "pass parameters="),
        (lambda: architectures.mlp((4,), 2, depth=1), "depth"),
        (lambda: architectures.linear((4,), 1), "classes"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
