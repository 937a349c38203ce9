"""Makes the one call that a command stands for, and prints its summary."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn, TextIO

from absl import app, flags

from tfpacbayes import pipeline
from tfpacbayes.cli.arguments import (
    CERTIFY_FLAGS,
    FLAGS,
    PREDICT_FLAGS,
    RUN_FLAGS,
    options_of,
    parse,
)
from tfpacbayes.data.source import Source
from tfpacbayes.pipeline import quiet
from tfpacbayes.pipeline.result import summary as summary_of
from tfpacbayes.pipeline.trained_model.stages import certify
from tfpacbayes.readers.sources import read_data


@dataclasses.dataclass
class _NotPushedError(Exception):
    summary: str
    reason: str


def main(argv: Sequence[str] | None = None) -> NoReturn:
    """The entry point of the `tfpacbayes` command."""
    try:
        command, *arguments = parse(list(sys.argv if argv is None else argv))
    except (app.UsageError, flags.Error) as error:
        _exit(2, f"{error}\nRun 'tfpacbayes --help' for usage.")
    quiet.silence()
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    commands: dict[str, Callable[..., str]] = {
        "run": _run,
        "certify": _certify,
        "verify": _verify,
        "predict": functools.partial(_predict, stdout=sys.stdout),
        "analyze": _analyze,
    }
    try:
        # Libraries print too; standard output is for the summary alone.
        with contextlib.redirect_stdout(sys.stderr):
            summary = commands[command](*arguments)
    except _NotPushedError as refusal:
        print(refusal.summary)
        _exit(1, refusal.reason)
    except (ValueError, OSError) as error:  # Every refusal is one of these.
        _exit(1, str(error))
    except KeyboardInterrupt:
        _exit(130, "Interrupted.")
    if summary:
        print(summary)
    sys.exit(0)


def _run() -> str:
    return _summary(pipeline.run(FLAGS.data or "digits", **options_of(RUN_FLAGS)))


def _certify(model: str) -> str:
    return _summary(certify(model, FLAGS.data, **options_of(CERTIFY_FLAGS)))


def _summary(result: pipeline.Result) -> str:
    if result.pushed is None:
        raise _NotPushedError(summary_of(result, reason=""), f"Not pushed. {result.reason}")
    return str(result)


def _verify(path: str) -> str:
    quiet.import_tensorflow()
    from tfpacbayes.serving.load import read_export
    from tfpacbayes.serving.verify import verdict, verify

    data: dict[str, Any] = {}
    if FLAGS.data:
        claim = read_export(Path(path).expanduser())
        network = claim.network
        names = network.class_names or tuple(map(str, range(network.classes)))
        schema = dataclasses.replace(network.schema, class_names=names or None)
        source = read_data(
            FLAGS.data,
            label=FLAGS.label,
            ignore=FLAGS.ignore,
            skip_unlabelled=FLAGS.skip_unlabelled,
            group=FLAGS.group,
            slices=claim.certificate.slice_names,
            regression=claim.certificate.tolerance is not None,
            schema=schema,
        )
        # As in `certify`, a model that was trained elsewhere has seen the training split.
        examples = source.test if source.test and claim.certificate.interface else source.train
        data = {name: getattr(examples, name) for name in ("x", "y", "groups", "slices")}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        certificate = verify(path, **data)
    doubts = [str(warning.message) for warning in caught if warning.category is UserWarning]
    return f"{certificate}\n\n{verdict(certificate, doubts, with_data=bool(data))}"


def _predict(path: str, *, stdout: TextIO) -> str:
    quiet.import_tensorflow()
    from tfpacbayes.serving.predicting.csv_output import predict_to_csv

    options = {name: FLAGS[name].value for name in PREDICT_FLAGS}
    seed = FLAGS.seed if FLAGS["seed"].present else None
    summary = predict_to_csv(path, FLAGS.data, FLAGS.out or stdout, seed=seed, **options)
    if FLAGS.out:
        return summary
    print(summary, file=sys.stderr)  # Standard output holds the CSV.
    return ""


def _analyze() -> str:
    source = _read(FLAGS.data or "digits")
    if source.columns or source.inputs:
        raise ValueError("analyze takes one array of continuous values, not a table or several.")
    from tfpacbayes.complexity.analyze import analyze

    return analyze(
        source,
        _out(source.name) / "analysis",
        seed=FLAGS.seed,
        architectures=FLAGS.architectures or (),
        model=Path(os.path.expanduser(FLAGS.model)) if FLAGS.model else None,
        raw=FLAGS.raw,
        centered=FLAGS.centered,
    )


def _read(name: str) -> Source:
    """Starts TensorFlow too, but late if possible, so that a wrong path fails at once."""
    if name.startswith("tfds:"):
        quiet.import_tensorflow()
    source = read_data(name)
    quiet.import_tensorflow()
    return source


def _out(name: str) -> Path:
    return Path(os.path.expanduser(FLAGS.out)) if FLAGS.out else Path("runs", name)


def _exit(status: int, message: str) -> NoReturn:
    print(f"tfpacbayes: {message}", file=sys.stderr)
    sys.exit(status)
