"""A model of no use is never a plain pass, and what the report observes is what happened."""

import html
import json
import re

import numpy as np
import pandas as pd
import pytest
import tf_keras
from scipy import special
from sklearn import metrics

import tfpacbayes as pb
from tfpacbayes.bounds.certificate import Hashes
from tfpacbayes.bounds.statement import percent_up
from tfpacbayes.bounds.theorems.binomial import Binomial
from tfpacbayes.pipeline.stages.evaluator import judge
from tfpacbayes.report.records import ClassTally, Observed

RNG = np.random.default_rng(0)
RISK = RNG.normal(size=2000).astype(np.float32)
LOGIT = 1.5 * RISK - 3.8
IS_STROKE = RNG.random(2000) < special.expit(LOGIT)
TABLE = pd.DataFrame({"risk": RISK, "label": np.where(IS_STROKE, "stroke", "none")})


@pytest.mark.parametrize(
    ("error", "rare_found", "max_error", "level"),
    [
        (0.01, 90, 0.5, "passed"),
        (0.01, 90, None, "ungated"),
        (0.1, 90, 0.5, "doubtful"),  # No better than a constant.
        (0.06, 40, 0.5, "doubtful"),  # It misses most of the rare class.
        (0.06, 40, 0.01, "refused"),
    ],
)
def test_only_a_limit_that_a_useful_model_meets_is_a_pass(error, rare_found, max_error, level):
    evidence = Binomial(sample_size=1000, selection_nats=0.0, empirical_error=error)
    certificate = pb.Certificate(
        evidence=evidence, delta=0.05, classes=2, assumptions=(), hashes=Hashes(*"abcd")
    )
    classes = [
        ClassTally("common", 900, 900, 0, 1, 1),
        ClassTally("rare", 100, rare_found, 0, 1, 1),
    ]
    y = np.repeat([0, 1], [900, 100])
    said = judge(certificate, max_error, y, observed=Observed(rows=1000, classes=classes))
    assert (said.level, "Passed" in said.headline) == (level, level == "passed")
    assert len(said.concerns) == (error > 0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("measures", "compared", "rival"),
    [
        ([pb.Recall(1)], "The bound", "the commonest class, which errs on 20.00%"),
        ([pb.Precision(1, threshold=0.3)], "precision of 1", "1, which is right on 20.00%"),
        ([pb.Cost([[0, 1], [3, 0]], minimise=True)], "mean cost", "class, which costs 0.6"),
        ([pb.WorstClass(), pb.BalancedError()], "balanced error", "errs on 50.00% of each class"),
        ([pb.Abstain(threshold=0.6)], "error on the answers", "class, which errs on 20.00%"),
    ],
)
def test_the_model_is_compared_with_a_constant_on_what_it_aims_at(measures, compared, rival):
    y = np.repeat([0, 1], [1600, 400])
    net = tf_keras.Sequential([tf_keras.Input((1,)), tf_keras.layers.Dense(1)])
    net.set_weights([np.float32([[4]]), np.float32([-9.4])])
    certificate = pb.certify_holdout(net, (RISK + 4 * y)[:, None], y, measures=measures)
    assert re.search(f"{compared}.* is better than .*{rival}", judge(certificate, 1, y).baseline)


@pytest.fixture
def certified(tmp_path):
    net = tf_keras.Sequential([tf_keras.Input((1,)), tf_keras.layers.Dense(1)])
    net.set_weights([np.float32([[1.5]]), np.float32([-3.8])])
    net.save(tmp_path / "net.keras")
    return lambda table=TABLE, **goals: pb.pipeline.run(
        table, trained_model=tmp_path / "net.keras", out=tmp_path / "out", **goals
    )


def observed(result):
    (path,) = result.report.parent.glob("artifacts/Observer/*/record.json")
    return json.loads(path.read_text("utf-8"))["observed"]


@pytest.mark.slow
def test_a_model_that_misses_the_rare_class_meets_the_limit_but_does_not_pass(certified):
    result = certified(max_error=0.1)
    page = html.unescape(result.report.read_text("utf-8"))
    matrix = metrics.confusion_matrix(IS_STROKE, LOGIT > 0)
    assert result.pushed
    for text in (str(result), page):
        assert "Passed" not in text
        assert f"found {matrix[1, 1]} of the {IS_STROKE.sum()} counted examples of 'stroke'" in text
        assert "--min_recall=stroke:0.8" in text
    assert f"Always the commonest class: {IS_STROKE.mean():.2%}" in page
    cells = re.findall(r'shade-\d">([\d,]+)</td>', page)
    assert cells == [f"{count:,}" for count in matrix.ravel()]
    assert not {"Training", "Each slice", "Warnings"} & set(re.findall("<h2>(.*)</h2>", page))


@pytest.mark.slow
def test_a_missed_target_is_traced_along_the_curve(certified):
    curve = zip(*metrics.precision_recall_curve(IS_STROKE, LOGIT)[:2], strict=True)
    reach = max(precision for precision, recall in curve if recall >= 0.7)
    result = certified(min_recall={"stroke": 0.7}, min_precision={"stroke": reach - 0.03})
    assert (result.pushed, result.verdict) == (None, "Not pushed.")
    assert "more data" in result.reason

    curve = observed(result)["curve"]
    recalls, precisions = zip(*curve["values"], strict=True)
    middle = np.searchsorted(curve["thresholds"], 0.1)
    found = special.expit(LOGIT) > curve["thresholds"][middle]
    assert recalls[middle] == pytest.approx(metrics.recall_score(IS_STROKE, found))
    assert precisions[middle] == pytest.approx(metrics.precision_score(IS_STROKE, found))

    beyond = certified(min_recall={"stroke": 0.7}, min_precision={"stroke": reach + 0.1})
    assert "better model" in beyond.reason


@pytest.mark.slow
def test_duplicates_are_warned_of_with_what_a_declaration_would_give(certified):
    rounded = TABLE.assign(risk=np.where(np.arange(2000) < 300, RISK.round(2), RISK))
    plain, declared = (certified(rounded, natural_duplicates=word) for word in (False, True))
    bound = percent_up(declared.certificate.error_bound)
    assert f"--natural_duplicates would give: error at most {bound}" in " ".join(plain.warnings)
    assert "rows are duplicates of others. As declared, all count" in " ".join(declared.warnings)
