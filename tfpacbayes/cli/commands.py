"""Makes the one call that a command stands for, and prints its summary."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, TextIO

from absl import app, flags

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.certification.certify_predictions import is_of_predictions, verify_predictions
from tfpacbayes.cli.arguments import COMMANDS, FLAGS, parse, run_options
from tfpacbayes.pipeline import driver, quiet
from tfpacbayes.readers.sources import read_data
from tfpacbayes.report.summary import summary, verified


class _Outcome(NamedTuple):
    """What goes to standard output, and why the exit status is 1, if it is."""

    summary: str
    failure: str = ""


def main(argv: Sequence[str] | None = None) -> NoReturn:
    """The entry point of the `tfpacbayes` command."""
    try:
        command, *arguments = parse(list(sys.argv if argv is None else argv))
    except (app.UsageError, flags.Error) as error:
        _exit(2, f"{error}\nRun 'tfpacbayes --help' for usage.")
    quiet.silence()
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    commands: dict[str, Callable[..., _Outcome]] = {
        "run": _run,
        "certify": _run,
        "verify": _verify,
        "predict": functools.partial(_predict, stdout=sys.stdout),
        "compare": _compare,
        "monitor": _monitor,
        "analyze": _analyze,
    }
    try:
        # Libraries print too; standard output is for the summary alone.
        with contextlib.redirect_stdout(sys.stderr):
            outcome = commands[command](*arguments)
    except (ValueError, OSError) as error:  # Every refusal is one of these.
        _exit(1, str(error))
    except KeyboardInterrupt:
        _exit(130, "Interrupted.")
    if outcome.summary:
        print(outcome.summary)
    if outcome.failure:
        _exit(1, outcome.failure)
    sys.exit(0)


def _run(trained_model: str | None = None) -> _Outcome:
    if FLAGS.prediction or FLAGS.scores:
        from tfpacbayes.pipeline.predictions import certify_table  # Imports matplotlib.

        result = certify_table(run_options(), FLAGS.prediction, FLAGS.scores)
    else:
        result = driver.run_with(run_options(trained_model))
    said = summary(result, result.reason if result.pushed else "", evidence=FLAGS.evidence)
    return _Outcome(said, "" if result.pushed else f"{result.verdict} {result.reason}")


def _verify(path: str) -> _Outcome:
    given = {name: FLAGS[name].value for name in COMMANDS["verify"].flags - {"data"}}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        if is_of_predictions(path):
            certificate = verify_predictions(
                path, FLAGS.data, **{k: v for k, v in given.items() if v}
            )
        elif any([given.pop("prediction"), given.pop("scores")]):
            raise ValueError("An export makes its own predictions. Leave out the columns of those.")
        else:
            certificate = _verify_export(Path(path).expanduser(), given)
    doubts = [str(warning.message) for warning in caught if warning.category is UserWarning]
    return _Outcome(f"{certificate}\n\n{verified(certificate, doubts, with_data=bool(FLAGS.data))}")


def _verify_export(folder: Path, given: dict[str, Any]) -> Certificate:
    quiet.import_tensorflow()
    from tfpacbayes.serving.export_data import read_certified
    from tfpacbayes.serving.load import read_export
    from tfpacbayes.serving.manifest import read_input_record
    from tfpacbayes.serving.verify import verify

    if not FLAGS.data:
        return verify(folder)
    claim = read_export(folder)
    record = read_input_record(folder, claim.network)
    return verify(folder, **read_certified(claim, record, FLAGS.data, **given))


def _predict(path: str, *, stdout: TextIO) -> _Outcome:
    quiet.import_tensorflow()
    from tfpacbayes.serving.predicting.csv_output import predict_to_csv

    options = {"ids": FLAGS.id, "overwrite": FLAGS.overwrite, **_for_new_data()}
    said = predict_to_csv(path, FLAGS.data, FLAGS.out or stdout, **options)
    if FLAGS.out:
        return _Outcome(said)
    print(said, file=sys.stderr)  # Standard output holds the CSV.
    return _Outcome("")


def _compare(old: str, new: str) -> _Outcome:
    quiet.import_tensorflow()
    from tfpacbayes.monitoring.compare import compare

    found = compare(old, new, FLAGS.data, **_for_new_data())
    return _Outcome(str(found), f"{new} is worse than {old}." if found.worse else "")


def _monitor(path: str) -> _Outcome:
    quiet.import_tensorflow()
    from tfpacbayes.monitoring.monitor import monitor

    status = monitor(path, FLAGS.data, out=FLAGS.out, **_for_new_data())
    return _Outcome(str(status), "Alarm." if status.alarm else "")


def _for_new_data() -> dict[str, Any]:
    """The options that `predict`, `compare` and `monitor` share."""
    options = {name: FLAGS[name].value for name in ("label", "ignore", "sheet")}
    return {**options, "groups": FLAGS.group, "seed": FLAGS.seed if FLAGS["seed"].present else None}


def _analyze() -> _Outcome:
    name = FLAGS.data or "digits"
    if name.startswith("tfds:"):  # Otherwise it waits, so that a wrong path fails at once.
        quiet.import_tensorflow()
    source = read_data(name)
    quiet.import_tensorflow()
    if source.columns or source.inputs:
        raise ValueError("analyze takes one array of continuous values, not a table or several.")
    from tfpacbayes.complexity.analyze import analyze

    out = Path(os.path.expanduser(FLAGS.out)) if FLAGS.out else Path("runs", source.name)
    model, raw = Path(os.path.expanduser(FLAGS.model)) if FLAGS.model else None, FLAGS.raw
    if model and model.is_dir():
        from tfpacbayes.serving.load import load, read_export
        from tfpacbayes.serving.manifest import read_input_record

        # An export that records its data takes the examples as they are read.
        record = read_input_record(model, read_export(model).network)
        model, raw = load(model)[0], raw or bool(record.ranges or record.image_shape)
    found = analyze(
        source,
        out / "analysis",
        seed=FLAGS.seed,
        architectures=FLAGS.architectures,
        model=model,
        raw=raw,
        centered=FLAGS.centered,
    )
    return _Outcome(found)


def _exit(status: int, message: str) -> NoReturn:
    print(f"tfpacbayes: {message}", file=sys.stderr)
    sys.exit(status)
