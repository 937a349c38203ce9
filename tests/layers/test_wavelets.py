import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from scipy import fft, ndimage

import tfpacbayes as pb
from helpers import certify, fit, mean_outputs

pytestmark = pytest.mark.slow


def by_scipy(image, wavelengths, cells):
    """The transform of one image [height, width, channels], written as its definition reads."""
    height, width, channels = image.shape
    planes = fft.dct(image / np.abs(image).max(), axis=2, norm="ortho") / np.sqrt(channels)

    def pool(plane, stride):
        rows, columns = (np.arange((n - 1) % stride // 2, n, stride) for n in (height, width))
        result = np.empty((cells, cells))
        for i, j in np.ndindex(cells, cells):
            down, across = (rows + 0.5) * cells / height - i, (columns + 0.5) * cells / width - j
            weights = np.exp(-((down[:, None] - 0.5) ** 2 + (across - 0.5) ** 2) / (2 * 0.7**2))
            result[i, j] = np.average(plane[np.ix_(rows, columns)], weights=weights)
        return result

    def modulus(plane, wavelength, angle):
        radius = int(np.ceil(0.8 * wavelength))
        v, u = np.mgrid[-radius : radius + 1, -radius : radius + 1]
        envelope = np.exp(-(u**2 + v**2) / (2 * (0.4 * wavelength) ** 2))
        wave = np.exp(2j * np.pi * (u * np.cos(angle) + v * np.sin(angle)) / wavelength)
        wavelet = 4 * envelope / envelope.sum() * (wave - np.average(wave, weights=envelope))
        return np.hypot(np.abs(ndimage.correlate(plane + 0j, wavelet, mode="reflect")), 1e-3)

    features = []
    for plane in planes.transpose(2, 0, 1):
        means = pool(plane, 1)
        maps = [0.5 * means / np.sqrt(np.hypot(means, 1e-3))]
        for wavelength in wavelengths:
            moduli = (modulus(plane, wavelength, np.pi * k / 8) for k in range(8))
            spectrum = fft.rfft([pool(m, int(wavelength / 2.5)) ** 0.5 for m in moduli], axis=0)
            maps.append(spectrum[0].real / 8**0.5)
            for k in (1, 2, 3):
                maps += [
                    part * (1 + k**2) ** 0.25 / 2 for part in (spectrum[k].real, -spectrum[k].imag)
                ]
            maps.append(spectrum[4].real * 17**0.25 / 8**0.5)
        emphasis = (1 + np.sum(np.indices((cells, cells)) ** 2, axis=0)) ** 0.25
        features.append(np.stack([emphasis * fft.dctn(m, norm="ortho") for m in maps], axis=2))
    return np.ravel(features) / np.sqrt(np.mean(np.square(features)))


@pytest.mark.parametrize("layer", [pb.Wavelets, pb.layers.Wavelets])
@pytest.mark.parametrize(
    ("shape", "wavelengths", "cells"), [((14, 11), (3, 6), 3), ((9, 12, 3), (8,), 2)]
)
def test_the_features_are_those_of_the_definition(layer, shape, wavelengths, cells):
    x = 255 * np.random.default_rng(0).random((2, *shape), np.float32)
    x[1] /= 100
    expected = [by_scipy(np.atleast_3d(image), wavelengths, cells) for image in x]
    np.testing.assert_allclose(layer(wavelengths=wavelengths, cells=cells)(x), expected, atol=1e-4)


def test_the_second_order_tells_apart_textures_that_the_first_does_not(tmp_path):
    rows, columns = np.indices((32, 32))
    fine = np.cos(2 * np.pi * (rows + columns) / 4.5)
    x = np.float32([fine * (1 + np.cos(2 * np.pi * axis / 8)) for axis in (rows, columns)])
    first = pb.Wavelets(wavelengths=[3], cells=1, whitening=1)
    both = pb.Wavelets(wavelengths=[3], cells=1, whitening=1, second_order_cells=1)
    features = both(x).numpy()
    assert features.shape == (2, 9 + 64)
    np.testing.assert_allclose(np.mean(features**2, axis=1), 1, rtol=1e-5)
    np.testing.assert_allclose(features[:, :9], first(x) * np.sqrt(73 / 9 / 1.49), atol=1e-4)
    gaps = np.diff(features, axis=0)[0]
    assert np.linalg.norm(gaps[9:]) > 2 * np.linalg.norm(gaps[:9])

    net = keras.Sequential([keras.Input((32, 32)), both, keras.layers.Dense(2)])
    pb.convert(net).save(tmp_path / "model.keras")
    copy = tf_keras.models.load_model(tmp_path / "model.keras").layers[1]
    np.testing.assert_array_equal(copy(x), features)


@pytest.mark.parametrize("shape", [(1, 1), (3, 40, 2)])
def test_blank_and_tiny_images_have_finite_features_and_gradients(shape):
    x = tf.constant(np.stack([np.zeros(shape), np.ones(shape)]), tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(x)
        features = pb.Wavelets(cells=32, second_order_cells=2)(x)
    assert np.isfinite(features).all()
    assert np.isfinite(tape.gradient(features, x)).all()


def stripes(count=600):
    """Horizontal or vertical stripes at a random phase, which no linear model of pixels sees."""
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=count)
    wave = np.sin(np.arange(10) * 2 + rng.uniform(0, 2 * np.pi, (count, 1)))
    x = np.where(y[:, None, None], wave[:, :, None], wave[:, None, :])
    return (x + rng.normal(0, 0.3, x.shape)).astype(np.float32), y


def test_a_network_on_wavelets_goes_from_keras_3_to_a_verified_plain_network(tmp_path):
    x, y = stripes()
    net = keras.Sequential([keras.Input((10, 10)), pb.Wavelets(cells=1), keras.layers.Dense(2)])
    model = pb.convert(net)
    fit(model, x, y)
    assert certify(model, x, y).error_bound < 0.2
    model.save(tmp_path / "bayesian.keras")
    reloaded = tf_keras.models.load_model(tmp_path / "bayesian.keras")
    np.testing.assert_array_equal(mean_outputs(reloaded, x), mean_outputs(model, x))

    network, certificate = pb.certify_draw(model, x, y, tries=2)
    pb.export(network, certificate, tmp_path / "model")
    assert pb.verify(tmp_path / "model", x, y).error_bound < 0.2
    network.save(tmp_path / "plain.keras")
    labels = np.argmax(keras.saving.load_model(tmp_path / "plain.keras")(x), axis=1)
    assert np.mean(labels != y) == certificate.empirical_error


@pytest.mark.parametrize(
    "options", [{"wavelengths": ()}, {"wavelengths": 3}, {"wavelengths": [2]}, {"cells": 33}]
)
def test_bad_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        pb.Wavelets(**options)


def test_flat_inputs_are_refused():
    with pytest.raises(ValueError, match="Reshape"):
        keras.Sequential([keras.Input((64,)), pb.Wavelets()])
