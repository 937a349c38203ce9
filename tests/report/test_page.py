import re

import keras
import numpy as np
import pandas as pd
import pytest

import tfpacbayes as pb
from helpers import mlp
from small_recipe import SOURCE
from tfpacbayes.bounds.certificate import Hashes
from tfpacbayes.bounds.outcomes import Decision, Outcomes, as_predictions
from tfpacbayes.bounds.theorems.binomial import Binomial
from tfpacbayes.pipeline.stages.evaluator import judge
from tfpacbayes.report.observations import summarise
from tfpacbayes.report.page import render
from tfpacbayes.report.records import Page


def test_a_certificate_and_a_verdict_are_enough_for_a_page():
    evidence = Binomial(sample_size=1000, selection_nats=0.0, empirical_error=0.03)
    certificate = pb.Certificate(
        evidence=evidence, delta=0.05, classes=2, assumptions=(), hashes=Hashes(*"abcd")
    )
    verdict = judge(certificate, 0.1, np.arange(1000) % 2)
    page = render(Page(name="mine", certificate=certificate, verdict=verdict))
    assert "Passed." in page
    assert re.findall("<h2>(.*)</h2>", page) == ["What is guaranteed", "Assumptions", "Evidence"]


class Sparse(pb.pipeline.Recipe):
    def build(self, hp, job):
        model = pb.convert(mlp(), prior=pb.SpikeAndSlab())
        model.get_layer("hidden").kernel_mean.assign(np.tile([0.0, 0.0, 0.0, 1.0], (4, 2)))
        model.get_layer("output").kernel_mean.assign(np.ones((8, 3)))
        return model

    def training(self, hp, job):
        return {"epochs": 1, "batch_size": 600}


@pytest.mark.slow
def test_the_report_counts_the_weights_on_the_spike(tmp_path):
    page = pb.pipeline.run(SOURCE, Sparse(), out=tmp_path).report.read_text("utf-8")
    section = page[page.index("Weights on the spike") : page.index("</body>")]
    assert re.findall("<td>([^<]+)</td>", section) == [
        *("hidden", "32", "75.00%", "0.01", "2"),
        *("output", "24", "0.00%", "0.01", "1.41"),
        *("56", "42.86%"),
    ]


@pytest.mark.parametrize("classes", [2, 26, 77])
def test_the_confusion_matrix_names_each_class_and_holds_each_row(classes):
    names = np.array([f"<c{number:02}>" for number in range(classes)])
    y = np.arange(20 * classes) % classes
    predicted = np.where(np.arange(len(y)) % 9, y, 0)
    outcomes = Outcomes(as_predictions(np.stack([predicted, y], 1))[:, None], y, Decision(), True)
    certificate = pb.certify_predictions(y, predicted)
    observed = summarise(certificate, lambda _: outcomes, names.tolist(), None, has_scores=False)
    verdict = judge(certificate, None, y)
    page = render(Page(name="mine", certificate=certificate, verdict=verdict, observed=observed))
    matrix = page[page.index("Confusion matrix") :].partition("</figure>")[0]
    assert all(matrix.count(f">&lt;c{number:02}&gt;<") == 2 for number in range(classes))
    assert sum(map(int, re.findall(r">(\d+)</t[de]", matrix))) == len(y)


def test_copies_do_not_pull_the_precision_curve_down():
    score = np.linspace(0.01, 0.99, 400)
    y, is_copy = (score > 0.5).astype(int), np.arange(400) % 10 == 0
    certificate = pb.certify_predictions(y, scores=score, measures=pb.Recall(1, at_least=0.8))
    answers = as_predictions(np.stack([0 * y, score], 1))[:, None]
    prints = np.arange(400, dtype=np.uint64)

    def predict(rule):
        return Outcomes(answers, y, rule, True, prints=prints, is_training_copy=is_copy)

    points = summarise(certificate, predict, ["a", "b"], None).curve.points()
    assert {precision for recall, precision in points if recall < 1} == {1}


@pytest.mark.slow
def test_the_report_shows_the_columns_that_matter_from_rows_that_are_not_counted(tmp_path):
    net = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
    net.set_weights([np.float32([[0], [3], [1]]), np.float32([0])])
    net.save(tmp_path / "net.keras")
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(900, 3)), columns=["idle", "strong", "weak"])
    table["label"] = 3 * table.strong + table.weak + 2 * random.normal(size=900) > 0
    given = {"trained_model": tmp_path / "net.keras", "out": tmp_path / "out"}
    assert "relies on</h2>" not in pb.pipeline.run(table[:300], **given).report.read_text("utf-8")
    page = pb.pipeline.run(table[:300], train_data=table[300:], **given).report.read_text("utf-8")
    section = page.partition("relies on</h2>")[2].partition("<h2>")[0]
    found = dict(re.findall(r"<td>(\w+)</td>\s*<td>([\d.]+)%", section))
    assert list(found) == ["strong", "weak", "idle"]
    # Two normal variables with the correlation r differ in their sign with probability acos(r)/pi.
    expected = 100 * np.arccos([0.1, 0.9, 1]) / np.pi
    assert list(map(float, found.values())) == pytest.approx(expected, abs=5)
    assert "among 600 rows" in section
