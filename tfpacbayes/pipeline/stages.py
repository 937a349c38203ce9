"""What `tfpacbayes run` does: which stage reads what."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from tfpacbayes.checks import check_count, check_delta, checked_declaration
from tfpacbayes.declarations import Declarations
from tfpacbayes.encoders.preset import EncoderName
from tfpacbayes.pipeline import artifacts, attempts, checker, encoder_stage, example_gen, quiet
from tfpacbayes.pipeline.goals.costs import Costs
from tfpacbayes.pipeline.goals.goals import Goals
from tfpacbayes.pipeline.methods.methods import Method, methods_of
from tfpacbayes.pipeline.methods.own_model import OwnModel
from tfpacbayes.pipeline.methods.recipe import Recipe, describe
from tfpacbayes.pipeline.options import Contender, Plan
from tfpacbayes.pipeline.result import Result
from tfpacbayes.pipeline.runner import Runner
from tfpacbayes.pipeline.shared_stages import components, finished, started, validated

if TYPE_CHECKING:
    import pandas


def run(
    data: example_gen.GivenData,
    recipe: Recipe | None = None,
    *,
    method: str = "best",
    label: str | None = None,
    categorical: Sequence[str] = (),
    text: Sequence[str] = (),
    ignore: Sequence[str] = (),
    use: Sequence[str] = (),
    skip_unlabelled: bool = False,
    group: str | None = None,
    slices: Sequence[str] = (),
    measures: Sequence[str] = (),
    min_recall: Mapping[Any, float] | None = None,
    min_precision: Mapping[Any, float] | None = None,
    costs: str | os.PathLike[str] | pandas.DataFrame | None = None,
    abstain: bool = False,
    regression: bool = False,
    tolerance: float | None = None,
    clip: float | None = None,
    model: str | os.PathLike[str] | None = None,
    public_weights: bool | Literal["frozen"] = False,
    encoder: str | os.PathLike[str] | None = None,
    fitted_elsewhere: bool = False,
    out: str | os.PathLike[str] | None = None,
    trials: int = 0,
    max_error: float | None = None,
    delta: float = 0.05,
    natural_duplicates: bool = False,
    independent: bool = False,
    seed: int = 0,
    overwrite: bool = False,
) -> Result:
    """Searches, trains and certifies, and pushes the model if its bound is good enough.

    A repeated call runs only the stages that a change affects, and resumes an interrupted one.

    ```python
    result = run("cancer.csv", label="diagnosis", max_error=0.1)
    print(result)
    ```

    Args:
        data: As for `tfpacbayes run --data`, or a DataFrame.
        recipe: Your own way to make a model, in place of a `method`.
        method: "holdout", "learned", "data-free" or "spike-and-slab". "best" runs the first two
            and "all" all four, with `delta` shared, and exports the one with the tightest bound.
        label: As for `read_data`.
        categorical: As for `read_data`. It also declares that their values recur in new data, as
            regions do, so that they are not taken for groups.
        text: As for `read_data`. Without a `recipe` or a `model`, free text is also detected.
        ignore: As for `read_data`.
        use: Columns to keep, although they look like identifiers or give the label away.
        skip_unlabelled: As for `read_data`.
        group: The column that says which rows belong together, such as a patient's. Whole groups
            are then set aside and counted, and the column is no feature.
        slices: Columns for each value of which the error is certified.
        measures: Others to certify: "recall", "precision" (of each class, or as "recall:fraud"),
            "worst_class" and "balanced_error".
        min_recall: A class and the recall to certify for it, as in `{"fraud": 0.8}`. It sets the
            class's threshold, and a model that misses it is not pushed.
        min_precision: Likewise.
        costs: A table with the columns true, predicted and cost. The mean cost is certified.
        abstain: Whether the model answers only where it can meet `max_error`.
        regression: Whether the labels are values, and no classes.
        tolerance: The largest miss of a regression that is no error. By default, the smallest is
            found that meets `max_error`, or else 10%.
        clip: Also certifies a regression's mean absolute error, with no miss counted above this.
        model: A .keras file whose network takes the place of the method's own.
        public_weights: Declares that its weights owe nothing to this data; "frozen" declares it of
            its frozen layers alone. All other layers are trained afresh.
        encoder: A pretrained model of text or images, by its name on Hugging Face or its folder.
            It must never have seen this data. The method learns a head on its features. It needs
            the extra `encoders`.
        fitted_elsewhere: Declares that an encoder in a folder, or public weights that show signs
            of a fit, were fitted on other data alone. Without it, they are refused.
        out: The folder; by default runs/NAME, after the data.
        trials: How many settings to try, or 0 for no search.
        max_error: The largest error bound that is pushed.
        delta: The probability that the bound fails.
        natural_duplicates: As for `certify`.
        independent: As for `certify`.
        seed: Fixes the whole run.
        overwrite: Whether to replace an export in `out/model` that no run has put there.

    Raises:
        CertificationError: The data shows signs of groups or copies, a column gives the label
            away, or something else cannot be accounted for. It lists the remedies.
    """
    check_count("trials", trials, minimum=0)
    check_count("seed", seed, minimum=0)
    check_delta(delta)
    goals = Goals(
        max_error=max_error,
        group=group,
        slices=slices,
        measures=measures,
        min_recall=min_recall,
        min_precision=min_precision,
        costs=None if costs is None else Costs.read(costs),
        abstain=abstain,
        regression=regression,
        tolerance=tolerance,
        clip=clip,
    )
    if public_weights and model is None:
        raise ValueError("public_weights is about the weights in a file. Pass `model` too.")
    if encoder is not None and (model is not None or recipe is not None):
        raise ValueError("An encoder gets the method's own head. Leave out `model` and `recipe`.")
    declared = Declarations(independent=independent, use=use, recurring=categorical)
    fitted_elsewhere = checked_declaration("fitted_elsewhere", fitted_elsewhere)
    if fitted_elsewhere and encoder is None and not public_weights:
        raise ValueError("fitted_elsewhere is about an encoder, or a model with public_weights.")
    named = None if encoder is None else EncoderName.of(encoder)
    if named and not fitted_elsewhere:
        encoder_stage.refuse_folder(named)
    own = None if model is None else OwnModel.of(model, public_weights, bool(regression))
    methods = _methods(recipe, method, own, int(trials), float(delta))
    described = [[way.name, way.share, way.trials, describe(way.recipe)] for way in methods]
    has_own_inputs = recipe is not None or own is not None
    options = {
        "label": label,
        "categorical": () if own else categorical,  # A network says what its columns hold.
        "text": text,
        # The user's own networks were written for one value in each column.
        "detect_text": not has_own_inputs,
        "ignore": ignore,
        "skip_unlabelled": bool(skip_unlabelled),
        **goals.reading(),
    }
    located = example_gen.locate(data, options, encoder_stage.LargeImages() if named else own)
    fetch = functools.cache(lambda name: encoder_stage.fetched(name, located.read()))

    with started(located, out, overwrite=overwrite, check=lambda: named and fetch(named)) as runner:
        if own and not fitted_elsewhere:
            own.refuse_fitted()
        checks = checker.check(runner, located, declared, has_own_inputs=has_own_inputs)
        features = located if has_own_inputs else located.without_identifiers(declared.use)
        train, test, warnings = example_gen.example_gen(runner, features)
        plan = Plan(train, float(delta), bool(natural_duplicates), int(seed), goals)
        statistics = validated(runner, train, plan.natural_duplicates, goals)
        if named:
            encoded = encoder_stage.encoded(runner, named, train, lambda: fetch(named))
            plan = dataclasses.replace(plan, encoder=encoded)
            warnings += encoded.record["warnings"]
        elif not has_own_inputs:
            warnings += encoder_stage.suggestions(train)
        has_rivals = len({way.trainer for way in methods}) > 1 if recipe is None else False
        contenders = {way.name: _trained(runner, plan, way, checks, has_rivals) for way in methods}
        # No declaration changes a prediction, so none makes a new attempt.
        choices = {
            "method": method,
            "trials": int(trials),
            "seed": plan.seed,
            "delta": plan.delta,
            "model": own and own.digest,
            "public_weights": own.public_weights if own else False,
            "encoder": named and named.identity(),
            "recipe": recipe and describe(recipe),
            **goals.settings(),
        }
        attempt = attempts.record(runner, train, choices)

        def certify(folder: Path) -> dict[str, object]:
            quiet.import_tensorflow()
            from tfpacbayes.pipeline import certifier

            return certifier.certify(
                plan,
                list(contenders.values()),
                folder,
                attempt=attempt,
                diagnosis=checks.diagnosis,
                fitted_elsewhere=fitted_elsewhere,
                has_copies=bool(statistics.record["copies"]),
            )

        made = [artifact for way in contenders.values() for artifact in (way.chosen, way.trained)]
        settings = {
            **plan.settings(),
            **goals.settings(),
            "methods": described,
            "attempt": attempt.number,
            "fitted_elsewhere": fitted_elsewhere,
        }
        exported = runner.stage(
            "Certifier", artifacts.Export, certify, [train, checks, *made], settings
        )
        winner = contenders[exported.record["method"]]
        tested, analysis = _tested(runner, exported, test), _analysed(runner, exported, train)
        return finished(
            runner,
            artifacts.Findings(
                train, statistics, winner.chosen, winner.trained, exported, tested, analysis, checks
            ),
            name=located.name,
            max_error=max_error,
            warnings=[*warnings, *attempt.remarks],
        )


def _methods(
    recipe: Recipe | None, method: str, own: OwnModel | None, trials: int, delta: float
) -> list[Method]:
    if recipe is None:
        return methods_of(method, own, trials, delta)
    if own or method != "best":
        raise ValueError("A recipe builds its own model. Pass `recipe`, or `model` and `method`.")
    if not isinstance(recipe, Recipe):
        raise TypeError(f"Expected an instance of a subclass of Recipe, received {recipe!r}.")
    return [Method("recipe", 1.0, recipe, recipe, trials)]


def _trained(
    runner: Runner, plan: Plan, method: Method, checks: artifacts.Checks, has_rivals: bool
) -> Contender:
    """The Tuner and the Trainer."""
    recipe = method.trainer
    settings = {"recipe": describe(recipe), **plan.settings()}
    # What a built-in recipe pays for is the wavelets, which an encoder replaces.
    candidates = 1 if plan.encoder else recipe.candidates(plan.examples.source())
    check_count("the recipe's candidates", candidates, minimum=1)
    chosen = runner.stage(
        "Tuner",
        artifacts.Hyperparameters,
        lambda to: components().tune(plan, recipe, method.trials, candidates, to, checks.diagnosis),
        [plan.examples],
        {**settings, "trials": method.trials, "candidates": candidates},
        resumes=True,
        purpose=method.name if has_rivals else "",
    )
    trained = runner.stage(
        "Trainer",
        artifacts.Model,
        lambda to: components().train(plan, recipe, chosen, to),
        [plan.examples, chosen],
        {name: value for name, value in settings.items() if name != "delta"},
        resumes=True,
        purpose=method.name if has_rivals else "",
    )
    return Contender(method, chosen, trained)


def _tested(
    runner: Runner, exported: artifacts.Export, test: artifacts.Examples
) -> artifacts.TestError | None:
    if not test.record["count"]:
        return None
    return runner.stage(
        "Tester",
        artifacts.TestError,
        lambda _: components().measure_test_error(exported, test),
        [exported, test],
    )


def _analysed(
    runner: Runner, exported: artifacts.Export, train: artifacts.Examples
) -> artifacts.Analysis | None:
    if not exported.certificate.kl_by_layer:  # The bound is about no posterior.
        return None

    def make(_: object) -> dict[str, object]:
        quiet.import_tensorflow()
        from tfpacbayes.pipeline.report.inspection import inspect

        return dict(inspect(exported, train))

    return runner.stage("Analyzer", artifacts.Analysis, make, [exported, train])
