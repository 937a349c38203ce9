"""Every case of the 50-digit reference file."""

import json

import pytest

from pipelines.macaulay.quadrature import mixture_kl_by_quadrature
from tfpacbayes import bounds


@pytest.fixture
def cases(shared_folder):
    sections = json.loads((shared_folder / "reference" / "reference_values.json").read_text())

    def of(name):
        assert sections[name]["cases"]
        return sections[name]["cases"]

    return of


def test_kl_inverse(cases):
    for case in cases("binary_kl_inverse"):
        upper = bounds.kl_inverse(case["q"], case["c"])
        assert case["upper"] <= upper <= case["upper"] * (1 + 1e-12), case


@pytest.mark.parametrize("name", ["maurer", "seeger", "mcallester"])
def test_theorems(cases, name):
    for case in cases(name):
        bound = getattr(bounds, name)(case["empirical_risk"], case["kl"], case["n"], case["delta"])
        assert case["bound"] <= bound <= case["bound"] * (1 + 1e-12), case


def test_gaussian_kl(cases):
    for case in cases("gaussian_kl"):
        kl = bounds.gaussian_kl(case["mean"], case["std"], case["prior_mean"], case["prior_std"])
        assert kl == pytest.approx(case["kl"], rel=1e-10, abs=0), case


def test_mixture_kl(cases):
    for case in cases("mixture_kl"):
        weights = [case["spike_weight"], 1 - case["spike_weight"]]
        arguments = (case["mean"], case["std"], weights, [case["spike_std"], case["slab_std"]])
        assert bounds.mixture_kl(*arguments) == pytest.approx(case["variational_bound"], rel=1e-12)
        assert mixture_kl_by_quadrature(*arguments) == pytest.approx(case["true_kl"], rel=1e-8)
