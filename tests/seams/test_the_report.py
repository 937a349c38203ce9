"""A new measure and a new theorem show in the summary and the report, which name neither."""

import html

import pytest

import tfpacbayes as pb
from seams.toy_measure import FalseAlarmGuarantee, FalseAlarms
from seams.toy_theorem import McAllester
from small_recipe import SOURCE, Small
from tfpacbayes.bounds import measures, theorems
from tfpacbayes.certification.inputs import CertificationInputs
from tfpacbayes.declarations import Declarations
from tfpacbayes.pipeline.goals import Goals
from tfpacbayes.report.summary import summary


class ByMcAllester(Small):
    def certify(self, model, x, y, *, natural_duplicates, seed, **options):
        declared = Declarations(natural_duplicates=natural_duplicates)
        return model, CertificationInputs(model, x, y, declared, **options).certify_by(McAllester)


@pytest.mark.slow
def test_both_go_through_a_run(monkeypatch, tmp_path):
    monkeypatch.setattr(measures, "GUARANTEES", [*measures.GUARANTEES, FalseAlarmGuarantee])
    monkeypatch.setattr(theorems, "THEOREMS", [*theorems.THEOREMS, McAllester])
    monkeypatch.setattr(Goals, "measures_for", lambda *_: [FalseAlarms(2)])  # It has no flag.

    result = pb.pipeline.run(SOURCE, ByMcAllester(), out=tmp_path)

    page = html.unescape(result.report.read_text("utf-8"))
    for text in (" ".join(summary(result, "", evidence=True).split()), page):
        assert "of the other classes' examples for 2." in text
        assert "McAllester's" in text
    assert "False alarms for 2" in page
    assert "of the other classes' examples for 2." in " ".join(str(result).split())
