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

from tfpacbayes.pipeline.goals.verdict import verdict
from tfpacbayes.pipeline.report.plots import Axis
from tfpacbayes.pipeline.trained_model.stages import certify

RNG = np.random.default_rng(0)
RISK = RNG.normal(size=2000).astype(np.float32)
LOGIT = 1.5 * RISK - 3.8
IS_STROKE = RNG.random(2000) < special.expit(LOGIT)
TABLE = pd.DataFrame({"risk": RISK, "label": np.where(IS_STROKE, "stroke", "none")})
GOOD = {
    "gated": True,
    "passed": True,
    "reason": "",
    "beats_a_constant": True,
    "baseline": "",
    "constant_error": 0.5,
    "neglect": None,
}


@pytest.mark.parametrize(
    ("change", "level"),
    [
        ({}, "passed"),
        ({"gated": False}, "ungated"),
        ({"beats_a_constant": False}, "doubtful"),
        ({"neglect": "It misses a class."}, "doubtful"),
        ({"passed": False, "neglect": "It misses a class."}, "refused"),
    ],
)
def test_only_a_limit_that_a_useful_model_meets_is_a_pass(change, level):
    said = verdict({**GOOD, **change})
    assert (said.level, "Passed" in said.headline) == (level, level == "passed")


@pytest.mark.parametrize("values", [[0, 0], [5, 5], [-3e-7, 2e-7], [0, 1e12], [float("nan")]])
def test_an_axis_has_distinct_ticks_inside_it(values):
    axis = Axis.spanning("x", values)
    ticks = axis.ticks()
    assert 2 <= len({label for _, label in ticks}) == len(ticks) <= 6
    assert all(axis.start - 1e-9 <= value <= axis.end + 1e-9 for value, _ in ticks)


@pytest.fixture
def certified(tmp_path):
    net = tf_keras.Sequential([tf_keras.Input((1,)), tf_keras.layers.Dense(1)])
    net.set_weights([np.float32([[1.5]]), np.float32([-3.8])])
    net.save(tmp_path / "net.keras")
    return lambda **goals: certify(tmp_path / "net.keras", TABLE, out=tmp_path / "out", **goals)


def observed(result):
    (path,) = result.report.parent.glob("artifacts/Observer/*/record.json")
    return json.loads(path.read_text("utf-8"))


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
    recalls, precisions = (series["values"] for series in curve["series"][:2])
    middle = np.searchsorted(curve["thresholds"], 0.1)
    found = special.expit(LOGIT) > curve["thresholds"][middle]
    assert recalls[middle] == pytest.approx(metrics.recall_score(IS_STROKE, found))
    assert precisions[middle] == pytest.approx(metrics.precision_score(IS_STROKE, found))
