import dataclasses
import json
import math
import subprocess
import sys

import pytest

from tfpacbayes import complexity
from tfpacbayes.complexity import ComplexityEstimate

ESTIMATE = ComplexityEstimate(
    method="theorem_2",
    value=16.9,
    lam=245,
    sample_size=60_000,
    prior="Gaussian(stddev=0.1) around zero",
    loss="nll",
    draws=50,
    standard_error=0.34,
)


def test_the_statement_says_what_it_is_not():
    assert str(ESTIMATE) == (
        "Estimate of C(lambda, p), not a certificate: 16.9 +/- 0.34 nats\n"
        "  Method: Theorem 2 as printed (Adi et al. 2020), 50 prior draws\n"
        "  Setting: lambda = 245, m = 60,000, nll loss\n"
        "  Prior: Gaussian(stddev=0.1) around zero\n"
        "  Caveat: The theorem omits the variation between classes, so the true C can be larger."
    )
    assert "one draw dominates" in str(dataclasses.replace(ESTIMATE, dominated=True))


@pytest.mark.parametrize("value", [0.0, 1 / 3, math.inf])
def test_json_is_strict_and_loses_nothing(value):
    estimate = dataclasses.replace(ESTIMATE, value=value, standard_error=value)
    assert json.loads(estimate.to_json(), parse_constant=pytest.fail)["format_version"] == 1
    assert ComplexityEstimate.from_json(estimate.to_json()) == estimate


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2}, "newer tfpacbayes"),
        ({"kind": "certificate"}, "complexity_estimate"),
        ({"value": math.nan}, "Expected value"),
        ({"value": "3"}, "Expected value"),
        ({"lam": 0}, "Expected lam"),
        ({"draws": 2.5}, "Expected draws"),
        ({"method": "maurer"}, "Expected method"),
        ({"dominated": "no"}, "Expected dominated"),
    ],
)
def test_damaged_fields_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        ComplexityEstimate.from_json(json.dumps(json.loads(ESTIMATE.to_json()) | change))


@pytest.mark.parametrize("text", ["", "[]", '{"kind": "complexity_estimate", "format_version": 1}'])
def test_other_text_is_refused(text):
    with pytest.raises(ValueError, match="estimate"):
        ComplexityEstimate.from_json(text)


def test_reading_an_estimate_needs_no_tensorflow():
    code = (
        "import sys; from tfpacbayes.complexity import ComplexityEstimate, corollary_1; "
        "sys.exit('tensorflow' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_every_public_name_loads():
    names = [getattr(complexity, name).__name__ for name in complexity.__all__]
    assert [name.rpartition(".")[2] for name in names] == complexity.__all__
