"""The flags and commands, and which go together."""

from __future__ import annotations

import dataclasses
import sys
from typing import NamedTuple

from absl import app, flags

from tfpacbayes import __version__
from tfpacbayes.data.names import as_number
from tfpacbayes.encoders.preset import SUGGESTED
from tfpacbayes.pipeline.methods.methods import SHARES
from tfpacbayes.pipeline.options import FOR_A_TRAINED_MODEL, FOR_TRAINING, RunOptions

_USAGE = """\
Trains models with a certified bound on their error, and checks such certificates.

Usage:
  tfpacbayes run [--data=DATA] [--method=NAME] [--model=FILE] [--public_weights[=frozen]]
                 [--encoder=NAME] [--fitted_elsewhere] [--trials=N] [--seed=N] [--text=A,B]
                 [READING] [GOALS] [PUSHING]
      Trains and certifies, and writes DIR/report.html. If the bound is good enough, pushes the
      SavedModel to DIR/model and DIR/serving/VERSION. Run it again to resume.
  tfpacbayes certify MODEL.keras --data=DATA [--train_data=DATA] [--class_names=A,B]
                 [READING] [GOALS] [PUSHING]
      The same for a model that is trained already, from examples that it never saw.
  tfpacbayes verify EXPORT [--data=DATA] [--label=COLUMN] [--ignore=A,B] [--skip_unlabelled]
                 [--group=COLUMN]
      Checks an export against its certificate; with --data, measures its error again.
  tfpacbayes predict EXPORT --data=DATA [--out=FILE.csv] [--label=COLUMN] [--group=COLUMN]
                 [--ignore=A,B] [--seed=N] [--overwrite]
      Writes the certified prediction for each row or image as CSV, by default to standard
      output. If the data has labels, tests whether they contradict the certificate.
  tfpacbayes analyze [--data=DATA] [--out=DIR] [--seed=N] [--architectures=A,B]
                     [--model=FILE] [--raw] [--centered]
      Scans prior scales for vanishing and exploding gradients, with plots in DIR/analysis.
      Its figures are estimates, not certificates.

READING is [--label=COLUMN] [--categorical=A,B] [--ignore=A,B] [--skip_unlabelled]
           [--use=A,B] [--natural_duplicates] [--independent]
GOALS are  [--group=COLUMN] [--slices=A,B] [--measures=A,B] [--costs=TABLE] [--abstain]
           [--min_recall=CLASS:R] [--min_precision=CLASS:P]
           [--regression] [--tolerance=T] [--clip=C]
PUSHING is [--out=DIR] [--max_error=E] [--overwrite]

Exit status: 0 done, 1 refused or failed, 2 bad usage.
"""


class _BooleanOrFrozen(flags.BooleanParser):
    def parse(self, argument: str | int) -> bool | str:  # type: ignore[override]
        return "frozen" if argument == "frozen" else super().parse(argument)


# The help of each flag, by the kind of its value.
_WORDS = {
    "data": (
        "A CSV, TSV, .xlsx, .parquet, .npz or .zip file, a folder of images or text files by "
        "class or of IDX files, 'tfds:NAME', or 'digits' (from scikit-learn; the default of run "
        "and analyze)."
    ),
    "label": "The column or array that holds the labels.",
    "group": "The column that says which rows belong together, such as a patient's.",
    "costs": "A table of true, predicted and cost. Certify the mean cost.",
    "train_data": "What the model was trained on, so that copies and relatives are refused.",
    "model": "A Keras 3 .keras file of your network; for analyze, it gives logits.",
    "encoder": (
        f"A pretrained model that never saw this data, on Hugging Face or in a folder. {SUGGESTED}"
    ),
    "out": "Where to write; by default runs/NAME, after the data. For predict, a file.",
}
_LISTS = {
    "categorical": (
        "Columns whose numbers or phrases are categories. Declares that they recur in new data."
    ),
    "text": "Columns of free text, besides those that are detected.",
    "ignore": "Columns or arrays to leave out.",
    "use": "Keep these columns, though they look like identifiers or give the label away.",
    "slices": "Certify the error for each value of these columns.",
    "measures": (
        "Also certify: recall, precision (of each class, or as recall:CLASS), worst_class, "
        "balanced_error."
    ),
    "class_names": "The labels in the order of the model's outputs; by default sorted.",
    "architectures": "Networks to compare; by default linear,mlp2,mlp4.",
}
_SWITCHES = {
    "skip_unlabelled": "Leave out the rows that have no label.",
    "abstain": "Answer only where --max_error can be certified.",
    "regression": "The labels are values, and no classes.",
    "fitted_elsewhere": (
        "Declare that an encoder in a folder, or public weights that show signs of a fit, were "
        "fitted on other data alone."
    ),
    "overwrite": "Replace an export in DIR/model that no run has put there, or predict's --out.",
    "natural_duplicates": "Declare that equal examples arose independently.",
    "independent": "Declare that the rows are independent, despite signs of groups or near-copies.",
    "raw": "Do not scale the inputs to [0, 1].",
    "centered": "Centre the prior on the weights, not on zero.",
}
_NUMBERS = {
    "tolerance": (
        "The largest miss that is no error; by default the smallest that meets --max_error, or 0.1."
    ),
    "clip": "Certify the mean absolute error, with no miss counted above this.",
    "max_error": "Push only if the error bound is at most this, such as 0.05.",
}
_TARGETS = {
    f"min_{name}": (
        f"As in fraud:0.8. Set the class's threshold for this {name}, and push only if it holds."
    )
    for name in ("recall", "precision")
}


def _define_flags() -> flags.FlagValues:
    """Flags of our own, so that those of TensorFlow and tfds neither clash nor show in --help."""
    ours = flags.FlagValues()
    for name, text in _WORDS.items():
        flags.DEFINE_string(name, None, text, ours)
    for name, text in _LISTS.items():
        flags.DEFINE_list(name, [], text, ours)
    for name, text in _SWITCHES.items():
        flags.DEFINE_boolean(name, False, text, ours)
    for name, text in _NUMBERS.items():
        flags.DEFINE_float(name, None, text, flag_values=ours)
    for name, text in _TARGETS.items():
        flags.DEFINE_multi_string(name, [], text, ours)
    text = (
        "holdout, learned, data-free or spike-and-slab; best (the default) runs the first two and "
        "all runs all four, and they export the tightest."
    )
    flags.DEFINE_enum("method", "best", list(SHARES), text, ours)
    text = (
        "Declare that the weights in --model owe nothing to this data, and keep them. With "
        "=frozen, only those of its frozen layers."
    )
    flags.DEFINE(_BooleanOrFrozen(), "public_weights", False, text, ours, boolean=True)
    text = (
        "Fixes the whole run. Another seed on the same rows is another attempt, with a looser "
        "bound."
    )
    flags.DEFINE_integer("seed", 0, text, 0, 2**31 - 1, ours)
    flags.DEFINE_integer("trials", 0, "Try this many settings for each method.", 0, None, ours)
    return ours


FLAGS = _define_flags()


class Usage(NamedTuple):
    """What a command takes.

    Attributes:
        argument: What its one argument is, if it takes one.
        flags: Their names.
        data: What `--data` holds, if the command cannot do without.
    """

    argument: str | None
    flags: set[str]
    data: str | None = None


# Each flag that is named like an option of `pipeline.run` is that option.
_RUN_FLAGS = {field.name for field in dataclasses.fields(RunOptions)} & set(FLAGS)
_EXPORT, _READING = "the folder of one export", {"data", "label", "group", "ignore"}
COMMANDS = {
    "run": Usage(None, _RUN_FLAGS - set(FOR_A_TRAINED_MODEL)),
    "certify": Usage(
        "one .keras file", _RUN_FLAGS - set(FOR_TRAINING), "examples that the model never saw"
    ),
    "verify": Usage(_EXPORT, {*_READING, "skip_unlabelled"}),
    "predict": Usage(
        _EXPORT, {*_READING, "out", "seed", "overwrite"}, "the rows or images to predict"
    ),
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
    if len(arguments) != bool(usage.argument):
        wanted = usage.argument or "only flags"
        raise app.UsageError(f"{command} takes {wanted}, received {arguments or 'nothing'}.")
    for name in FLAGS:
        if FLAGS[name].present and name not in usage.flags:
            raise app.UsageError(f"{command} does not take --{name}.")
        if FLAGS[name].value == "":
            raise app.UsageError(f"--{name} is empty.")
    if usage.data and not FLAGS.data:
        raise app.UsageError(f"{command} needs --data: {usage.data}.")
    if command == "verify" and (FLAGS.label or FLAGS.ignore) and not FLAGS.data:
        raise app.UsageError("--label and --ignore are about --data, which is absent.")
    if command in ("run", "certify"):
        try:
            run_options(*arguments)
        except ValueError as error:
            raise app.UsageError(str(error)) from None
    return words


def run_options(trained_model: str | None = None) -> RunOptions:
    """The flags of `run`, or with a model those of `certify`."""
    given = {name: FLAGS[name].value for name in _RUN_FLAGS if FLAGS[name].present}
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
