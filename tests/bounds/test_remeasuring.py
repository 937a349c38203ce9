"""What `verify` allows for when it measures again, and what it does not."""

import contextlib

import numpy as np
import pytest

import tfpacbayes as pb
from tfpacbayes.bounds.certificate import Hashes
from tfpacbayes.bounds.outcomes import Decision, Outcomes, as_predictions
from tfpacbayes.bounds.remeasuring import check_rates
from tfpacbayes.bounds.theorems.binomial import Betting, Binomial
from tfpacbayes.bounds.theorems.maurer import Maurer

ROWS = 1000


def outcomes(wrong, *, held_out=True, groups=None):
    """One prediction for each example. Those at the places `wrong` are mistakes."""
    labels = np.isin(np.arange(ROWS), wrong)
    predictions = as_predictions(np.stack([labels, np.zeros(ROWS)], -1))[:, None]
    return Outcomes(predictions, np.zeros(ROWS, int), Decision(), held_out, groups)


def check(theorem, stated, found, *, passes, **terms):
    evidence = theorem(selection_nats=0.0, **terms, **theorem.error_terms(stated.error))
    certificate = pb.Certificate(
        evidence=evidence, delta=0.05, classes=2, assumptions=(), hashes=Hashes(*"apqd")
    )
    refused = pytest.raises(pb.CertificationError, match="noise cannot explain")
    with contextlib.nullcontext() if passes else refused:
        check_rates(certificate, found)


@pytest.mark.parametrize(("mistakes", "passes"), [(0, True), (101, True), (102, False)])
def test_a_fixed_network_may_do_better_or_flip_one_label(mistakes, passes):
    check(Binomial, outcomes(range(100)), outcomes(range(mistakes)), passes=passes)


@pytest.mark.parametrize(("mistakes", "passes"), [(0, True), (150, True), (300, False)])
def test_fresh_draws_may_differ_by_their_noise(mistakes, passes):
    stated, found = (outcomes(range(count), held_out=False) for count in (100, mistakes))
    check(Maurer, stated, found, passes=passes, kl=0.0, kl_by_layer=())


@pytest.mark.parametrize(("wrong", "passes"), [(range(5, ROWS, 10), True), (range(100), False)])
def test_the_same_error_must_be_spread_over_the_groups_as_stated(wrong, passes):
    groups = np.arange(ROWS) // 10
    stated, found = outcomes(range(0, ROWS, 10), groups=groups), outcomes(wrong, groups=groups)
    check(Betting, stated, found, passes=passes)
