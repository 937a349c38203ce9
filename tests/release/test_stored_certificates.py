"""Certificates that release 0.1.0 wrote. Never regenerate format_1/."""

import dataclasses
import json

import pytest

import tfpacbayes as pb
from release.inputs import STORED

EXPECTED = json.loads((STORED / "certificates/expected.json").read_text())
each_kind = pytest.mark.parametrize("kind", EXPECTED)


def class_of(kind):
    return pb.LinearNllCertificate if kind == "linear_nll" else pb.Certificate


def read(kind):
    return class_of(kind).from_json((STORED / "certificates" / f"{kind}.json").read_text())


def assert_as_released(certificate, kind):
    for name, value in EXPECTED[kind]["fields"].items():
        in_json = json.dumps(getattr(certificate, name), default=dataclasses.asdict)
        assert json.loads(in_json) == value, name
    for name, value in EXPECTED[kind]["derived"].items():
        assert getattr(certificate, name) == pytest.approx(value, rel=1e-11), name


@each_kind
def test_it_reads_with_its_values_and_states_its_bound(kind):
    certificate = read(kind)

    assert isinstance(certificate, class_of(kind))
    assert_as_released(certificate, kind)
    assert f"at most {EXPECTED[kind]['printed_bound']}" in " ".join(str(certificate).split())


@each_kind
def test_it_survives_being_written_again(kind):
    assert class_of(kind).from_json(read(kind).to_json()) == read(kind)


@each_kind
def test_replacing_a_field_derives_the_bound_again(kind):
    bound = "loss_bound" if kind == "linear_nll" else "error_bound"
    certificate = read(kind)

    changed = dataclasses.replace(certificate, delta=0.001)

    assert changed.delta == 0.001
    assert getattr(changed, bound) > getattr(certificate, bound)
    assert_as_released(dataclasses.replace(changed, delta=certificate.delta), kind)
