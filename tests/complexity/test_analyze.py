import json
import math

import keras
import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits

from tfpacbayes.complexity import ComplexityEstimate
from tfpacbayes.complexity.analyze import analyze
from tfpacbayes.errors import DataError
from tfpacbayes.readers.sources import read_data

pytestmark = pytest.mark.slow

QUICK = {"draws": 4, "examples": 300}


def read(out):
    return json.loads((out / "analysis.json").read_text(), parse_constant=pytest.fail)


def save(path, *layers, features=64):
    keras.Sequential([keras.Input((features,)), *layers]).save(path)
    return path


@pytest.mark.filterwarnings("error::tfpacbayes.complexity.DominantDrawWarning")
def test_digits_give_a_range_plots_and_estimates(tmp_path):
    out = tmp_path / "new" / "folder"
    summary = analyze("digits", out, **QUICK)
    networks = read(out)["networks"]
    assert list(networks) == ["linear", "mlp2", "mlp4"]
    for network in networks.values():
        low, high = network["suggested_range"]
        assert f"from {low:g} (vanishing below) to {high:g} (exploding above)" in summary
    assert "not a certificate" in summary

    # A linear model near zero has G = features * stddev^2 * (1 - 1/classes).
    variance = (load_digits().data / 16).var(axis=0).mean()
    start = math.sqrt(1e-3 / (variance * 64 * 0.9))
    assert networks["linear"]["suggested_range"][0] == pytest.approx(start, rel=0.1)
    estimate = ComplexityEstimate.from_json(json.dumps(networks["mlp2"]["scales"][0]["estimate"]))
    assert (estimate.sample_size, estimate.lam, estimate.draws) == (1797, math.sqrt(1797), 4)
    for name in ("scales.png", "lambdas.png"):
        with Image.open(out / name) as image:
            assert np.asarray(image).std() > 0


def test_a_saved_model_is_scanned_around_its_own_weights(tmp_path):
    kernel = keras.initializers.RandomNormal(stddev=0.01, seed=0)
    path = save(tmp_path / "net.keras", keras.layers.Dense(10, kernel_initializer=kernel))
    summary = analyze(read_data("digits"), tmp_path, model=path, centered=True, raw=True, **QUICK)
    assert "inputs unscaled" in summary
    assert "the scan starts there" in summary
    (network,) = read(tmp_path)["networks"].values()
    norm = network["scales"][0]["mean_squared_gradient_norm"]
    assert norm == pytest.approx(64 * 0.01**2, rel=0.3)


def test_a_constant_model_gets_no_range(tmp_path):
    blind = keras.layers.Dense(2, kernel_initializer="zeros", trainable=False)
    path = save(tmp_path / "net.keras", blind, keras.layers.Dense(10, use_bias=False))
    assert "vanishing at every scale" in analyze("digits", tmp_path, model=path, **QUICK)


def test_unusable_input_is_refused_before_anything_is_written(tmp_path):
    code = save(tmp_path / "code.keras", keras.layers.Lambda(lambda x: x, output_shape=(64,)))
    other = save(tmp_path / "other.keras", keras.layers.Dense(10), features=5)
    (tmp_path / "broken.keras").write_text("not a zip")
    out = tmp_path / "out"
    for options, message in (
        ({"model": code}, "would run code"),
        ({"model": tmp_path / "broken.keras"}, "truncated or damaged"),
        ({"model": tmp_path / "net.h5"}, r"not a \.keras file"),
        ({"model": other}, r"shape \(5,\)"),
        ({"architectures": ["vgg"]}, "Unknown architecture"),
        ({"draws": 1}, "draws"),
    ):
        with pytest.raises(ValueError, match=message):
            analyze("digits", out, **options)
    with pytest.raises(DataError):
        analyze(str(tmp_path / "nothing"), out)
    assert not out.exists()
