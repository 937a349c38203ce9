"""Each bound on distributions whose truth is known, and again without the term that it needs.

The predictors are written in NumPy, so that hundreds of samples can be certified.
"""

import dataclasses
import functools
import math

import numpy as np
import pytest
from scipy import stats

import tfpacbayes as pb
from tfpacbayes.bounds.certificate import Hashes
from tfpacbayes.bounds.measures import thresholds
from tfpacbayes.bounds.measures.assessment import Assessment
from tfpacbayes.bounds.outcomes import Decision, Outcomes, Part, Rate, as_predictions
from tfpacbayes.bounds.theorems.binomial import Binomial, held_out_theorem
from tfpacbayes.bounds.theorems.maurer import Maurer, chernoff
from tfpacbayes.certification.counted_examples import outline
from tfpacbayes.data.sample import Sample

pytestmark = pytest.mark.slow
DELTA = 0.2


def held_out(error):
    theorem = held_out_theorem(grouped=bool(error.histogram))
    return theorem(selection_nats=0.0, **theorem.error_terms(error))


def certified(measures, labels, y, *, scores=0, classes=2, evidence=held_out, **beside):
    """The certificate of one prediction for each example."""
    sample = Sample(np.zeros((len(y), 1)), y, input_shape=(1,), classes=classes)
    sample.groups, sample.slices = beside.get("groups"), beside.get("slices", {})
    predictions = as_predictions(np.stack(np.broadcast_arrays(labels, scores), -1))[:, None]

    def predict(decision, _):
        return Outcomes(predictions, y, decision, evidence is held_out, **beside)

    findings = Assessment(measures, outline(sample, None)).run(predict, evidence, DELTA)
    return pb.Certificate(
        **findings._asdict(), delta=DELTA, classes=classes, assumptions=(), hashes=Hashes(*"apqd")
    )


def failures(trial, count):
    """How often each of the trial's claims is false, over seeded samples."""
    return np.mean([trial(np.random.default_rng(seed)) for seed in range(count)], axis=0)


def is_false(guarantee, truth):
    return guarantee.bound > truth if guarantee.at_least else guarantee.bound < truth


def rederived(certificate, guarantee, *, price=1, **changes):
    """A guarantee as it would be with another share of delta, or without paying."""
    changed = dataclasses.replace(guarantee, **changes)
    decision = Decision(rule="threshold", candidates=price)
    return changed.with_bound(certificate.evidence, DELTA, decision, certificate.grouped)


def with_errors(rng, y, rate, classes=2):
    return np.where(rng.random(len(y)) < rate, (y + 1) % classes, y)


@pytest.fixture
def few_thresholds(monkeypatch):
    monkeypatch.setattr(thresholds, "PROBABILITIES", np.append(0, 1 - 0.8 ** np.arange(1, 20)))


def test_all_slices_and_classes_hold_together_only_with_their_shares():
    def trial(rng):
        y, region = rng.integers(0, 2, 600), rng.integers(0, 4, 600).astype(str)
        measures = [pb.Slices("region"), pb.Recall(), pb.Precision()]
        found = certified(measures, with_errors(rng, y, 0.3), y, slices={"region": region})
        unshared = [rederived(found, g, share=1.0) for g in found.guarantees]
        return [
            found.error_bound < 0.3 or any(is_false(g, 0.7 if g.at_least else 0.3) for g in some)
            for some in (found.guarantees, unshared)
        ]

    shared, unshared = failures(trial, 200)
    assert 0.05 < shared <= DELTA < unshared - 0.2


@pytest.mark.parametrize(
    ("measure", "truth"),
    [
        (pb.WorstClass(), 0.4),
        (pb.BalancedError(), 0.2),
        (pb.Cost([[0, 1, 1], [1, 0, 1], [9, 1, 0]]), 0.8 * 0.05 + 0.15 * 0.15 + 0.05 * 0.4 * 9),
    ],
    ids=["worst", "balanced", "cost"],
)
def test_measures_of_all_classes_hold_where_what_was_observed_does_not(measure, truth):
    def trial(rng):
        y = rng.choice(3, 400, p=[0.8, 0.15, 0.05])
        labels = with_errors(rng, y, np.array([0.05, 0.15, 0.4])[y], 3)
        (guarantee,) = certified([measure], labels, y, classes=3).guarantees
        return is_false(guarantee, truth), guarantee.observed < truth

    bounded, observed = failures(trial, 120)
    assert bounded <= DELTA / 2 < observed - 0.2


def test_a_found_recall_holds_and_uses_its_delta(monkeypatch):
    monkeypatch.setattr(thresholds, "PROBABILITIES", np.append(0, np.linspace(0.75, 0.84, 19)))

    def trial(rng):
        y = (rng.random(400) < 0.3).astype(int)
        scores = rng.random(400) ** np.where(y, 0.2, 1)
        found = certified([pb.Recall(1, at_least=0.66)], 0, y, scores=scores)
        truth = 1 - found.decision.threshold**5
        naive = max(t for t in thresholds.PROBABILITIES if (scores[y == 1] > t).mean() >= 0.66)
        return is_false(found.guarantees[0], truth), 1 - naive**5 < 0.66

    tested, naive = failures(trial, 200)
    assert 0.03 < tested < DELTA / 2 + 0.04 < naive - 0.1  # 0.04 is two standard errors.


@pytest.mark.parametrize("abstains", [False, True], ids=["precision", "abstention"])
def test_a_target_that_no_threshold_meets_passes_only_without_the_payment(few_thresholds, abstains):
    measure = pb.Abstain(max_error=0.299) if abstains else pb.Precision(1, at_least=0.701)

    def trial(rng):
        y, scores = (rng.random(1500) < 0.7).astype(int), rng.random(1500)
        found = certified([measure], int(abstains), y, scores=scores)
        guarantee = found.guarantees[0]
        best = min(
            stats.beta.ppf(1 - DELTA * guarantee.share, (chosen == 0).sum() + 1, chosen.sum())
            for chosen in (y[scores > threshold] for threshold in thresholds.PROBABILITIES)
        )
        return guarantee.meets(guarantee.target), best <= 0.299

    paid, unpaid = failures(trial, 100)
    share = DELTA / (3 if abstains else 2)
    assert paid <= share < unpaid - 0.1


def test_what_depends_on_a_found_threshold_pays_for_all_thresholds():
    rng = np.random.default_rng(0)
    y = (rng.random(500) < 0.3).astype(int)
    scores = rng.random(500) ** np.where(y, 0.2, 1)
    found = certified([pb.Recall(1, at_least=0.8), pb.Precision(1)], 0, y, scores=scores)
    chosen, delta = scores.astype("f") > np.float32(found.decision.threshold), DELTA / 3 / 342
    right, wrong, errors = y[chosen].sum(), (1 - y[chosen]).sum(), (chosen != y).sum()
    assert found.guarantees[0].bound == 0.8
    assert found.guarantees[1].bound == pytest.approx(stats.beta.ppf(delta, right, wrong + 1))
    assert found.error_bound == pytest.approx(stats.beta.isf(delta, errors + 1, 500 - errors))


def test_a_found_tolerance_is_an_order_statistic_and_holds():
    def trial(rng):
        misses = rng.exponential(size=150).astype("f")
        found = certified([pb.Within()], misses, np.zeros(150, "f"), classes=0)
        allowed = int(stats.binom.ppf(0.95 * DELTA, 150, 0.1)) - 1
        assert 1 <= found.tolerance / np.sort(misses)[-allowed - 1] < 1.011
        naive = np.quantile(misses, 0.9)
        return math.exp(-found.tolerance) > found.error_bound, math.exp(-naive) > 0.1

    tested, naive = failures(trial, 150)
    assert 0.05 < tested <= DELTA < naive - 0.2


def test_the_clipped_absolute_error_holds():
    def trial(rng):
        misses, measures = rng.exponential(size=60), [pb.Within(1), pb.AbsoluteError(clip=3)]
        guarantee = certified(measures, misses, np.zeros(60, "f"), classes=0).guarantees[1]
        return is_false(guarantee, 1 - math.exp(-3)), guarantee.observed < 1 - math.exp(-3)

    bounded, observed = failures(trial, 120)
    assert bounded <= DELTA / 2 < observed - 0.2


def test_groups_hold_where_rows_do_not():
    def trial(rng):
        rates = rng.beta(0.5, 2, 20)  # Their mean is 0.2. Easy groups are larger.
        groups = np.repeat(np.arange(20), np.where(rates < 0.1, 40, 10))
        y = rng.integers(0, 2, len(groups))
        labels = with_errors(rng, y, rates[groups])
        by_group = certified([pb.Recall(1)], labels, y, groups=groups)
        assert by_group.sample_size == 20
        false = by_group.error_bound < 0.2 or is_false(by_group.guarantees[0], 0.8)
        return false, certified([], labels, y).error_bound < 0.2

    grouped, by_row = failures(trial, 100)
    assert grouped <= DELTA < by_row - 0.5


def test_draws_count_as_those_of_the_smallest_group():
    groups = np.repeat(np.arange(10), [1] * 9 + [500])

    def trial(rng):
        wrong = rng.random((len(groups), 3)) < 0.3
        outcomes = Outcomes(wrong, groups, Decision(), False, groups)
        rate = outcomes.rate(Part(wrong))
        return [chernoff(rate.mean, n, DELTA) < 0.3 for n in (10 * rate.draws, wrong.size)]

    weighed, by_row = failures(trial, 300)
    assert weighed <= DELTA < by_row - 0.1


@pytest.mark.parametrize(
    "measure", [pb.Recall(1), pb.Precision(1), pb.BalancedError(), pb.WorstClass()], ids=repr
)
def test_a_posterior_that_memorises_is_covered_only_with_its_kl(measure):
    """The prior guesses each label. The posterior knows those of the sample, and no others."""

    def evidence(error, kl):
        fields = {"sample_size": 200, "selection_nats": 0.0, "kl_by_layer": ()}
        return Maurer(**fields, empirical_error=error.mean, kl=kl, draws=200)

    def trial(rng):
        y = rng.integers(0, 2, 200)
        labels = with_errors(rng, y, 0.05)
        kl = 200 * stats.entropy([0.95, 0.05], [0.5, 0.5])
        paying = [functools.partial(evidence, kl=nats) for nats in (kl, 0.0)]
        return [
            is_false(certified([measure], labels, y, evidence=e).guarantees[0], 0.5) for e in paying
        ]

    assert failures(trial, 10).tolist() == [0, 1]


def test_a_posteriors_precision_pays_for_its_draws_and_two_coins():
    posterior = Maurer(
        sample_size=1000,
        selection_nats=3.0,
        empirical_error=0.1,
        kl=7.0,
        kl_by_layer=(),
        draws=5000,
    )
    rate = Rate(count=200.0, mean=0.1, trials=1000, draws=5, selected=True)
    wrong = 1000 * chernoff(0.02, 5000, 0.0025)
    right = 1000 * (1 - chernoff(1 - 0.18, 5000, 0.0025))
    found = posterior.rate_bound(rate, 0.05)
    spent = (wrong + right) * stats.entropy([wrong, right], [found, 1 - found])
    assert spent == pytest.approx(10 + math.log(4000 / 0.045))


def test_a_precision_takes_every_forfeit_for_a_false_alarm():
    """Oversampling has given the training side a copy of nearly every false alarm."""

    def trial(rng):
        kind = rng.choice(3, 500, p=[0.2, 0.1, 0.7])  # Found, a false alarm, rightly left.
        forfeited = (kind == 1) & (rng.random(500) < 0.9)
        y, labels = (kind == 0).astype(int), (kind < 2) & ~forfeited
        predictions = as_predictions(np.stack([labels, labels], -1))[:, None]
        outcomes = Outcomes(predictions, y, Decision(), True, None, {}, np.arange(500), forfeited)
        error = outcomes.rate(Part(outcomes.mistakes))
        evidence = Binomial(selection_nats=0.0, may_have_copies=True, **Binomial.error_terms(error))
        rate = outcomes.rate(Part(outcomes.mistakes, selected=labels[:, None]))
        as_a_class = dataclasses.replace(rate, training_copies=0)
        return [evidence.rate_bound(r, DELTA) < 1 / 3 for r in (rate, as_a_class)]

    assert failures(trial, 50).tolist() == [0, 1]
