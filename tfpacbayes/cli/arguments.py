"""The flags and commands, and which go together."""

from __future__ import annotations

import dataclasses
import inspect
import re
import sys
import textwrap
from typing import NamedTuple

from absl import app, flags

from tfpacbayes import __version__
from tfpacbayes.data.names import as_number
from tfpacbayes.encoders.preset import SUGGESTED
from tfpacbayes.pipeline.driver import run
from tfpacbayes.pipeline.methods.methods import SHARES
from tfpacbayes.pipeline.options import FOR_A_TRAINED_MODEL, FOR_TRAINING, RunOptions

_USAGE = f"""\
Trains models with a certified bound on their error, and checks such certificates.

Usage:
  tfpacbayes run [--data=DATA] [--method=NAME] [--model=FILE] [--public_weights[=frozen]]
                 [--encoder=NAME] [--fine_tune] [--fitted_elsewhere] [--trials=N] [--seed=N]
                 [--text=A,B] [--class_names=A,B] [READING] [GOALS] [PUSHING]
      Trains and certifies, and writes DIR/report.html. If the bound is good enough, pushes the
      SavedModel to DIR/model and DIR/serving/VERSION. Run it again to resume.
  tfpacbayes certify MODEL.keras --data=DATA [--train_data=DATA] [--class_names=A,B]
                 [READING] [GOALS] [PUSHING]
      The same for a model that is trained already, from examples that it never saw.
  tfpacbayes certify --data=TABLE [--prediction=COLUMN] [--scores=A,B] [--class_names=A,B]
                 [READING] [GOALS] [--out=DIR] [--max_error=E] [--evidence]
      Certifies any model from its answers for rows that it never saw, and writes
      DIR/certificate.json and DIR/report.html. verify takes that DIR as its EXPORT.
  tfpacbayes verify EXPORT [--data=DATA] [--label=COLUMN] [--ignore=A,B] [--skip_unlabelled]
                 [--group=COLUMN] [--sheet=NAME] [--prediction=COLUMN] [--scores=A,B]
      Checks an export against its certificate; with --data, measures its error again.
  tfpacbayes predict EXPORT --data=DATA [--out=FILE.csv] [--label=COLUMN] [--group=COLUMN]
                 [--id=A,B] [--ignore=A,B] [--sheet=NAME] [--seed=N] [--overwrite]
      Writes the certified prediction for each row or image as CSV, by default to standard
      output. If the data has labels, tests whether they contradict the certificate.
      --overwrite replaces FILE.csv.
  tfpacbayes compare OLD NEW --data=DATA [--label=COLUMN] [--group=COLUMN] [--ignore=A,B]
                 [--sheet=NAME] [--seed=N]
      Tests two exports on labelled examples that neither has seen, and bounds the difference.
      Fails if NEW is shown to be worse.
  tfpacbayes monitor EXPORT --data=DATA --out=DIR [--label=COLUMN] [--group=COLUMN]
                 [--ignore=A,B] [--sheet=NAME] [--seed=N]
      Adds a batch, with or without labels, to the evidence in DIR, and writes DIR/report.html.
      Fails once a bound has stopped holding, or the data has changed.
  tfpacbayes analyze [--data=DATA] [--out=DIR] [--seed=N] [--architectures=A,B]
                     [--model=FILE] [--raw] [--centered]
      Scans prior scales for vanishing and exploding gradients, with plots in DIR/analysis.
      Its figures are estimates, not certificates. --model may be an export, whose Bayesian
      model is also measured under its prior and its posterior.

READING is [--label=COLUMN] [--categorical=A,B] [--ignore=A,B] [--skip_unlabelled]
           [--sheet=NAME] [--use=A,B] [--natural_duplicates] [--independent]
GOALS are  [--group=COLUMN] [--slices=A,B] [--measures=A,B] [--costs=TABLE] [--abstain]
           [--min_recall=CLASS:R] [--min_precision=CLASS:P]
           [--regression] [--tolerance=T] [--clip=C]
PUSHING is [--out=DIR] [--max_error=E] [--overwrite] [--evidence]

For run and analyze, DATA is digits by default.
{textwrap.fill(f"For --encoder: {SUGGESTED}", 88, break_on_hyphens=False)}

Exit status: 0 done, 1 refused or failed, 2 bad usage.
"""


class _BooleanOrFrozen(flags.BooleanParser):
    def parse(self, argument: str | int) -> bool | str:  # type: ignore[override]
        return "frozen" if argument == "frozen" else super().parse(argument)


# Each option of `pipeline.run` is a flag too, with the help that its docstring gives.
_OPTIONS = {
    field.name: str(field.type)
    for field in dataclasses.fields(RunOptions)
    if field.name not in ("recipe", "trained_model", "delta")
}
_TARGETS = ("min_recall", "min_precision")


def _define_flags() -> flags.FlagValues:
    """Flags of our own, so that those of TensorFlow and tfds neither clash nor show in --help."""
    ours = flags.FlagValues()
    text = "Networks to compare; by default linear,mlp2,mlp4."
    flags.DEFINE_list("architectures", [], text, ours)
    flags.DEFINE_list("id", [], "Columns that predict copies into its output.", ours)
    flags.DEFINE_boolean("raw", False, "Does not scale the inputs to [0, 1].", ours)
    flags.DEFINE_boolean("centered", False, "Centres the prior on the weights, not on zero.", ours)
    flags.DEFINE_string("prediction", None, "The column of a model's predictions.", ours)
    text = "The columns of a model's probability of each class, or of the second of two."
    flags.DEFINE_list("scores", [], text, ours)
    flags.DEFINE_boolean("evidence", False, "Prints the whole certificate, and all warnings.", ours)
    described = _described_options()
    for name, kind in _OPTIONS.items():
        text = described.get(name, "")
        if name == "method":
            flags.DEFINE_enum(name, "best", list(SHARES), text, ours)
        elif name == "public_weights":
            flags.DEFINE(_BooleanOrFrozen(), name, False, text, ours, boolean=True)
        elif name in _TARGETS:
            flags.DEFINE_multi_string(name, [], text, ours)
        elif kind == "bool":
            flags.DEFINE_boolean(name, False, text, ours)
        elif kind == "int":
            flags.DEFINE_integer(name, 0, text, 0, 2**31 - 1, ours)
        elif kind == "float | None":
            flags.DEFINE_float(name, None, text, flag_values=ours)
        elif kind == "Sequence[str]":
            flags.DEFINE_list(name, [], text, ours)
        else:
            flags.DEFINE_string(name, None, text, ours)
        ours[name].help = text  # absl adds words of its own to some kinds.
    return ours


def _described_options() -> dict[str, str]:
    """The entries of `run`'s docstring, in which the name of an option becomes its flag."""
    text = inspect.getdoc(run) or ""
    for name in _OPTIONS:
        text = text.replace(f"`{name}`", f"--{name}")
    entries = re.findall(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", text, re.MULTILINE)
    return {name: " ".join(words.split()) for name, words in entries}


FLAGS = _define_flags()


class Usage(NamedTuple):
    """What a command takes.

    Attributes:
        argument: What its arguments are, if it takes any.
        flags: Their names.
        data: What `--data` holds, if the command cannot do without.
    """

    argument: str | None
    flags: set[str]
    data: str | None = None


_EXPORT, _READING = "the folder of one export", {"data", "label", "group", "ignore", "sheet"}
_ANSWERS = {"prediction", "scores"}  # With these, certify takes no model.
_TWO_EXPORTS = "the folders of the old and the new export"
COMMANDS = {
    "run": Usage(None, {*_OPTIONS, "evidence"} - set(FOR_A_TRAINED_MODEL)),
    "certify": Usage(
        "one .keras file, or else --prediction=COLUMN",
        {*_OPTIONS, *_ANSWERS, "evidence"} - set(FOR_TRAINING),
        "examples that the model never saw",
    ),
    "verify": Usage(_EXPORT, {*_READING, *_ANSWERS, "skip_unlabelled"}),
    "predict": Usage(
        _EXPORT, {*_READING, "id", "out", "seed", "overwrite"}, "the rows or images to predict"
    ),
    "compare": Usage(_TWO_EXPORTS, {*_READING, "seed"}, "labelled examples that neither has seen"),
    "monitor": Usage(_EXPORT, {*_READING, "out", "seed"}, "the new batch"),
    "analyze": Usage(None, {"data", "out", "seed", "architectures", "model", "raw", "centered"}),
}


def parse(argv: list[str]) -> list[str]:
    """Sets `FLAGS`, and returns the command and its argument. Bad usage raises UsageError."""
    if {"--help", "-h", "--version"} & set(argv[1:]):
        print(__version__ if "--version" in argv else _help())
        sys.exit(0)
    FLAGS.unparse_flags()
    _, *words = FLAGS(argv)
    if not words or words[0] not in COMMANDS:
        received = f", received {words[0]!r}" if words else ""
        raise app.UsageError(f"Expected one of the commands {', '.join(COMMANDS)}{received}.")
    command, *arguments = words
    usage = COMMANDS[command]
    if command == "certify" and (FLAGS.prediction or FLAGS.scores):
        usage = Usage(None, usage.flags - {"train_data", "use"}, "the labels and the predictions")
    if len(arguments) != (2 if usage.argument == _TWO_EXPORTS else bool(usage.argument)):
        wanted = usage.argument or "only flags"
        raise app.UsageError(f"{command} takes {wanted}, received {arguments or 'nothing'}.")
    for name in FLAGS:
        if FLAGS[name].present and name not in usage.flags:
            raise app.UsageError(f"{command} does not take --{name}.")
        if FLAGS[name].value == "":
            raise app.UsageError(f"--{name} is empty.")
    if usage.data and not FLAGS.data:
        raise app.UsageError(f"{command} needs --data: {usage.data}.")
    if command == "verify" and (FLAGS.label or FLAGS.ignore or FLAGS.sheet) and not FLAGS.data:
        raise app.UsageError("--sheet, --label and --ignore are about --data, which is absent.")
    if command == "monitor" and not FLAGS.out:
        raise app.UsageError("monitor needs --out: the folder that keeps the evidence.")
    if command in ("run", "certify"):
        try:
            run_options(*arguments)
        except ValueError as error:
            raise app.UsageError(str(error)) from None
    return words


def run_options(trained_model: str | None = None) -> RunOptions:
    """The flags of `run`, or with a model those of `certify`."""
    given = {name: FLAGS[name].value for name in _OPTIONS if FLAGS[name].present}
    for name in given.keys() & _TARGETS:
        given[name] = dict(_target(name, text) for text in given[name])
    return RunOptions(given.pop("data", "digits"), trained_model=trained_model, **given)


def _target(flag: str, text: str) -> tuple[str, float]:
    name, _, share = text.rpartition(":")
    number = as_number(share.strip().removesuffix("%"))
    if not name or number is None:
        raise ValueError(f"Expected --{flag}=CLASS:SHARE, such as fraud:0.8, received {text!r}.")
    return name, number / 100 if "%" in share else number


def _help() -> str:
    lines = [
        f"  --{name:<20}{flags.text_wrap(FLAGS[name].help, 88, ' ' * 24).lstrip()}"
        for name in sorted(FLAGS)
    ]
    return "\n".join([_USAGE, "Flags:", *lines])
