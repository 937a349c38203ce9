"""Reporter: gathers what the other stages have made into report.html."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfpacbayes import storage
from tfpacbayes.pipeline.runner import Artifact, Runner
from tfpacbayes.pipeline.stages.analyzer import Analysis
from tfpacbayes.pipeline.stages.certifier import CertifiedExport
from tfpacbayes.pipeline.stages.checker import Checks
from tfpacbayes.pipeline.stages.evaluator import Evaluation
from tfpacbayes.pipeline.stages.example_gen import StoredSplit
from tfpacbayes.pipeline.stages.observer import Observations
from tfpacbayes.pipeline.stages.tester import MeasuredError
from tfpacbayes.pipeline.stages.trainer import TrainedMethod
from tfpacbayes.report.records import Page, TrainingLog

_FILE = "report.html"


class StageOutputs(NamedTuple):
    """What the stages have made. `winner` is the exported method, unless nothing was trained."""

    examples: StoredSplit
    checks: Checks
    winner: TrainedMethod | None
    exported: CertifiedExport
    tested: MeasuredError | None
    analysis: Analysis | None
    observations: Observations
    evaluation: Evaluation


def render_report(
    runner: Runner, outputs: StageOutputs, name: str, warnings: Sequence[str]
) -> Artifact:
    """The page, which users do not see yet. `name` is that of the data."""

    def make(folder: Path) -> Artifact:
        from tfpacbayes.report.page import render  # Imports Jinja and matplotlib.

        (folder / _FILE).write_bytes(render(_page(outputs, name, warnings)).encode())
        return Artifact()

    inputs = [one for one in (*outputs, *(outputs.winner or ())) if isinstance(one, Artifact)]
    return runner.stage("Reporter", Artifact, make, inputs, {"name": name, "warnings": warnings})


def publish(runner: Runner, report: Artifact) -> Path:
    """Puts the page in the run's folder. It may say "Pushed", so this follows the push."""
    path = runner.out / _FILE
    try:
        storage.write_file(path, (report.folder / _FILE).read_bytes())
    except OSError as error:
        path.unlink(missing_ok=True)  # An earlier page would describe another model.
        raise runner.stage_error("Reporter", error) from error
    return path


def _page(outputs: StageOutputs, name: str, warnings: Sequence[str]) -> Page:
    examples, exported, tested = outputs.examples, outputs.exported, outputs.tested
    training = None
    if winner := outputs.winner:
        groups = examples.arrays().groups
        training = TrainingLog(
            available=examples.count if groups is None else len(np.unique(groups)),
            learner=winner.network.learner,
            history=winner.network.history,
            inspection=outputs.analysis.inspection if outputs.analysis else None,
            sparsity=exported.sparsity,
            bound_by_weights=winner.network.notes.get("bound_by_weights", ()),
            search=winner.chosen.trials,
        )
    return Page(
        name=name,
        certificate=exported.certificate,
        verdict=outputs.evaluation.verdict,
        doubts=outputs.checks.diagnosis.statements,
        warnings=warnings,
        is_table=bool(examples.columns),
        observed=outputs.observations.observed,
        test=(tested.error, tested.count) if tested else None,
        method=exported.method,
        certificates=exported.certificates,
        training=training,
    )
