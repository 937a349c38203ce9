"""The pipeline: which stage reads what."""

from __future__ import annotations

import dataclasses
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from tfpacbayes import storage
from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.checks import check_count, check_delta
from tfpacbayes.data.source import Source
from tfpacbayes.digests import file_digest, json_digest
from tfpacbayes.pipeline import artifacts, example_gen, pusher, quiet
from tfpacbayes.pipeline.recipes.default_recipe import DefaultRecipe
from tfpacbayes.pipeline.recipes.own_model import OwnModelRecipe
from tfpacbayes.pipeline.recipes.recipe import Plan, Recipe, describe
from tfpacbayes.pipeline.runner import Runner, open_run

_REPORT = "report.html"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Result:
    """What a run has made. `print` gives the summary.

    Attributes:
        certificate: The certificate of `export`.
        test_error: The served classifier's error on the test set, if there is one.
        export: The SavedModel in the cache, whether or not it passed the gate.
        training: The Trainer's folder, which was the recipe's `job.folder`.
        pushed: The numbered version that holds it, or None if it did not pass.
        reason: Why it passed or not.
        report: report.html.
        warnings: What the user should know about the data and the folder.
    """

    certificate: Certificate
    test_error: float | None
    export: Path
    training: Path
    pushed: Path | None
    reason: str
    report: Path
    warnings: tuple[str, ...]

    def __str__(self) -> str:
        lines = [str(self.certificate), "", *(f"Warning: {text}" for text in self.warnings)]
        if self.test_error is not None:
            lines.append(f"For comparison, the error on the test set is {self.test_error:.2%}.")
        if self.pushed:
            lines.append(f"Pushed to {self.report.with_name('model')} and {self.pushed}")
        else:
            lines.append(f"Not pushed; the export is in {self.export}")
        return "\n".join([*lines, f"Report: {self.report}"])


def run(
    data: str | os.PathLike[str] | Source | Any,
    recipe: Recipe | None = None,
    *,
    label: str | None = None,
    categorical: Sequence[str] = (),
    ignore: Sequence[str] = (),
    model: str | os.PathLike[str] | None = None,
    public_weights: bool = False,
    out: str | os.PathLike[str] | None = None,
    trials: int = 0,
    max_error: float | None = None,
    delta: float = 0.05,
    natural_duplicates: bool = False,
    seed: int = 0,
    overwrite: bool = False,
) -> Result:
    """Searches, trains and certifies, and pushes the model if its bound is good enough.

    A repeated call runs only the stages that a change affects, and resumes an interrupted one.

    Args:
        data: As for `tfpacbayes run --data`, or a DataFrame.
        recipe: By default, that of `tfpacbayes run`.
        label: As for `read_data`.
        categorical: As for `read_data`.
        ignore: As for `read_data`.
        model: A .keras file whose network takes the place of the default recipe's.
        public_weights: Declares that its weights owe nothing to this data. Otherwise it is
            trained afresh.
        out: The folder; by default runs/NAME, after the data.
        trials: The size of a Bayesian search over the recipe's hyperparameters, or 0 for none.
        max_error: The largest error bound that is pushed.
        delta: The probability that the bound fails.
        natural_duplicates: As for `certify`.
        seed: Fixes the whole run.
        overwrite: Whether to replace an export in `out/model` that no run has put there.
    """
    if model is not None and recipe is not None:
        raise ValueError("A recipe builds its own model. Pass either `recipe` or `model`.")
    if public_weights and model is None:
        raise ValueError("public_weights is about the weights in a file. Pass `model` too.")
    own = None
    if model is not None:
        own = OwnModelRecipe(Path(os.path.expanduser(model)), public_weights=bool(public_weights))
    recipe = (own or DefaultRecipe()) if recipe is None else recipe
    if not isinstance(recipe, Recipe):
        raise TypeError(f"Expected an instance of a subclass of Recipe, received {recipe!r}.")
    check_count("trials", trials, minimum=0)
    check_count("seed", seed, minimum=0)
    check_delta(delta)
    if max_error is not None and not 0 < max_error <= 1:
        raise ValueError(f"Expected max_error above 0 and at most 1, received {max_error!r}.")
    described = describe(recipe)
    options = {"label": label, "categorical": categorical, "ignore": ignore}
    located = example_gen.locate(data, options, own)
    folder = Path("runs", located.name) if out is None else Path(os.path.expanduser(out))
    if not folder.exists():
        located.read()  # Nothing is cached, and a refusal should leave no folder behind.

    with open_run(folder, code=_package_digest(), announce=_announce) as runner:
        pusher.check_destination(folder, overwrite=overwrite)
        train, test, warnings = example_gen.example_gen(runner, located)
        plan = Plan(recipe, train, float(delta), bool(natural_duplicates), int(seed))
        statistics = runner.stage(
            "Validator",
            artifacts.Statistics,
            lambda to: _components().validate(train, plan.natural_duplicates, to),
            [train],
            {"natural_duplicates": plan.natural_duplicates},
        )
        chosen, trained, exported = _make_model(runner, plan, described, int(trials))
        tested = _test(runner, exported, test)
        analysis = runner.stage(
            "Analyzer", artifacts.Analysis, lambda to: _inspect(exported, train), [exported, train]
        )
        blessing = runner.stage(
            "Evaluator",
            artifacts.Blessing,
            lambda _: pusher.evaluate(exported, max_error),
            [exported],
            {"max_error": max_error and float(max_error)},
        )
        warnings += [
            *statistics.record["warnings"],
            *exported.certificate.baseline_warnings(statistics.record["class_counts"]),
            *_other_certificates(exported),
        ]
        findings = artifacts.Findings(
            train, statistics, chosen, trained, exported, tested, analysis, blessing
        )
        report = _report(runner, findings, located.name, warnings)
        return Result(
            certificate=exported.certificate,
            test_error=tested.record["error"] if tested else None,
            export=exported.path,
            training=trained.folder,
            pushed=pusher.push(runner, exported) if blessing.record["passed"] else None,
            reason=blessing.record["reason"],
            report=report,
            warnings=tuple(warnings),
        )


def _make_model(
    runner: Runner, plan: Plan, recipe: dict[str, Any], trials: int
) -> tuple[artifacts.Hyperparameters, artifacts.Model, artifacts.Export]:
    settings = {
        "recipe": recipe,
        "delta": plan.delta,
        "natural_duplicates": plan.natural_duplicates,
        "seed": plan.seed,
    }
    candidates = plan.recipe.candidates(plan.examples.source())
    check_count("the recipe's candidates", candidates, minimum=1)
    chosen = runner.stage(
        "Tuner",
        artifacts.Hyperparameters,
        lambda to: _components().tune(plan, trials, candidates, to),
        [plan.examples],
        {**settings, "trials": trials, "candidates": candidates},
        resumes=True,
    )
    trained = runner.stage(
        "Trainer",
        artifacts.Model,
        lambda to: _components().train(plan, chosen, to),
        [plan.examples, chosen],
        {name: value for name, value in settings.items() if name != "delta"},
        resumes=True,
    )
    exported = runner.stage(
        "Certifier",
        artifacts.Export,
        lambda to: _components().certify(plan, chosen, trained, to),
        [plan.examples, chosen, trained],
        settings,
    )
    return chosen, trained, exported


def _test(
    runner: Runner, exported: artifacts.Export, test: artifacts.Examples
) -> artifacts.TestError | None:
    if not test.record["count"]:
        return None
    return runner.stage(
        "Tester",
        artifacts.TestError,
        lambda _: _components().measure_test_error(exported, test),
        [exported, test],
    )


def _report(runner: Runner, findings: artifacts.Findings, name: str, warnings: list[str]) -> Path:
    def make(folder: Path) -> dict[str, Any]:
        from tfpacbayes.pipeline.report.page import render  # Imports Matplotlib.

        (folder / _REPORT).write_bytes(render(findings, name, warnings).encode())
        return {}

    inputs = [artifact for artifact in findings if artifact]
    report = runner.stage(
        "Reporter", artifacts.Report, make, inputs, {"name": name, "warnings": warnings}
    )
    storage.write_file(runner.out / _REPORT, (report.folder / _REPORT).read_bytes())
    return runner.out / _REPORT


def _other_certificates(exported: artifacts.Export) -> list[str]:
    """Running again until the gate opens is a search that no certificate pays for."""
    ours = exported.record
    bounds = {r["error_bound"] for r in exported.siblings() if r["data"] == ours["data"]}
    if others := len(bounds - {ours["error_bound"]}):
        warning = (
            f"This folder holds {others} other certificate(s) on the same data. Each holds alone, "
            "but keeping the best of them is not covered by delta; a search is."
        )
        return [warning]
    return []


def _components() -> ModuleType:
    quiet.import_tensorflow()
    from tfpacbayes.pipeline import components

    return components


def _inspect(exported: artifacts.Export, train: artifacts.Examples) -> Mapping[str, Any]:
    quiet.import_tensorflow()
    from tfpacbayes.pipeline.report.inspection import inspect

    return inspect(exported, train)


def _package_digest() -> str:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return json_digest([file_digest(path) for path in sources])


def _announce(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
