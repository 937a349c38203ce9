"""A prior is one file and one line in a list."""

import dataclasses
import math

import keras
import numpy as np
import pytest
from scipy import integrate, stats

import tfpacbayes as pb
from seams.toy_prior import ToyLaplace
from tfpacbayes.bounds import priors

pytestmark = pytest.mark.slow

X = np.random.default_rng(0).normal(size=(2000, 3)).astype("float32")
Y = (X[:, 0] > X[:, 1]).astype(int)


def linear():
    return keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, name="output")])


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setattr(priors, "PRIORS", [*priors.PRIORS, ToyLaplace])
    model = pb.convert(linear(), prior=ToyLaplace(0.98765), seed=0)
    model.compile(keras.optimizers.Adam(0.05), pb.PacBayesLoss())
    model.fit(X, Y, epochs=10, batch_size=100, verbose=0)
    return model


def kl_by_quadrature(mean, stddev, scale):
    posterior, prior = stats.norm(mean, stddev), stats.laplace(0, scale)
    ends = posterior.ppf([1e-12, 1 - 1e-12])
    return integrate.fixed_quad(
        lambda w: posterior.pdf(w) * (posterior.logpdf(w) - prior.logpdf(w)), *ends, n=1000
    )[0]


def test_it_trains_certifies_exports_and_verifies(model, tmp_path):
    layer = model.get_layer("output")
    expected = sum(
        kl_by_quadrature(mean, stddev, 0.988)
        for posterior in (layer.kernel_posterior, layer.bias_posterior)
        for mean, stddev in zip(
            np.ravel(posterior.mean()), np.ravel(posterior.stddev()), strict=True
        )
    )

    certificate = pb.certify(model, X, Y)
    pb.export(model, certificate, tmp_path / "randomised")
    network, of_one_draw = pb.certify_draw(model, X, Y)
    pb.export(network, of_one_draw, tmp_path / "drawn")

    assert certificate.kl == pytest.approx(expected, rel=1e-4)
    assert certificate.selection_nats == pytest.approx(math.log(8100))
    assert max(certificate.error_bound, of_one_draw.error_bound) < 0.2
    assert pb.verify(tmp_path / "randomised", X, Y) == certificate
    assert pb.verify(tmp_path / "drawn", X, Y) == of_one_draw
    assert pb.load(tmp_path / "randomised")[0].get_layer("output").prior == ToyLaplace(0.988)


def test_without_its_line_it_is_refused():
    with pytest.raises(TypeError, match=r"one of Gaussian, .*SpikeAndSlab"):
        pb.convert(linear(), prior=ToyLaplace(1.0))


def test_a_search_counts_each_field_that_the_lattice_does_not_pay_for():
    @dataclasses.dataclass(frozen=True)
    class Shaped(ToyLaplace):
        power: int = 1

    assert Shaped(0.1).design() == Shaped(0.2).design() != Shaped(0.1, power=2).design()
