"""The stages of `tfpacbayes certify`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfpacbayes.checks import check_delta
from tfpacbayes.declarations import Declarations
from tfpacbayes.errors import DataError
from tfpacbayes.pipeline import artifacts, attempts, checker, example_gen
from tfpacbayes.pipeline.goals.costs import Costs
from tfpacbayes.pipeline.goals.goals import Goals
from tfpacbayes.pipeline.result import Result
from tfpacbayes.pipeline.shared_stages import finished, started, validated
from tfpacbayes.pipeline.trained_model.model_file import TrainedModel


def certify(
    model: str | os.PathLike[str],
    data: example_gen.GivenData,
    *,
    train_data: example_gen.GivenData | None = None,
    label: str | None = None,
    categorical: Sequence[str] = (),
    ignore: Sequence[str] = (),
    use: Sequence[str] = (),
    skip_unlabelled: bool = False,
    class_names: Sequence[str] = (),
    out: str | os.PathLike[str] | None = None,
    delta: float = 0.05,
    natural_duplicates: bool = False,
    independent: bool = False,
    overwrite: bool = False,
    **asked: Any,
) -> Result:
    """Certifies a trained model as it is, and pushes it if its bound is good enough.

    Args:
        model: Its .keras file.
        data: Examples that it never saw. If they have a test split, only that is certified on,
            and the rest is taken for training data.
        train_data: What it was trained on, so that copies and relatives across the two are refused.
        label: As for `read_data`.
        categorical: Declares that the values of these columns recur in new data.
        ignore: As for `read_data`.
        use: As for `run`.
        skip_unlabelled: As for `read_data`.
        class_names: The labels in the order of its outputs; by default they are sorted.
        out: As for `run`.
        delta: As for `run`.
        natural_duplicates: As for `certify_holdout`.
        independent: As for `certify_holdout`.
        overwrite: As for `run`.
        **asked: `max_error`, `group`, `min_recall` and the other goals of `run`.
    """
    check_delta(delta)
    costs = asked.pop("costs", None)
    goals = Goals(**asked, costs=None if costs is None else Costs.read(costs))
    if goals.regression and class_names:
        raise ValueError("A regression has no classes. Leave out --class_names.")
    trained = TrainedModel.of(model, class_names)
    options = {
        "label": label,
        "ignore": ignore,
        "skip_unlabelled": bool(skip_unlabelled),
        **goals.reading(),
    }
    located = example_gen.locate(data, options, trained)
    training = None if train_data is None else example_gen.locate(train_data, options, trained)
    declared = Declarations(independent=independent, use=use, recurring=categorical)

    with started(located, out, overwrite=overwrite) as runner:
        held_out, test, warnings = example_gen.example_gen(runner, located)
        seen = []
        if test.record["is_validation"]:
            raise DataError(
                "The data has a validation split and no test split. A model that was stopped early "
                "or tuned on those examples has seen them. Give examples that had no part in "
                "making it; if that is true of this split, give it alone as --data."
            )
        if test.record["count"]:
            seen.append(held_out)
            held_out = test
            warnings.append(
                f"The data has a test split, so only its {test.record['count']:,} examples are "
                "counted: the model may have been trained on the others."
            )
        if training:
            trained_on, rest, _ = example_gen.example_gen(runner, training)
            seen += [trained_on, rest] if rest.record["is_validation"] else [trained_on]
        statistics = validated(runner, held_out, bool(natural_duplicates), goals)
        split = "test" if test.record["count"] else "train"
        checks = checker.check(
            runner, located, declared, has_own_inputs=True, split=split, training=training
        )
        # The declarations and the training data change no prediction, so they make no new attempt.
        choices = {"model": trained.digest, "class_names": trained.class_names, **goals.settings()}
        attempt = attempts.record(runner, held_out, choices)

        def make(folder: Path) -> dict[str, object]:
            net, certificate = trained.certify(
                held_out.source(),
                [split.source() for split in seen],
                goals,
                delta=float(delta) * attempt.share,
                natural_duplicates=bool(natural_duplicates),
                diagnosis=checks.diagnosis,
            )
            from tfpacbayes.pipeline.exporting import with_share, write_export

            certificate = with_share(certificate, float(delta), attempt)
            return write_export({"holdout": (net, certificate)}, held_out, folder)

        settings = {
            "model": vars(trained),
            "attempt": attempt.number,
            "delta": float(delta),
            "natural_duplicates": bool(natural_duplicates),
            **goals.settings(),
        }
        exported = runner.stage(
            "Certifier", artifacts.Export, make, [held_out, checks, *seen], settings
        )
        return finished(
            runner,
            artifacts.Findings(held_out, statistics, None, None, exported, None, None, checks),
            name=located.name,
            max_error=goals.max_error,
            warnings=[*warnings, *attempt.remarks],
        )
