"""What `tfpacbayes run` and `certify` do: which stage reads what."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfpacbayes import code_identity
from tfpacbayes.graph.traced.cache_files import kept_in
from tfpacbayes.pipeline import attempts
from tfpacbayes.pipeline.methods.recipe import Recipe
from tfpacbayes.pipeline.options import GivenData, RunOptions
from tfpacbayes.pipeline.runner import Runner, open_run
from tfpacbayes.pipeline.stages import (
    analyzer,
    certifier,
    checker,
    encoder,
    evaluator,
    example_gen,
    observer,
    pusher,
    reporter,
    tester,
    trainer,
    validator,
)
from tfpacbayes.report.summary import Result


# `tfpacbayes --help` describes its flags with the words of this docstring.
def run(data: GivenData, recipe: Recipe | None = None, **options: Any) -> Result:
    """Searches, trains and certifies, and pushes the model if its bound is good enough.

    A repeated call runs only the stages that a change affects, and resumes an interrupted one.

    Example:
        result = run("cancer.csv", label="diagnosis", max_error=0.1)
        print(result)

    Args:
        data: A CSV, TSV, .xlsx, .parquet, .npz or .zip file, a folder of images or text files by
            class or of IDX files or Parquet parts, "tfds:NAME", or "digits" (from scikit-learn). In
            Python, also a DataFrame or what `read_data` returns.
        recipe: Your own way to make a model, in place of a `method`.
        **options: Any of those below.

    Keyword Args:
        method: "holdout", "learned", "data-free" or "spike-and-slab". "best", the default, runs
            the first two and "all" all four, with delta shared, and exports the tightest.
        label: The column or array that holds the labels, unless it has a usual name.
        sheet: The name of the sheet to read, if several in a workbook could be the table.
        categorical: Columns whose numbers or phrases are categories. It also declares that their
            values recur in new data, as regions do, so that they are not taken for groups.
        text: Columns of free text. Unless the network is your own, such text is also detected.
        ignore: Columns or arrays to leave out.
        use: Columns to keep, although they look like identifiers or give the label away.
        skip_unlabelled: Leaves out the rows that have no label.
        group: The column that says which rows belong together, such as a patient's. Whole groups
            are then set aside and counted, and the column is no feature.
        slices: Columns for each value of which the error is certified.
        measures: Others to certify: "recall", "precision" (of each class, or as "recall:fraud"),
            "worst_class" and "balanced_error".
        min_recall: A class and the recall to certify for it: fraud:0.8 in the shell, and
            {"fraud": 0.8} in Python. It sets the class's threshold, and a model that misses it
            is not pushed.
        min_precision: As `min_recall`, for a precision.
        costs: A table with the columns true, predicted and cost. The mean cost is certified.
        abstain: Answers only where `max_error` can be certified.
        regression: Says that the labels are values, and no classes.
        tolerance: The largest miss of a regression that is no error. By default, the smallest is
            found that meets `max_error`, or else 10%.
        clip: Also certifies a regression's mean absolute error, with no miss counted above this.
        model: A .keras file of Keras 3, whose network takes the place of the method's own.
        public_weights: Declares that the weights in `model` owe nothing to this data, and keeps
            them. "frozen" declares it of its frozen layers alone; the others are trained afresh.
        encoder: A pretrained model of text or images, by its name on Hugging Face or its folder.
            It must never have seen this data. The method learns a head on its features. It needs
            the extra "encoders".
        fine_tune: Also trains low-rank adapters in `encoder`, which takes some minutes.
        fitted_elsewhere: Declares that an encoder in a folder, or public weights that show signs
            of a fit, were fitted on other data alone. Without it, they are refused.
        trained_model: A .keras file to certify as it is, as `tfpacbayes certify` does. It must
            never have seen `data`. If that has a test split, only that split is counted, and the
            rest is taken for training data.
        train_data: What the trained model was trained on, so that copies and relatives across the
            two are refused.
        class_names: The labels in the order of the trained model's outputs; by default sorted.
            With `encoder`, declares that these are all the classes, listed without the examples.
        out: Where to write; by default runs/NAME, after the data.
        trials: How many settings to try for each method; by default none.
        max_error: The largest error bound that is pushed, such as 0.05.
        delta: The probability that the bound fails.
        natural_duplicates: Declares that equal examples arose independently.
        independent: Declares that the rows are independent, despite signs of groups or near-copies.
        seed: Fixes the whole run. Another seed on the same rows is another attempt, with a looser
            bound.
        overwrite: Replaces the export in the folder's model/, even if it is clearly better or no
            run has put it there.

    Raises:
        CertificationError: The data shows signs of groups or copies, a column gives the label
            away, or something else cannot be accounted for. It lists the remedies.
    """
    return run_with(RunOptions(data, recipe, **options))


# So that `help` and editors show each option with its default.
run.__signature__ = inspect.signature(RunOptions).replace(return_annotation=Result)  # type: ignore[attr-defined]


def run_with(options: RunOptions) -> Result:
    """`run`, given its arguments as a record."""
    encoder.refuse_folder(options)
    # These open the user's files, and may refuse them before any folder is made.
    methods, choices = options.methods(), options.choices()
    data, train_data = example_gen.locate_data(options)
    with _open_folder(options, data) as runner:
        if options.own_model and not options.fitted_elsewhere:
            options.own_model.refuse_fitted()
        checks = checker.check(runner, options, data, train_data)
        splits = example_gen.store_splits(runner, options, data, train_data, checks.roles)
        examples = splits.counted
        statistics = validator.validate(runner, options, examples)
        encoded = encoder.encode(runner, options, examples)
        trained = trainer.train(runner, options, methods, examples, encoded, checks)
        # A recipe may depend on files that nothing else notices, or on chance.
        weights = trainer.weights_digest(trained) if options.recipe else ""
        attempt = attempts.count_attempt(runner, examples.source, splits.files, choices, weights)
        exported = certifier.certify(runner, options, splits, checks, statistics, trained, attempt)
        tested = tester.measure_test_error(runner, exported, splits.test)
        analysis = analyzer.analyze(runner, exported, examples)
        observations = observer.observe(runner, exported, splits)
        evaluation = evaluator.evaluate(runner, options, exported, examples, observations)

        verdict, winner = evaluation.verdict, trained.get(exported.method)
        learner = winner.network.learner if winner else None
        warnings = (
            *splits.warnings,
            *encoder.remarks(options, encoded, examples),
            *(learner.remarks if learner else ()),
            *attempt.remarks,
            *statistics.warnings,
            *exported.warnings,
            *verdict.concerns,
        )
        outputs = reporter.StageOutputs(
            examples, checks, winner, exported, tested, analysis, observations, evaluation
        )
        report = reporter.render_report(runner, outputs, data.name, warnings)
        pushed = pusher.push(runner, exported) if verdict.pushes else None
        return Result(
            certificate=exported.certificate,
            test_error=tested.error if tested else None,
            export=exported.path,
            training=(winner.network if winner else exported).folder,
            pushed=pushed,
            verdict=verdict.headline,
            reason=verdict.reason,
            concerns=verdict.concerns,
            report=reporter.publish(runner, report),
            warnings=warnings,
            doubts=checks.diagnosis.statements,
            method=exported.method,
            certificates=exported.certificates,
        )


@contextlib.contextmanager
def _open_folder(options: RunOptions, data: example_gen.LocatedData) -> Iterator[Runner]:
    out = Path("runs", data.name) if options.out is None else Path(os.path.expanduser(options.out))
    if not out.exists():  # Nothing is cached, and a refusal should leave no folder behind.
        source = data.read()
        if options.encoder_name:
            encoder.fetch(options.encoder_name, source)
    announce = functools.partial(print, file=sys.stderr, flush=True)
    with open_run(out, code=code_identity.package_digest(), announce=announce) as runner:
        pusher.check_destination(out, overwrite=options.overwrite)
        with kept_in(out / "features"):
            yield runner
