"""A spike of width zero: its KL, the units that are left out, and the bound of one draw."""

import dataclasses
import itertools
import math

import keras
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
import tf_keras
from scipy import stats
from tf_keras import layers

import tfpacbayes as pb
from helpers import blobs, fit, mlp
from tfpacbayes.bounds import lattice
from tfpacbayes.bounds.priors import ZeroSpike
from tfpacbayes.bounds.theorems.rivasplata import Rivasplata, rivasplata
from tfpacbayes.certification.audit import audit
from tfpacbayes.certification.posterior import PrunedGaussian
from tfpacbayes.certification.sampler import Sampler, traced_sampler
from tfpacbayes.training import pruning
from tfpacbayes.training.dead_units import without_dead_units
from tfpacbayes.training.model import build_model
from tfpacbayes.training.pruning import _under_a_zero_spike

PRIOR = pb.SpikeAndSlab(spike_weight=0.9, spike_stddev=0.05)


def test_the_kl_and_the_ratio_are_those_of_the_whole_layer():
    mask = np.array([[True, False], [True, True]])
    mean, stddev = np.float32([[2, 0], [-1, 0.5]]), np.float32([[0.1, 1], [0.3, 0.2]])
    tensor = PrunedGaussian(ZeroSpike((10, 6)), mean, np.log(stddev), mask)
    slab = stats.norm(0, lattice.nearest(math.sqrt(np.mean((mean**2 + stddev**2)[mask]))))
    places = -3 * math.log(0.05) - 57 * math.log(0.95)
    posteriors = stats.norm(mean[mask], stddev[mask])
    crossed = [stats.norm(*pair).expect(slab.logpdf) for pair in zip(*posteriors.args, strict=True)]
    assert tensor.kl() == pytest.approx(places - sum(crossed) - posteriors.entropy().sum())
    drawn, log_ratio = tensor.draw(np.random.RandomState(0))
    assert drawn[0, 1] == 0
    ratios = posteriors.logpdf(drawn[mask]) - slab.logpdf(drawn[mask])
    assert log_ratio == pytest.approx(places + ratios.sum(), rel=1e-5)


@pytest.mark.parametrize("kept", [0, 1, 9_999, 10_000])
def test_every_set_of_places_has_a_finite_price_of_at_least_their_number(kept):
    nats = ZeroSpike((100, 100)).nats_for_places((100, 100), kept)
    assert math.log(math.comb(10_000, kept)) <= nats < 30


def test_the_places_and_widths_of_a_layer_have_probabilities_that_sum_to_at_most_one():
    """For one weight of the slab, of which a certificate pays for each."""
    prior, total = ZeroSpike((6, 5), narrowed=(-2, -1)), 0.0
    for rows, units in itertools.product(range(1, 7), range(1, 6)):
        if rows * units % 2 == 0:  # The slab's weight is then a half.
            size = rows * units
            total += 2**size * math.exp(-prior.nats_for_places((rows, units), size // 2))
    assert total == pytest.approx(21 / 30)
    assert prior.nats_for_places((4,), 2) == pytest.approx(4 * math.log(2))


def test_coverage_holds_and_needs_the_price_of_the_places():
    """Of 20,000 coins, the best predicts 30 other coins' labels by luck alone."""
    rng, size, width = np.random.default_rng(0), 30, 20_000
    failures = {"whole": 0, "without places": 0}
    for _ in range(100):
        x, y = rng.integers(2, size=(size, width)), rng.integers(2, size=size)
        errors = (x != y[:, None]).mean(axis=0)
        mask = np.arange(width) == errors.argmin()
        tensor = PrunedGaussian(ZeroSpike((width,)), 0 * errors, 0 * errors, mask)
        weights, log_ratio = tensor.draw(np.random.RandomState(rng.integers(2**31)))
        error = errors.min() if weights.sum() > 0 else 1 - errors.min()
        evidence = Rivasplata(
            sample_size=size,
            selection_nats=0.0,
            empirical_error=error,
            kl=log_ratio,
            kl_by_layer=(("coins", log_ratio),),
            draw_seed=0,
        )
        failures["whole"] += evidence.bound(0.05) < 0.5
        failures["without places"] += (
            dataclasses.replace(evidence, kl=0.0, kl_by_layer=()).bound(0.05) < 0.5
        )
    assert failures["whole"] <= 5
    assert failures["without places"] > 25


def test_coverage_holds_and_needs_the_price_of_a_width():
    """Each of 20,000 widths predicts like a coin of its own, and keeps all its weights for free."""
    rng, size, prior = np.random.default_rng(0), 40, ZeroSpike((1, 20_000), narrowed=(-1,))
    failures = {"paid": 0, "unpaid": 0}
    for _ in range(100):
        errors = rng.binomial(size, 0.5, 20_000) / size
        width = 1 + errors.argmin()
        for name, nats in {"paid": prior.nats_for_places((1, width), width), "unpaid": 0}.items():
            failures[name] += rivasplata(errors.min(), nats, size, 0.05) < 0.5
    assert failures["paid"] <= 5
    assert failures["unpaid"] > 50


def test_leaving_out_dead_units_keeps_the_function_and_lowers_the_kl():
    x = tf_keras.Input((8, 2))
    h = layers.MaxPooling1D()(layers.Conv1D(12, 3, activation="sigmoid")(x))
    h = layers.Dense(14, "softplus")(layers.GlobalAveragePooling1D()(layers.Conv1D(12, 2)(h)))
    h = layers.Dense(6, "softmax", name="mixes")(layers.Dropout(0.5)(h))
    h = layers.Dense(6, name="is_read_twice")(h)
    net = tf_keras.Model(x, layers.Dense(3)(h) + layers.Dense(3)(h))
    network = audit(pb.convert(net, prior=PRIOR, seed=0))
    blueprint = _under_a_zero_spike(network)
    rng = np.random.default_rng(0)
    weights = [
        {role: rng.normal(size=v.shape) if "mean" in role else v for role, v in values.items()}
        for values in network.weights
    ]
    for values in [values for values in weights if values][:3]:
        values["kernel_mean"][..., ::3] = 0
    weights = pruning.cut_to(400, blueprint, weights)
    whole = audit(model := build_model(blueprint, weights))
    narrow = audit(build_model(*without_dead_units(blueprint, weights)))

    widths = [
        {s.name: s.settings.get("units") or s.settings.get("filters") for s in n.blueprint.layers}
        for n in (whole, narrow)
    ]
    changed = [name for name in widths[0] if widths[0][name] != widths[1][name]]
    assert len(changed) == 3
    assert not {"mixes", "is_read_twice"} & set(changed)
    assert sum(narrow.kl_by_layer().values()) < sum(whole.kl_by_layer().values()) - 20
    assert float(model.kl()) == pytest.approx(sum(narrow.kl_by_layer().values()), rel=1e-3)
    rows = tf.random.stateless_normal([5, 8, 2], [0, 0])
    assert np.ptp(Sampler(whole).mean(rows), axis=0).max() > 1e-5
    np.testing.assert_allclose(Sampler(narrow).mean(rows), Sampler(whole).mean(rows), atol=1e-6)


def test_the_sampler_of_a_pruned_network_is_not_lent_to_a_whole_one():
    whole = audit(pb.convert(mlp(activation="softmax"), prior=PRIOR, seed=0))
    blueprint = _under_a_zero_spike(whole)
    pruned = audit(build_model(blueprint, pruning.cut_to(30, blueprint, whole.weights)))
    with traced_sampler(pruned) as first:
        pass
    with traced_sampler(whole) as second:
        assert second is not first


def test_only_a_spike_around_zero_can_be_pruned():
    with pytest.raises(ValueError, match="SpikeAndSlab"):
        pb.prune(pb.convert(mlp()), *blobs())
    with pytest.raises(ValueError, match="not around zero"):
        pb.prune(pb.convert(mlp(), prior=PRIOR, public_weights=True), *blobs())


@pytest.mark.slow
def test_a_pruned_network_is_small_certified_and_served(tmp_path):
    def with_noise(size, seed):
        x, y = blobs(size, seed)
        return np.hstack([x, np.random.default_rng(seed).normal(size=(size, 36))]).astype("f"), y

    (x, y), new = with_noise(2000, seed=0), with_noise(2000, seed=1)
    net = tf_keras.Sequential([tf_keras.Input((40,)), layers.Dense(50, "relu"), layers.Dense(3)])
    model = pb.convert(net, prior=PRIOR, seed=0)
    model.candidates = 5
    fit(model, x, y, epochs=25, rate=0.01, batch_size=100)
    pruned, bounds = pb.prune(model, x, y, batch_size=50, verbose=0)
    drawn, certificate = pb.certify_draw(pruned, x, y, tries=4, seed=0)
    kept = sum(map(np.count_nonzero, drawn.get_weights()))
    assert kept == min(bounds, key=bounds.get) < 40
    assert drawn.count_params() < net.count_params() / 5
    assert certificate.selection_nats == pytest.approx(8 * math.log(8100) + math.log(5 * 4))
    pb.export(drawn, certificate, tmp_path / "export")
    assert pb.verify(tmp_path / "export", x, y) == certificate
    assert (
        np.mean(pb.predict(tmp_path / "export", new[0]) != new[1]) < certificate.error_bound < 0.3
    )

    stored = tf.train.list_variables(str(tmp_path / "export/variables/variables"))
    assert sum(math.prod(shape) for name, shape in stored if "VALUE" in name) == 2 * kept
    assert all(map(np.array_equal, pb.load(tmp_path / "export")[0].weights, drawn.weights))
    randomised = pb.certify(pruned, x, y, draws=10_000)
    pb.export(pruned, randomised, tmp_path / "randomised")
    assert pb.verify(tmp_path / "randomised", x, y) == randomised

    assert pruned.loss is model.loss
    for plain in (drawn, keras.Sequential([keras.Input((40,)), drawn, keras.layers.Softmax()])):
        with pytest.raises(pb.CertificationError, match="chose this pruned network's widths"):
            pb.convert(plain)

    fit(pruned, x, y, epochs=1, rate=1e-3)
    pruned.save(tmp_path / "pruned.keras")
    again = tf_keras.models.load_model(tmp_path / "pruned.keras")
    unread = x.copy()
    unread[:, ~again.layers[1].kernel_mask.numpy().any(axis=1)] = 1e6
    outputs = [Sampler(audit(again)).sample(rows, tf.constant([0, 1])) for rows in (x, unread)]
    np.testing.assert_array_equal(*outputs)

    fewer, _ = pb.prune(model, x, y, keep=6, epochs=1, verbose=0)
    assert pruning.count_kept(audit(fewer).weights) <= 6
    pruned.layers[1].kernel_mean.assign_add(1 - pruned.layers[1].kernel_mask)
    with pytest.raises(pb.CertificationError, match="fixed at zero has been changed"):
        audit(pruned)


@pytest.mark.slow
def test_a_prior_over_units_prunes_whole_units():
    x, y = blobs(2000)
    net = tf_keras.Sequential([tf_keras.Input((4,)), layers.Dense(64, "relu"), layers.Dense(3)])
    model = pb.convert(net, prior=pb.Mixture([0.9, 0.1], [0.05, 0.5], group="unit"), seed=0)
    fit(model, x, y, epochs=10, rate=0.02, batch_size=100)
    pruned, bounds = pb.prune(model, x, y, epochs=3, batch_size=50, verbose=0)
    assert max(bounds) == 32 * (4 + 1 + 3) + 3  # The first stage has half of the units, whole.
    assert pruned.layers[1].units <= 8
    assert pb.certify(pruned, x, y).error_bound < pb.certify(model, x, y).error_bound


@pytest.mark.slow
def test_stock_layers_are_pruned_and_their_zeros_have_no_noise(tmp_path):
    x, y = blobs(1000)
    hidden = [tfp.layers.DenseFlipout(12, name="hidden"), layers.ReLU()]
    model = pb.convert(tf_keras.Sequential([tf_keras.Input((4,)), *hidden, layers.Dense(3)]))
    fit(model, x, y, epochs=15, rate=0.05, batch_size=100)
    pruned, _ = pb.prune(model, x, y, keep=12, epochs=2, batch_size=50, verbose=0)
    certificate = pb.certify(pruned, x, y, draws=10_000)
    assert certificate.empirical_error < 0.3
    pb.export(pruned, certificate, tmp_path / "export")
    assert pb.verify(tmp_path / "export", x, y) == certificate

    before = Sampler(audit(pruned)).sample(x, tf.constant([0, 1]))
    assert not pruned.get_layer("hidden").kernel_mask.numpy().all()
    for layer in pruned.random_layers().values():
        layer.kernel_log_stddev.assign_add(3 * (1 - layer.kernel_mask))
    np.testing.assert_array_equal(before, Sampler(audit(pruned)).sample(x, tf.constant([0, 1])))

    with pytest.warns(UserWarning, match="ignores its input"):
        pb.prune(model, x, y, keep=1, epochs=1, batch_size=1000, verbose=0)
