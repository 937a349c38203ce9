import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tfpacbayes as pb

pytestmark = pytest.mark.filterwarnings("ignore::tfpacbayes.errors.UselessBoundWarning")

RANDOM = np.random.default_rng(0)
SCORE = RANDOM.beta(0.4, 0.8, 2000).round(1)  # Many lie on a threshold, as a forest's do.
Y = (RANDOM.random(2000) < SCORE).astype(int)
PREDICTED = (SCORE > 0.5).astype(int)
NAMES = np.array(["fine", "fraud"])
GROUPS, REGION = RANDOM.integers(0, 300, 2000), RANDOM.choice(["north", "south"], 2000)


def exact(mistakes, delta=0.05):
    return stats.beta.isf(delta, mistakes.sum() + 1, len(mistakes) - mistakes.sum())


@pytest.mark.parametrize(
    "given",
    [
        {"labels": Y, "predictions": PREDICTED * 1.0},
        {"labels": list(Y == 1), "predictions": np.where(PREDICTED, "true", "FALSE")},
        {"labels": pd.Series(Y, dtype="boolean"), "predictions": PREDICTED[:, None]},
        {"labels": Y.astype(str), "predictions": PREDICTED == 1},
        {
            "labels": pd.Categorical(NAMES[Y]),
            "predictions": np.array([b"Fine ", b"FRAUD"])[PREDICTED],
        },
        {"labels": np.eye(2)[Y], "scores": SCORE},
        {"labels": Y, "scores": np.stack([0 * SCORE, 8 * SCORE - 4], axis=1)},
        {"labels": NAMES[Y], "scores": pd.DataFrame({"p_fraud": SCORE, "p_fine": 1.001 - SCORE})},
        {"labels": np.where(Y, "bad", "good"), "scores": SCORE, "class_names": ["good", "bad"]},
        {"labels": np.where(Y, "bad", "good"), "scores": pd.Series(SCORE * 0.999, name="bad")},
    ],
)
def test_any_spelling_gives_the_binomial_bound(given):
    certificate = pb.certify_predictions(**given)
    assert certificate.error_bound == pytest.approx(exact(Y != PREDICTED))
    assert "user's word" in certificate.declarations[0]


def test_a_class_that_is_only_predicted_is_a_mistake():
    predicted = np.where(np.arange(2000) < 30, "cannot say", NAMES[PREDICTED])
    with pytest.warns(UserWarning, match="'cannot say', which no label is. Those 30"):
        certificate = pb.certify_predictions(NAMES[Y], predicted)
    assert certificate.error_bound == pytest.approx(exact(NAMES[Y] != predicted))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "predictions or scores="),
        ({"predictions": PREDICTED[1:]}, "2,000 labels and 1,999 predictions"),
        ({"predictions": [0, None, *PREDICTED[2:]]}, "no usable prediction in row 1"),
        ({"predictions": SCORE}, "pass them as scores="),
        ({"predictions": np.eye(2)[PREDICTED]}, "pass scores="),
        ({"predictions": NAMES[PREDICTED]}, "Write them as the labels are"),
        ({"predictions": PREDICTED, "scores": 1 - SCORE}, "do not go with the predictions"),
        ({"predictions": PREDICTED, "measures": pb.Abstain(max_error=0.1)}, "as scores="),
        ({"scores": 8 * SCORE - 4}, "sigmoid"),
        ({"scores": np.where(Y, np.nan, SCORE)}, "none missing"),
        ({"predictions": np.where(Y, np.inf, 0), "measures": pb.Within()}, "no usable prediction"),
        ({"labels": RANDOM.random(2000), "predictions": SCORE}, r"measures=\[Within"),
        ({"labels": [np.nan, *Y[1:]], "predictions": PREDICTED}, "missing label"),
    ],
)
def test_what_is_unclear_is_refused(given, message):
    with pytest.raises(ValueError, match=message):
        pb.certify_predictions(**{"labels": Y, **given})


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("threshold", [0.2, 0.7])
def test_a_threshold_acts_as_it_will_on_the_users_scores(dtype, threshold):
    scores = (SCORE + (np.arange(2000) % 2) * 1e-12 * (SCORE < 1)).astype(dtype)
    found = pb.certify_predictions(Y, scores=scores, measures=pb.Recall(1, threshold=threshold))
    assert found.guarantees[0].bound == pytest.approx(1 - exact(scores[Y == 1] <= threshold, 0.025))


def test_each_rule_on_scores():
    def observed(measure):
        certificate = pb.certify_predictions(Y, PREDICTED, scores=SCORE, measures=measure)
        return certificate.guarantees[0].observed, certificate.decision.threshold

    recall, threshold = observed(pb.Recall(1, at_least=0.9))
    assert 0.9 < recall == pytest.approx(np.mean(SCORE[Y == 1] > threshold))
    error, threshold = observed(pb.Abstain(max_error=0.12))
    answers = np.maximum(SCORE, 1 - SCORE) > threshold
    assert 0.12 > error == pytest.approx(np.mean((Y != PREDICTED)[answers]))
    costs = np.array([[0, 1], [5, 0]])
    cheapest = costs[Y, (SCORE > 1 / 6).astype(int)].mean()
    assert observed(pb.Cost(costs, minimise=True))[0] == pytest.approx(cheapest)


def test_a_regression_keeps_all_digits():
    y = 1.7e9 + RANDOM.normal(size=2000) * 1e4  # float32 would round these to multiples of 128.
    predicted = y + RANDOM.normal(size=2000)
    certificate = pb.certify_predictions(y, predicted, measures=pb.Within(2))
    assert certificate.error_bound == pytest.approx(exact(abs(y - predicted) > 2))


def test_groups_and_slices_are_certified_and_verified(tmp_path):
    given = {"scores": SCORE, "groups": GROUPS}
    measures = [pb.Slices(region=REGION), pb.Recall(1, at_least=0.8)]
    certificate = pb.certify_predictions(Y, **given, measures=measures)
    wrong = pd.Series((certificate.decision.threshold < SCORE) != Y)
    assert certificate.sample_size == len(set(GROUPS))
    assert certificate.empirical_error == pytest.approx(wrong.groupby(GROUPS).mean().mean())

    path, slices = tmp_path / "mine.json", {"region": REGION}
    path.write_text(certificate.to_json())
    assert pb.verify(path) == pb.verify(path, y=Y, slices=slices, **given) == certificate
    with pytest.raises(pb.CertificationError, match="not the predictions"):
        pb.verify(path, y=Y[::-1], slices=slices, **given)
    with pytest.raises(pb.CertificationError, match="no stored model"):
        pb.export(None, certificate, tmp_path / "model")


def test_verify_counts_the_mistakes_again(tmp_path):
    honest = pb.certify_predictions(Y, PREDICTED)
    evidence = dataclasses.replace(honest.evidence, empirical_error=honest.empirical_error - 0.005)
    (tmp_path / "certificate.json").write_text(
        dataclasses.replace(honest, evidence=evidence).to_json()
    )
    with pytest.raises(pb.CertificationError, match="not the stated"):
        pb.verify(tmp_path, PREDICTED, Y)
