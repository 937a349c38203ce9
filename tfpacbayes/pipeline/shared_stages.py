"""The stages that `run` and `certify` have in common: all that precede and follow the model."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from tfpacbayes import storage
from tfpacbayes.pipeline import artifacts, pusher, quiet, stage_code
from tfpacbayes.pipeline.example_gen import Data
from tfpacbayes.pipeline.goals import gate
from tfpacbayes.pipeline.goals.baseline import baseline
from tfpacbayes.pipeline.goals.goals import Goals
from tfpacbayes.pipeline.result import Result
from tfpacbayes.pipeline.runner import Runner, open_run

_REPORT = "report.html"


@contextlib.contextmanager
def started(data: Data, out: str | os.PathLike[str] | None, *, overwrite: bool) -> Iterator[Runner]:
    """Opens the run's folder, which is runs/NAME by default."""
    folder = Path("runs", data.name) if out is None else Path(os.path.expanduser(out))
    if not folder.exists():
        data.read()  # Nothing is cached, and a refusal should leave no folder behind.
    code, by_stage = stage_code.code_digests()
    with open_run(folder, code=code, code_by_stage=by_stage, announce=_announce) as runner:
        pusher.check_destination(folder, overwrite=overwrite)
        yield runner


def components() -> ModuleType:
    """The stages' work, which imports TensorFlow, and so is loaded only if one has to run."""
    quiet.import_tensorflow()
    from tfpacbayes.pipeline import components

    return components


def validated(
    runner: Runner, examples: artifacts.Examples, natural_duplicates: bool, goals: Goals
) -> artifacts.Statistics:
    """The Validator."""
    return runner.stage(
        "Validator",
        artifacts.Statistics,
        lambda to: components().validate(examples, natural_duplicates, goals, to),
        [examples],
        {"natural_duplicates": natural_duplicates, **goals.settings()},
    )


def finished(
    runner: Runner,
    findings: artifacts.Findings,
    *,
    name: str,
    max_error: float | None,
    warnings: list[str],
) -> Result:
    """The Evaluator, the Reporter and the Pusher."""
    exported, statistics = findings.exported, findings.statistics.record
    certificate, rows = exported.certificate, findings.examples.record["count"]
    blessing = runner.stage(
        "Evaluator",
        artifacts.Blessing,
        lambda _: gate.evaluate(certificate, max_error, rows),
        [exported],
        {"max_error": max_error and float(max_error)},
    )
    doubts = findings.doubts.record["warnings"] if findings.doubts else []
    warnings = [
        *doubts,
        *warnings,
        *statistics["warnings"],
        *exported.record.get("warnings", ()),
        *_about_the_baseline(findings),
    ]
    report = _report(runner, findings, blessing, name, warnings)
    return Result(
        certificate=certificate,
        test_error=findings.tested.record["error"] if findings.tested else None,
        export=exported.path,
        training=(findings.trained or exported).folder,
        pushed=pusher.push(runner, exported) if blessing.record["passed"] else None,
        reason=blessing.record["reason"],
        report=report,
        warnings=tuple(warnings),
        doubts=tuple(doubts),
        method=exported.record["method"],
        certificates=exported.certificates,
    )


def _about_the_baseline(findings: artifacts.Findings) -> list[str]:
    certificate = findings.exported.certificate
    if not certificate.guarantees:
        return certificate.baseline_warnings(findings.statistics.record["class_counts"])
    constant = baseline(certificate, findings.examples.arrays().y)
    return [] if constant.beaten else [f"The model is not shown to be of use. {constant.text}"]


def _report(
    runner: Runner,
    findings: artifacts.Findings,
    blessing: artifacts.Blessing,
    name: str,
    warnings: list[str],
) -> Path:
    def make(folder: Path) -> dict[str, object]:
        from tfpacbayes.pipeline.report.page import render  # Imports Matplotlib.

        (folder / _REPORT).write_bytes(render(findings, blessing, name, warnings).encode())
        return {}

    inputs = [artifact for artifact in (*findings, blessing) if artifact]
    report = runner.stage(
        "Reporter", artifacts.Report, make, inputs, {"name": name, "warnings": warnings}
    )
    storage.write_file(runner.out / _REPORT, (report.folder / _REPORT).read_bytes())
    return runner.out / _REPORT


def _announce(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
