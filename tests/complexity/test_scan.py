import math

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfpacbayes import Gaussian, SpikeAndSlab
from tfpacbayes.complexity import ScaleScan, architectures, draw_from_prior, scan_prior_scales

RNG = np.random.default_rng(0)
X, Y = RNG.normal(0, 0.5, size=(200, 100)).astype(np.float32), RNG.integers(10, size=200)


@pytest.mark.slow
def test_a_linear_model_starts_where_theory_says():
    # Near zero the softmax is uniform, so G = features * stddev^2 * (1 - 1/classes).
    net = architectures.linear((100,), 10)
    before = net.get_weights()
    scan = scan_prior_scales(net, X, Y, draws=8)
    assert scan.sensitivities[0] == pytest.approx(0.25 * 100 * 0.001**2 * 0.9, rel=0.05)
    assert scan.suggested_range[0] == pytest.approx(math.sqrt(1e-3 / 22.5), rel=0.03)
    assert list(dict.fromkeys(scan.regimes)) == ["vanishing", "usable", "exploding"]
    np.testing.assert_equal(net.get_weights(), before)


@pytest.mark.slow
def test_each_scale_equals_its_own_draws():
    net, options = architectures.linear((100,), 10), {"draws": 3, "loss": "hinge", "seed": 4}
    for family, member in (
        (None, Gaussian(0.3)),
        (SpikeAndSlab(spike_weight=0.5), SpikeAndSlab(spike_weight=0.5, slab_stddev=0.3)),
    ):
        scan = scan_prior_scales(net, X, Y, prior=family, stddevs=[0.3, 0.1], **options)
        alone = draw_from_prior(net, X, Y, prior=member, repaired=False, **options)
        assert scan.stddevs == (0.1, 0.3)
        assert scan.draws[1].direct(1) == alone.direct(1)


@pytest.mark.slow
def test_overflow_counts_as_exploding():
    net = architectures.mlp((100,), 10, depth=14, parameters=20_000)
    scan = scan_prior_scales(net, X, Y, stddevs=[0.01, 999], draws=2)
    assert scan.draws[1] is None
    assert scan.regimes == ("vanishing", "exploding")
    assert "overflow" in str(scan)


def test_a_broken_network_is_an_error_and_no_explosion():
    net = keras.Sequential([keras.Input((100,)), keras.layers.Lambda(tf.sqrt)])
    net.add(keras.layers.Dense(10))
    with pytest.raises(ValueError, match="NaN or infinite"):
        scan_prior_scales(net, X, Y)


@pytest.mark.parametrize(
    ("sensitivities", "expected", "advice"),
    [
        ((1e-5, 0.1, 1e3), (0.0316, 0.316), "0.0316 to 0.316."),
        ((1e-5, 1e3, 1e4), (0.0178, 0.0562), "0.0178 to 0.0562."),
        ((0.1, 0.1, 1e3), (0.01, 0.316), "edge of the scan"),
        ((0, 0, 1e-9), None, "scan larger ones"),
        ((99, math.inf, math.inf), None, "scan smaller ones"),
    ],
)
def test_the_range_is_interpolated_on_log_axes(sensitivities, expected, advice):
    scan = ScaleScan(stddevs=(0.01, 0.1, 1), draws=(None,) * 3, sensitivities=sensitivities)
    assert scan.suggested_range == expected
    assert advice in str(scan)


def test_bad_scans_are_refused():
    net = architectures.linear((100,), 10)
    with pytest.raises(ValueError, match="at least one scale"):
        scan_prior_scales(net, X, Y, stddevs=[])
    with pytest.raises(ValueError, match="each of stddevs"):
        scan_prior_scales(net, X, Y, stddevs=[0.1, -1])
    with pytest.raises(ValueError, match="are equal"):
        scan_prior_scales(net, np.ones_like(X), Y)
