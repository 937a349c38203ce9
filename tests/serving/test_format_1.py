"""Exports in format version 1 must open for good. Never regenerate these files."""

from pathlib import Path

import pytest
from sklearn.datasets import load_digits

import tfpacbayes as pb
from helpers import stored_inputs, stored_table

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "bound"), [("learned_prior", 0.104704), ("seeded_draw", 0.361735)]
)
def test_a_stored_export_still_verifies(name, bound):
    certificate = pb.verify(
        Path(__file__).parent / "format_1" / name, *load_digits(return_X_y=True)
    )
    assert certificate.error_bound == pytest.approx(bound, abs=1e-6)


@pytest.mark.parametrize(("name", "data"), [("table", stored_table), ("two_inputs", stored_inputs)])
def test_a_stored_export_with_named_inputs_still_verifies(name, data):
    assert pb.verify(Path(__file__).parent / "format_1" / name, *data()).error_bound < 0.4
