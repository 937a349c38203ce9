"""A measure is one file and one line in a list."""

import dataclasses

import numpy as np
import pytest
import tf_keras
from scipy import stats

import tfpacbayes as pb
from helpers import blobs
from seams.toy_measure import FalseAlarmGuarantee, FalseAlarms
from tfpacbayes.bounds import measures
from tfpacbayes.bounds.measures.training_goal import training_goal

pytestmark = pytest.mark.slow

X, NUMBERS = blobs(1000)
NAMES = ["ash", "elm", "oak"]
Y = np.array(NAMES)[NUMBERS]


@pytest.fixture
def net():
    net = tf_keras.Sequential([tf_keras.Input((4,)), tf_keras.layers.Dense(3, use_bias=False)])
    net.set_weights([np.eye(4, 3)])
    return net


def test_it_certifies_exports_and_verifies(net, monkeypatch, tmp_path):
    monkeypatch.setattr(measures, "GUARANTEES", [*measures.GUARANTEES, FalseAlarmGuarantee])
    alarms = X[Y != "oak", :3].argmax(axis=1) == 2

    certificate = pb.certify_holdout(net, X, Y, measures=[FalseAlarms("oak")])
    pb.export(net, certificate, tmp_path / "honest")

    (guarantee,) = certificate.guarantees
    assert guarantee.observed == alarms.mean() > 0.01
    exact = stats.beta.isf(0.05 / 2, alarms.sum() + 1, (~alarms).sum())
    assert guarantee.bound == pytest.approx(exact)
    assert "of the other classes' examples for 'oak'." in str(certificate)
    assert pb.verify(tmp_path / "honest", X, Y) == certificate

    none = dataclasses.replace(guarantee, rates=(dataclasses.replace(guarantee.rates[0], mean=0),))
    pb.export(net, dataclasses.replace(certificate, guarantees=(none,)), tmp_path / "tampered")
    with pytest.raises(pb.CertificationError, match="certificate says: It takes at most"):
        pb.verify(tmp_path / "tampered", X, Y)


def test_it_steers_training():
    assert training_goal([FalseAlarms("oak")], NAMES.index).rare_class == 2


def test_without_its_line_it_is_refused(net):
    with pytest.raises(ValueError, match="FalseAlarmGuarantee is no listed"):
        pb.certify_holdout(net, X, Y, measures=[FalseAlarms("oak")])
