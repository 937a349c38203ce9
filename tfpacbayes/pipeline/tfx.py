"""A `run_fn` for TFX's Trainer. It reads only the attributes of `FnArgs`, so it needs no TFX."""

from __future__ import annotations

import importlib
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from tfpacbayes import storage
from tfpacbayes.checks import check_count
from tfpacbayes.data.source import Examples, Source
from tfpacbayes.errors import CertificationError, DataError
from tfpacbayes.pipeline import driver
from tfpacbayes.readers import tf_example

# TensorFlow Probability loads lazily, and fails to once TFX has switched tf.keras to Keras 2.
try:
    importlib.import_module("tensorflow_probability.python.layers")
except ModuleNotFoundError as error:
    if error.name != "tensorflow.compat.v2.keras":
        raise
    raise ImportError(
        "TensorFlow Probability cannot be loaded after TFX. Put `import tfpacbayes.pipeline.tfx` "
        "before any import of TFX, or start Python with TF_USE_LEGACY_KERAS=1."
    ) from error

_RUN_OPTIONS = (
    "method",
    "trials",
    "max_error",
    "delta",
    "natural_duplicates",
    "independent",
    "use",
    "seed",
)
_KEYS = ("label", "features", "classes", *_RUN_OPTIONS)
_TRANSFORMED = (
    "Examples from Transform are refused: its statistics and vocabularies are fitted on the "
    "examples that certify the model, which the bound does not pay for. Give Trainer the examples "
    "of ExampleGen, and no transform_graph; the model normalises its inputs itself."
)


class FnArgs(Protocol):
    """What is read of TFX's class of this name."""

    train_files: Sequence[str] | None
    eval_files: Sequence[str] | None
    model_run_dir: str
    serving_model_dir: str
    transform_graph_path: str | None
    custom_config: Mapping[str, Any] | None


def run_fn(fn_args: FnArgs) -> None:
    """Trains and certifies on the training split, and exports the model if its bound passes.

    Use it as `Trainer(run_fn="tfpacbayes.pipeline.tfx.run_fn", custom_config={"label": ...})`.
    `custom_config` may also hold `features` (the inputs, in order; by default all but the label,
    sorted), `classes`, and `method`, `trials`, `max_error`, `delta`, `natural_duplicates`,
    `independent`, `use` and `seed` as for `run`. The run's folder is `tfpacbayes` in
    `model_run_dir`; its columns.json names the columns of the served input.

    Args:
        fn_args: What the Trainer passes.

    Raises:
        ValueError: A setting or an input of Trainer is refused.
        DataError: The examples are not a complete numeric table with classes.
        CertificationError: The bound is above `max_error`, or no certificate can be issued.
    """
    from tfpacbayes.serving.export import check_destination  # Needs TensorFlow Probability.

    config = _checked_config(fn_args.custom_config)
    _refuse_other_inputs(fn_args)
    out = _local_path(fn_args.model_run_dir) / "tfpacbayes"
    destination = _local_path(fn_args.serving_model_dir)
    check_destination(destination, overwrite=True)

    reader = tf_example.TableReader(config["label"], config.get("features"))
    source = _read_data(fn_args, reader, config.get("classes"))
    try:
        result = driver.run(source, out=out, **{k: config[k] for k in _RUN_OPTIONS if k in config})
    except CertificationError as refusal:
        raise CertificationError(*map(_for_tfx, refusal.violations)) from None
    if result.pushed is None:
        raise CertificationError(
            f"{result.reason} No model was written for Pusher. Train on more examples, or raise "
            f"max_error. Report: {result.report}"
        )
    columns = out / "columns.json"
    storage.write_record(columns, {"label": config["label"], "columns": reader.columns}, version=1)
    # An orchestrator's retry may find the export of an earlier attempt.
    with storage.staged_folder(destination, replace=True) as copy:
        shutil.copytree(result.pushed, copy, dirs_exist_ok=True)
    print(f"{result}\nColumns of x: {columns}", flush=True)


def _for_tfx(violation: str) -> str:
    """Says where the remedies of the checks go."""
    if "use=[" in violation:
        return f"{violation} In custom_config, that is `use`, and `features` lists the inputs."
    if "independent=True" in violation:
        return f"{violation} That goes into custom_config. Only `tfpacbayes run` takes groups."
    return violation


def _checked_config(given: Mapping[str, Any] | None) -> dict[str, Any]:
    unknown = [key for key in given or {} if key not in _KEYS]
    if unknown:
        raise ValueError(f"custom_config has unknown keys {unknown}. It takes {', '.join(_KEYS)}.")
    config = {key: value for key, value in (given or {}).items() if value is not None}

    def expect(holds: bool, key: str, what: str) -> None:
        if not holds:
            raise ValueError(
                f"Expected {key!r} in custom_config to be {what}, received {config.get(key)!r}."
            )

    expect(isinstance(config.get("label"), str), "label", "the name of the feature with the class")
    for key in sorted(config.keys() & {"features", "use"}):
        names = config[key]
        listed = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
        expect(listed and bool(names), key, "a list of names")
        expect(len({*names} - {config["label"]}) == len(names), key, "distinct inputs")
    if "classes" in config:
        check_count("classes", config["classes"], minimum=2)
    return config


def _refuse_other_inputs(fn_args: FnArgs) -> None:
    if fn_args.transform_graph_path:
        raise ValueError(_TRANSFORMED)
    for name in ("base_model", "hyperparameters"):
        if getattr(fn_args, name, None):
            raise ValueError(
                f"Trainer's input {name} is refused: it may depend on the examples that certify "
                "the model. Leave it out; `trials` in custom_config runs a search that is paid for."
            )


def _local_path(path: str) -> Path:
    if "://" in os.fspath(path):
        raise ValueError(
            f"Cannot write to {path}: a run locks and renames folders, so it needs a file system. "
            "Use a local or mounted pipeline_root."
        )
    return Path(path).absolute()


def _read_data(fn_args: FnArgs, reader: tf_example.TableReader, classes: int | None) -> Source:
    files = tf_example.find_files(fn_args.train_files or ())
    # Transform's name for its files gives them away when its graph is not connected.
    if any(Path(file).name.startswith("transformed_examples") for file in files):
        raise ValueError(_TRANSFORMED)
    train = reader.read(files)
    if train is None:
        raise DataError(
            f"There are no training examples in {fn_args.train_files!r}. Check ExampleGen's input "
            "and the splits in train_args."
        )
    test = reader.read(tf_example.find_files(fn_args.eval_files or ()))
    classes = classes or _count_classes(train)
    for split, examples in (("training", train), ("evaluation", test)):
        if examples and examples.y.max() >= classes:
            raise DataError(
                f"The {split} split has the label {examples.y.max()}, but the classes are 0 to "
                f"{classes - 1}. Correct the labels, or set `classes` in custom_config."
            )
    return Source(
        "tfx",
        train,
        test,
        classes,
        image_shape=None,
        value_range=None,
        value_names=tuple(reader.columns),
    )


def _count_classes(train: Examples) -> int:
    """From the training split alone, so that the model does not depend on the test set."""
    classes, seen = int(train.y.max()) + 1, len(set(train.y.tolist()))
    if classes > 2 * seen:
        raise DataError(
            f"The training labels reach {classes - 1}, but only {seen} occur. Number the classes "
            "from 0, or set `classes` in custom_config."
        )
    return classes
