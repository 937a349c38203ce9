import re

import numpy as np
import pytest

import tfpacbayes as pb
from helpers import mlp
from small_recipe import SOURCE
from tfpacbayes.bounds.certificate import Hashes
from tfpacbayes.bounds.theorems.binomial import Binomial
from tfpacbayes.pipeline.stages.evaluator import judge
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
