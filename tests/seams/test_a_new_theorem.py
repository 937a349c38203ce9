"""A theorem is one file and one line in a list."""

import numpy as np
import pytest
import tf_keras

import tfpacbayes as pb
from helpers import blobs, with_evidence
from seams.toy_theorem import McAllester
from tfpacbayes.bounds import theorems
from tfpacbayes.certification.inputs import CertificationInputs
from tfpacbayes.declarations import Declarations

pytestmark = pytest.mark.slow

X, Y = blobs(2000)


@pytest.fixture(scope="module")
def model():
    net = tf_keras.Sequential([tf_keras.Input((4,)), tf_keras.layers.Dense(3, use_bias=False)])
    net.set_weights([np.eye(4, 3)])
    model = pb.convert(net, prior=pb.Gaussian(0.4), public_weights=True, seed=0)
    model.layers[-1].kernel_mean.assign_add(0.1 * np.eye(4, 3))
    return model


def certify(model):
    inputs = CertificationInputs(model, X, Y, Declarations(), delta=0.05, measures=[pb.Recall(0)])
    return inputs.certify_by(McAllester)


@pytest.fixture
def certificate(model, monkeypatch):
    monkeypatch.setattr(theorems, "THEOREMS", [*theorems.THEOREMS, McAllester])
    return certify(model)


def test_it_certifies_exports_and_verifies(model, certificate, tmp_path):
    pb.export(model, certificate, tmp_path)

    by_maurer = pb.certify(model, X, Y, draws=len(X), seed=0, measures=[pb.Recall(0)])
    assert certificate.kl == certificate.largest_layer_kl == by_maurer.kl > 0
    assert certificate.empirical_error == by_maurer.empirical_error
    assert by_maurer.error_bound < certificate.error_bound < 0.5
    assert 0.5 < certificate.guarantees[0].bound < certificate.guarantees[0].observed
    assert "McAllester's" in str(certificate)
    assert pb.verify(tmp_path, X, Y) == pb.load(tmp_path)[1] == certificate


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("kl", "its KL is"),
        ("largest_layer_kl", "its 'largest_layer_kl' is"),
        ("empirical_error", "noise cannot explain"),
    ],
)
def test_verify_catches_a_tampered_term(model, certificate, monkeypatch, tmp_path, term, message):
    with monkeypatch.context() as patch:  # Or `export` itself would refuse.
        patch.setattr("tfpacbayes.serving.claim.Claim.mismatches", lambda _: [])
        pb.export(model, with_evidence(certificate, **{term: 0.0}), tmp_path)

    with pytest.raises(pb.CertificationError, match=message):
        pb.verify(tmp_path, X, Y)


def test_without_its_line_it_is_refused(model):
    with pytest.raises(ValueError, match="McAllester is no listed"):
        certify(model)
