"""Groups and measures on real networks: what is certified is stored, served and verified."""

import dataclasses
import json

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy import special, stats

import tfpacbayes as pb
from tfpacbayes.bounds.measures import thresholds

pytestmark = pytest.mark.slow
RNG = np.random.default_rng(0)
X = RNG.normal(size=(1200, 2)).astype(np.float32)
CHANCE = special.expit(3 * X[:, 0] - 2)
Y = np.where(RNG.random(1200) < CHANCE, "sick", "fine")
VALUES = 3 * X[:, 0] - 2 + RNG.normal(size=1200)
PATIENT = RNG.integers(0, 40, 1200)
SEX = RNG.choice(["f", "m", "x"], 1200, p=[0.5, 0.49, 0.01])


@pytest.fixture(scope="module")
def net():
    built = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    built.set_weights([np.float32([[3], [0]]), np.float32([-2])])
    return built


@pytest.fixture(scope="module")
def posterior(net):
    prior = pb.Gaussian(0.05)
    return pb.convert(net, prior=prior, public_weights=True, class_names=["fine", "sick"], seed=0)


@pytest.fixture(scope="module")
def everything(net):
    measures = [
        pb.Recall("sick", at_least=0.8),
        pb.Precision("sick", at_least=0.55),
        pb.WorstClass(),
        pb.BalancedError(),
        pb.Cost([[0, 1], [5, 0]]),
        pb.Slices(sex=SEX),
    ]
    return pb.certify_holdout(net, X, Y, measures=measures)


def served(model, certificate, folder, y=Y, **beside):
    pb.export(model, certificate, folder)
    assert pb.verify(folder, X, y, **beside) == certificate
    outputs = tf.saved_model.load(str(folder)).signatures["serving_default"](x=tf.constant(X))
    return {name: values.numpy() for name, values in outputs.items()}


def refused(message):
    return pytest.raises(pb.CertificationError, match=message)


def test_the_export_applies_the_threshold_that_was_measured(net, everything, tmp_path):
    says_sick = served(net, everything, tmp_path, slices={"sex": SEX})["label"] == b"sick"
    assert np.array_equal(says_sick, CHANCE > everything.decision.threshold)  # noqa: SIM300
    sick, wrong = Y == "sick", says_sick != (Y == "sick")
    by_class = [wrong[sick].mean(), wrong[~sick].mean()]
    expected = [says_sick[sick].mean(), sick[says_sick].mean(), max(by_class), np.mean(by_class)]
    expected += [(wrong * np.where(sick, 5, 1)).mean(), *(wrong[v == SEX].mean() for v in "fmx")]
    assert [g.observed for g in everything.guarantees] == pytest.approx(expected)
    assert [g.bound for g in everything.guarantees[:2]] == [0.8, 0.55]
    with refused("slices="):
        pb.verify(tmp_path, X, Y)
    with refused("slices and groups"):
        pb.verify(tmp_path, X, Y, slices={"sex": SEX[::-1]})


def test_the_statement_and_the_file_hold_every_guarantee(everything):
    text = " ".join(str(everything).split())
    assert "It finds at least 80.00% of the examples of class 'sick' (recall)." in text
    assert "At least 55.00% of its predictions of 'sick' are right (precision)." in text
    assert text.count("That is too few") == 1
    record = json.loads(everything.to_json())
    assert record["format_version"] == 2
    assert {"measure", "of", "bound", "observed", "count"} <= set(record["guarantees"][0])
    assert pb.Certificate.from_json(everything.to_json()) == everything


@pytest.mark.parametrize(
    ("edit", "message"),
    [({"bound": 0.9}, "edited"), ({"share": 0.9}, "more than delta"), ({"target": 0.95}, "edited")],
)
def test_an_edited_guarantee_is_refused(everything, edit, message):
    record = json.loads(everything.to_json())
    record["guarantees"][0].update(edit)
    with refused(message):
        pb.Certificate.from_json(json.dumps(record))


def test_verify_measures_each_guarantee_again(net, tmp_path):
    honest = pb.certify_holdout(net, X, Y, measures=[pb.Precision("sick")])
    (guarantee,) = honest.guarantees
    rates = (dataclasses.replace(guarantee.rates[0], mean=guarantee.rates[0].mean - 0.02),)
    flattered = dataclasses.replace(
        honest, guarantees=(dataclasses.replace(guarantee, rates=rates),)
    )
    pb.export(net, flattered, tmp_path)
    with refused("The stored model gives"):
        pb.verify(tmp_path, X, Y)


def test_the_statement_gives_a_threshold_with_all_its_digits(net):
    found = pb.certify_holdout(net, X, Y, measures=[pb.Recall("sick", threshold=0.9999985)])
    assert "above 0.9999985." in found.claim()


def test_no_measure_leaves_the_whole_delta_to_the_error(net):
    certificate, mistakes = pb.certify_holdout(net, X, Y), ((CHANCE > 0.5) != (Y == "sick")).sum()
    assert certificate.guarantees == ()
    assert certificate.error_bound == pytest.approx(
        stats.beta.isf(0.05, mistakes + 1, 1200 - mistakes)
    )


def test_least_cost_predicts_by_expected_cost_and_reads_a_frame_by_name(net):
    matrix = pd.DataFrame([[0, 4], [1, 0]], ["sick", "fine"], ["sick", "fine"])
    (cost,) = pb.certify_holdout(net, X, Y, measures=[pb.Cost(matrix, minimise=True)]).guarantees
    wrong = (CHANCE > 0.2) != (Y == "sick")
    assert cost.observed == pytest.approx((wrong * np.where(Y == "sick", 4, 1)).mean())


def test_a_posterior_abstains_by_group_on_fresh_draws(posterior, tmp_path, monkeypatch):
    monkeypatch.setattr(thresholds, "PROBABILITIES", np.array([0, 0.6, 0.8, 0.9, 0.97]))
    groups, measures = np.arange(1200) // 2, [pb.Abstain(max_error=0.13)]
    certificate = pb.certify(
        posterior, X, Y, groups=groups, measures=measures, draws=30_000, seed=0
    )
    outputs = served(posterior, certificate, tmp_path, groups=groups)
    error, answered = certificate.guarantees
    assert (certificate.sample_size, certificate.draws) == (600, 30_000)
    assert error.observed < error.bound <= 0.13
    assert "a random row of a random group" in " ".join(str(certificate).split())
    confident = outputs["probabilities"].max(axis=1) > np.float32(certificate.decision.threshold)
    assert np.array_equal(outputs["abstained"], ~confident)
    assert answered.bound < confident.mean() < 0.9
    with refused("counts groups"):
        pb.verify(tmp_path, X, Y)
    with refused("not the examples"):
        pb.verify(tmp_path, X, Y, groups=groups // 2)


def test_one_draw_takes_a_target(posterior):
    wanted = [pb.Recall("sick", at_least=0.7)]
    network, certificate = pb.certify_draw(posterior, X, Y, measures=wanted, tries=2, seed=0)
    (recall,), found = certificate.guarantees, special.expit(network(X).numpy()[Y == "sick", 0])
    assert recall.observed == pytest.approx((found > certificate.decision.threshold).mean())
    assert recall.sequence is None
    assert 0.7 <= recall.bound < recall.observed


def test_a_regression_is_certified_served_and_verified(net, tmp_path):
    measures = [pb.Within(), pb.AbsoluteError(clip=4)]
    certificate = pb.certify_holdout(net, X, VALUES, measures=measures)
    misses = np.abs(served(net, certificate, tmp_path, VALUES)["value"] - VALUES)
    within, absolute = certificate.guarantees
    assert (certificate.error_bound, within.of) == (0.1, certificate.tolerance)
    assert within.observed == (misses <= certificate.tolerance).mean()
    assert misses.mean() < absolute.bound < misses.mean() + 0.06
    assert f"misses by more than {certificate.tolerance} on at most 10.00%" in certificate.claim()


def test_the_slices_of_a_regression_pay_for_its_tolerance(net):
    certificate = pb.certify_holdout(net, X, VALUES, measures=[pb.Within(), pb.Slices(sex=SEX)])
    missed = (np.abs(3 * X[:, 0] - 2 - VALUES) > certificate.tolerance)[SEX == "f"]
    expected = stats.beta.isf(0.05 / 2 / 3 / 27_000, missed.sum() + 1, (~missed).sum())
    assert certificate.guarantees[1].bound == pytest.approx(expected)


def test_a_column_of_groups_is_no_input_and_its_overlap_is_refused(net):
    frame = pd.DataFrame({"a": X[:, 0], "patient": PATIENT, "b": X[:, 1]})
    certificate = pb.certify_holdout(net, frame, Y, groups="patient")
    rates = pd.Series((CHANCE > 0.5) != (Y == "sick")).groupby(PATIENT).mean()
    assert (certificate.theorem, certificate.sample_size) == ("betting", 40)
    assert certificate.empirical_error == pytest.approx(rates.mean())
    of_arrays = pb.certify_holdout(net, X, Y, groups=PATIENT.astype(float))
    assert (certificate.evidence, certificate.hashes.data) == (
        of_arrays.evidence,
        of_arrays.hashes.data,
    )
    assert "The groups are independent" in certificate.assumptions[0]
    with refused("groups are in the training data"):
        pb.certify_holdout(
            net, frame[600:], Y[600:], groups="patient", training_data=(frame[:600], Y[:600])
        )


def test_a_row_of_two_groups_is_a_mistake_and_a_copy_within_one_is_not(net):
    x, y = np.float32([[k + 2, 0] for k in range(40)]), np.ones(40, int)
    x[1], x[20] = x[0], x[39]
    groups = np.arange(40) // 4
    with pytest.warns(UserWarning, match="no better"):
        assert pb.certify_holdout(net, x, y, groups=groups).empirical_error == 0.05


@pytest.mark.filterwarnings("ignore:The bound of")
@pytest.mark.parametrize("is_fixed", [True, False], ids=["fixed", "posterior"])
def test_oversampling_within_groups_flatters_no_bound(net, posterior, is_fixed):
    def bounds(rows, **declared):
        given = {"groups": rows // 6, "measures": [pb.Precision("sick")], **declared}
        if is_fixed:
            found = pb.certify_holdout(net, X[rows], Y[rows], **given)
        else:
            found = pb.certify_draw(posterior, X[rows], Y[rows], tries=1, seed=0, **given)[1]
        return found.error_bound, found.guarantees[0].bound

    once = np.arange(1200)
    oversampled = np.repeat(once, np.where(Y == "sick", 9, 1))
    (error, precision), (its_error, its_precision) = bounds(once), bounds(oversampled)
    assert its_error >= error
    assert its_precision <= precision < bounds(oversampled, natural_duplicates=True)[1]
    assert bounds(np.repeat(once, 2)) == pytest.approx((error, precision))


def test_a_prior_must_have_been_split_as_it_is_certified(net):
    options = {"epochs": 1, "verbose": 0, "seed": 0, "batch_size": 600}
    by_row, by_group = (pb.learn_prior(net, X, Y, groups=g, **options) for g in (None, PATIENT))
    with refused("row by row"):
        pb.certify(by_row, X, Y, groups=PATIENT)
    with refused("split off by group"):
        pb.certify(by_group, X, Y)
    with refused("same preprocessing and groups"):
        pb.certify(by_group, X, Y, groups=np.roll(PATIENT, 1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": PATIENT[1:]}, "1,199 values for the groups"),
        ({"groups": PATIENT % 7}, "Too few groups: 7"),
        ({"groups": np.where(PATIENT, PATIENT, np.nan)}, "has no group"),
        ({"groups": "patient"}, "no DataFrame"),
        ({"measures": ["recall"]}, "Expected measures"),
        ({"measures": [pb.Recall("ill")]}, "no class 'ill'"),
        ({"measures": [pb.Slices(age=X[:, 1])]}, "at most 100"),
        ({"measures": [pb.Cost(np.ones((3, 3)))]}, "each of the 2 classes"),
        ({"measures": [pb.Within(1)]}, "regression=True"),
        ({"measures": [pb.Abstain(max_error=0.1), pb.Recall(1, at_least=0.5)]}, "one rule"),
        ({"measures": [pb.Recall(0, threshold=0.1), pb.Recall(1, threshold=0.9)]}, "one rule"),
        ({"measures": [pb.Precision(1, at_least=0.5), pb.Recall(1, threshold=0.9)]}, "one rule"),
        ({"measures": [pb.Precision(1)], "votes": 3}, "vote"),
    ],
)
def test_bad_requests_are_refused(posterior, options, message):
    with refused(message):
        pb.certify(posterior, X, Y, **options)


def test_groups_cannot_be_matched_with_a_shuffled_dataset(posterior):
    dataset = tf.data.Dataset.from_tensor_slices((X, Y)).shuffle(
        9, seed=0, reshuffle_each_iteration=False
    )
    with refused("shuffled"):
        pb.certify(posterior, dataset, groups=PATIENT)


def test_slices_cannot_be_matched_with_a_generator_that_shuffles(net):
    rng = np.random.default_rng(0)

    def shuffled():
        order = rng.permutation(1200)
        yield X[order], (Y == "sick")[order].astype(int)

    batches = (tf.TensorSpec([None, 2]), tf.TensorSpec([None], tf.int64))
    dataset = tf.data.Dataset.from_generator(shuffled, output_signature=batches)
    with refused("line up with the slices"):
        pb.certify_holdout(net, dataset, measures=[pb.Slices(sex=SEX)])
