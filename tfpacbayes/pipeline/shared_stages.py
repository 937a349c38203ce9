"""The stages that `run` and `certify` have in common: all that precede and follow the model."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import cast

from tfpacbayes import code_identity, storage
from tfpacbayes.graph.feature_cache import kept_in
from tfpacbayes.pipeline import artifacts, pusher, quiet
from tfpacbayes.pipeline.example_gen import Data
from tfpacbayes.pipeline.goals.goals import Goals
from tfpacbayes.pipeline.goals.verdict import Assessed, assess, verdict
from tfpacbayes.pipeline.observing.records import Observed
from tfpacbayes.pipeline.result import Result
from tfpacbayes.pipeline.runner import Runner, open_run

_REPORT = "report.html"


@contextlib.contextmanager
def started(
    data: Data,
    out: str | os.PathLike[str] | None,
    *,
    overwrite: bool,
    check: Callable[[], object] = lambda: None,
) -> Iterator[Runner]:
    """Opens the run's folder, which is runs/NAME by default. `check` may refuse to make it."""
    folder = Path("runs", data.name) if out is None else Path(os.path.expanduser(out))
    if not folder.exists():
        data.read()  # Nothing is cached, and a refusal should leave no folder behind.
        check()
    with open_run(folder, code=code_identity.package_digest(), announce=_announce) as runner:
        pusher.check_destination(folder, overwrite=overwrite)
        with kept_in(folder / "features"):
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
    """The Observer, the Evaluator, the Reporter and the Pusher."""
    exported, statistics = findings.exported, findings.statistics.record
    observations = _observed(runner, exported, findings.examples)
    blessing = _evaluated(runner, findings, observations, max_error)
    said = verdict(cast(Assessed, blessing.record))
    warnings = [
        *warnings,
        *statistics["warnings"],
        *exported.record.get("warnings", ()),
        *said.concerns,
    ]
    report = _report(runner, findings, observations, blessing, name, warnings)
    return Result(
        certificate=exported.certificate,
        test_error=findings.tested.record["error"] if findings.tested else None,
        export=exported.path,
        training=(findings.trained or exported).folder,
        pushed=pusher.push(runner, exported) if blessing.record["passed"] else None,
        verdict=said.headline,
        reason=said.reason,
        concerns=said.concerns,
        report=report,
        warnings=tuple(warnings),
        doubts=findings.checks.diagnosis.statements,
        method=exported.record["method"],
        certificates=exported.certificates,
    )


def _observed(
    runner: Runner, exported: artifacts.Export, examples: artifacts.Examples
) -> artifacts.Observations:
    def make(_: Path) -> Observed:
        quiet.import_tensorflow()
        from tfpacbayes.pipeline.observing.observer import observations

        return observations(exported, examples)

    return runner.stage("Observer", artifacts.Observations, make, [exported, examples])


def _evaluated(
    runner: Runner,
    findings: artifacts.Findings,
    observations: artifacts.Observations,
    max_error: float | None,
) -> artifacts.Blessing:
    exported, examples = findings.exported, findings.examples

    def make(_: Path) -> Assessed:
        certificate, observed = exported.certificate, cast(Observed, observations.record)
        y, groups = examples.labels_for(certificate.classes)[0], examples.arrays().groups
        return assess(certificate, max_error, y, groups, observed)

    return runner.stage(
        "Evaluator",
        artifacts.Blessing,
        make,
        [exported, examples, observations],
        {"max_error": max_error and float(max_error)},
    )


def _report(
    runner: Runner,
    findings: artifacts.Findings,
    observations: artifacts.Observations,
    blessing: artifacts.Blessing,
    name: str,
    warnings: list[str],
) -> Path:
    def make(folder: Path) -> dict[str, object]:
        from tfpacbayes.pipeline.report.page import render  # Imports Jinja.

        observed, assessed = cast(Observed, observations.record), cast(Assessed, blessing.record)
        (folder / _REPORT).write_bytes(
            render(findings, observed, assessed, name, warnings).encode()
        )
        return {}

    inputs = [artifact for artifact in (*findings, observations, blessing) if artifact]
    report = runner.stage(
        "Reporter", artifacts.Report, make, inputs, {"name": name, "warnings": warnings}
    )
    storage.write_file(runner.out / _REPORT, (report.folder / _REPORT).read_bytes())
    return runner.out / _REPORT


def _announce(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
