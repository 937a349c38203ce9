import math
import tracemalloc

import keras
import numpy as np
import pytest
import tf_keras
from scipy.integrate import quad
from scipy.special import log_softmax, logsumexp, softmax

from tfpacbayes import Gaussian, SpikeAndSlab
from tfpacbayes.complexity import DominantDrawWarning, draw_from_prior
from tfpacbayes.complexity.gradient_norms import Probe

pytestmark = pytest.mark.filterwarnings("ignore::tfpacbayes.complexity.DominantDrawWarning")
both_kerases = pytest.mark.parametrize("k", [keras, tf_keras], ids=["keras3", "tf_keras"])

RNG = np.random.default_rng(0)
# One class has fewer examples than features, and the others more.
Y = RNG.permutation(np.repeat([0, 1, 2], [3, 40, 57]))
X = (RNG.normal(size=(100, 4)) @ RNG.normal(size=(4, 4)) + Y[:, None]).astype(np.float32)
M = 500


def linear(k=keras):
    return k.Sequential([k.Input((4,)), k.layers.Dense(3)])


def spy_on_draws(net, x=X, y=Y, **options):
    """Runs draw_from_prior, and also returns the weights that each draw was measured with."""
    seen, measure = [], Probe.measure

    def recording(self, *args):
        weights = net.get_weights()
        if not seen or not all(map(np.array_equal, weights, seen[-1])):
            seen.append(weights)
        return measure(self, *args)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Probe, "measure", recording)
        return draw_from_prior(net, x, y, **options), seen


@pytest.fixture(scope="module")
def measured():
    """Draws of a linear model, and each draw's losses and gradients in plain NumPy."""
    draws, seen = spy_on_draws(linear(), prior=Gaussian(0.3), draws=6, sample_size=M)
    by_hand = []
    for kernel, bias in seen:
        z = X.astype(np.float64) @ kernel + bias
        gradients = (softmax(z, axis=1) - np.eye(3)[Y]) @ kernel.T
        by_hand.append((-log_softmax(z, axis=1)[np.arange(100), Y], gradients))
    return draws, by_hand


def log_mean(exponents):
    return logsumexp(exponents) - math.log(len(exponents))


@pytest.mark.parametrize("lam", [0.01, 1, 22.4, M, 30 * M])
def test_direct_is_eq_4(measured, lam):
    draws, by_hand = measured
    exponents = [lam * ell.mean() + M * log_mean(-lam / M * ell) for ell, _ in by_hand]
    assert draws.direct(lam).value == pytest.approx(log_mean(exponents), rel=2e-4)


@pytest.mark.parametrize("lam", [0.01, 22.4, M, 30 * M])
def test_theorem_2_is_eq_3(measured, lam):
    draws, by_hand = measured
    exponents = [
        2 * lam * quad(lambda a, e=ell, g=g: softmax(-a * e) @ (g**2).sum(axis=1), 0, lam / M)[0]
        for ell, g in by_hand
    ]
    assert draws.theorem_2(lam).value == pytest.approx(log_mean(exponents), rel=2e-4)


@pytest.mark.parametrize("lam", [1, 22.4, M])
def test_corollary_2_is_eq_19(measured, lam):
    draws, by_hand = measured
    b = max(ell.mean() for ell, _ in by_hand)
    exponents = [2 * lam**2 * math.exp(b) / M * (g**2).sum(axis=1).mean() for _, g in by_hand]
    assert draws.on_average_loss == pytest.approx(b, rel=1e-6)
    assert draws.corollary_2(lam).value == pytest.approx(log_mean(exponents), rel=1e-5)


@pytest.mark.parametrize("lam", [1, 22.4, M])
def test_the_repaired_theorem_uses_each_class_covariance(measured, lam):
    draws, by_hand = measured
    exponents = []
    for ell, g in by_hand:
        means = np.array([ell[c == Y].mean() for c in range(3)])
        forms = [
            np.mean([row @ np.cov(X[c == Y].T, bias=True) @ row for row in g[c == Y]])
            for c in range(3)
        ]
        v = (np.exp(lam * means / M) * forms).max()
        exponents.append(lam**2 / M * (v / 2 + (means.max() - means.min()) ** 2 / 8))
    assert draws.theorem_2_repaired(lam).value == pytest.approx(log_mean(exponents), rel=1e-5)


def test_one_dominant_draw_warns(measured):
    draws, _ = measured
    assert not draws.direct(1).dominated
    with pytest.warns(DominantDrawWarning, match="One of 6 prior draws"):
        assert draws.direct(M).dominated


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("method", ["direct", "theorem_2", "theorem_2_repaired", "corollary_2"])
def test_every_lambda_gives_a_number_or_an_error(measured, method):
    estimate = getattr(measured[0], method)
    lams = [1e-200, 1e-9, 1, M] + ([] if method == "corollary_2" else [1e6, 1e12, 1e50])
    values = [estimate(lam).value for lam in lams]
    assert values == sorted(values)
    for lam in (0, -1, math.nan, math.inf, "m", None):
        with pytest.raises(ValueError, match="Expected lam"):
            estimate(lam)


def test_corollary_2_ends_at_m(measured):
    with pytest.raises(ValueError, match="at most the sample size 500"):
        measured[0].corollary_2(M + 1)


def test_a_huge_on_average_loss_overflows_to_infinity():
    draws = draw_from_prior(linear(), X, Y, prior=Gaussian(999), draws=3, repaired=False)
    assert draws.corollary_2(10).value == math.inf
    assert math.isfinite(draws.direct(10).value)
    with pytest.raises(ValueError, match="repaired=True"):
        draws.theorem_2_repaired(10)


@both_kerases
def test_gaussian_draws_have_the_stated_centre_and_scale(k):
    net = k.Sequential([k.Input((4,)), k.layers.Dense(500), k.layers.Dense(3)])
    net.set_weights([np.ones_like(w) for w in net.get_weights()])
    for centered in (False, True):
        draws, seen = spy_on_draws(net, prior=Gaussian(0.2), draws=2, centered=centered)
        centre = "the network's weights" if centered else "zero"
        assert draws.direct(1).prior == f"Gaussian(stddev=0.2) around {centre}"
        for tensor in seen[1][:3]:
            assert tensor.mean() == pytest.approx(float(centered), abs=0.03)
            assert tensor.std() == pytest.approx(0.2, rel=0.1)


@both_kerases
def test_the_slab_is_scaled_by_fan_in_for_kernel_and_bias(k):
    net = k.Sequential([k.Input((2, 2, 4)), k.layers.Conv2D(4000, 2), k.layers.Flatten()])
    net.add(k.layers.Dense(3))
    prior = SpikeAndSlab(spike_weight=0.75, spike_stddev=1e-6, slab_stddev=2)
    _, seen = spy_on_draws(net, X.reshape(25, 2, 2, 4), Y[:25], prior=prior, draws=2)
    for tensor, fan_in in zip(seen[0], (16, 16, 4000), strict=False):
        slab = tensor[np.abs(tensor) > 1e-5]
        assert slab.size / tensor.size == pytest.approx(0.25, abs=0.03)
        assert slab.std() == pytest.approx(2 / math.sqrt(fan_in), rel=0.1)


def with_batch_norm(k):
    layers = k.layers
    return k.Sequential(
        [
            k.Input((4,)),
            layers.Dense(6, trainable=False),
            layers.Dense(5),
            layers.Dropout(0.5),
            layers.BatchNormalization(),
            layers.Dense(3),
        ]
    )


@pytest.mark.slow
@both_kerases
def test_batch_norm_adopts_each_draw_and_the_network_comes_back(k):
    net = with_batch_norm(k)
    before, output = net.get_weights(), np.asarray(net(X))
    draws, seen = spy_on_draws(net, prior=Gaussian(0.5), draws=3)
    assert len(seen) == 3
    for w0, b0, w1, b1, gamma, beta, mean, variance, _, _ in seen:
        np.testing.assert_equal([w0, b0, gamma, beta], [*before[:2], *before[4:6]])
        hidden = (X @ w0 + b0) @ w1 + b1
        np.testing.assert_allclose(mean, hidden.mean(axis=0), atol=1e-5)
        np.testing.assert_allclose(variance, hidden.var(axis=0), rtol=1e-4)
    np.testing.assert_array_equal(net(X), output)
    np.testing.assert_equal(net.get_weights(), before)

    other = draw_from_prior(net, X, Y, prior=Gaussian(0.5), draws=4, batch_size=7, repaired=False)
    np.testing.assert_allclose(
        other.mean_squared_gradient_norms[:3], draws.mean_squared_gradient_norms, rtol=1e-5
    )


@both_kerases
def test_the_network_comes_back_after_an_error(k):
    net = with_batch_norm(k)
    before = net.get_weights()
    with pytest.raises(ValueError, match="NaN or infinite"):
        draw_from_prior(net, X * 1e37, Y, prior=Gaussian(999), repaired=False)
    np.testing.assert_equal(net.get_weights(), before)


def test_seeds_give_different_draws():
    net = linear()
    a, b = (draw_from_prior(net, X, Y, prior=Gaussian(1), draws=2, seed=s) for s in (0, 1))
    assert len({*a.mean_losses, *b.mean_losses}) == 4


@pytest.mark.slow
def test_draws_do_not_retrace_or_keep_their_examples():
    calls = []
    counting = tf_keras.layers.Lambda(lambda x: calls.append(1) or x)
    net = tf_keras.Sequential([tf_keras.Input((4,)), counting, tf_keras.layers.Dense(3)])
    x, y = np.tile(X, (200, 1)), np.tile(Y, 200)
    traces, peaks = [], []
    for draws in (2, 2, 22):
        calls.clear()
        tracemalloc.start()
        draw_from_prior(net, x, y, prior=Gaussian(1), draws=draws, batch_size=3000)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        traces.append(len(calls))
    assert traces[1:] == [1, 1]
    # One float per example and draw would add 3.2 MB.
    assert peaks[2] - peaks[1] < 500_000


def test_what_cannot_be_drawn_is_refused():
    with pytest.raises(ValueError, match="learns its scale"):
        draw_from_prior(linear(), X, Y, prior=Gaussian())
    with pytest.raises(ValueError, match="contradicts"):
        draw_from_prior(linear(), X, Y, prior=Gaussian(1, zero_mean=True), centered=True)
    with pytest.raises(TypeError, match="Expected prior"):
        draw_from_prior(linear(), X, Y, prior=0.1)
    with pytest.raises(ValueError, match="draws to be an integer of at least 2"):
        draw_from_prior(linear(), X, Y, prior=Gaussian(1), draws=1)
    net = keras.Sequential([keras.Input((4,)), keras.layers.PReLU()])
    with pytest.raises(ValueError, match="neither a kernel nor its bias"):
        draw_from_prior(net, X, Y, prior=SpikeAndSlab())
    net.trainable = False
    with pytest.raises(ValueError, match="no trainable weights"):
        draw_from_prior(net, X, Y, prior=Gaussian(1))
