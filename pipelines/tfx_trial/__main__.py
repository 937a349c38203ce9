"""Runs CsvExampleGen, Trainer and Pusher on the digits: python -m pipelines.tfx_trial NEW_FOLDER.

It checks the pushed model, and then that a bound above `max_error` pushes nothing.
"""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import tfpacbayes as pb
import tfpacbayes.pipeline.tfx  # It must come before TFX.
from tfpacbayes.readers.sources import read_data

# isort: split
from tfx import v1 as tfx

# Beam's default runner downloads a program.
BEAM = ["--runner=apache_beam.runners.portability.fn_api_runner.FnApiRunner"]


def write_digits(folder: Path) -> int:
    """Writes a CSV whose columns are not in sorted order, and returns its number of rows."""
    digits = read_data("digits").train
    header = ",".join([*(f"pixel{index}" for index in range(64)), "digit"])
    folder.mkdir(parents=True)
    table = np.column_stack([digits.x, digits.y])
    np.savetxt(folder / "digits.csv", table, "%d", ",", header=header, comments="")
    return len(table)


def run_pipeline(out: Path, **config: Any) -> None:
    """Runs the three components, with their metadata in SQLite."""
    examples = tfx.components.CsvExampleGen(input_base=str(out / "csv"))
    trainer = tfx.components.Trainer(
        run_fn="tfpacbayes.pipeline.tfx.run_fn",
        examples=examples.outputs["examples"],
        custom_config={"label": "digit", **config},
    )
    folder = tfx.proto.PushDestination.Filesystem(base_directory=str(out / "pushed"))
    pusher = tfx.components.Pusher(
        model=trainer.outputs["model"],
        push_destination=tfx.proto.PushDestination(filesystem=folder),
    )
    metadata = tfx.orchestration.metadata.sqlite_metadata_connection_config(str(out / "mlmd.db"))
    pipeline = tfx.dsl.Pipeline(
        pipeline_name="digits",
        pipeline_root=str(out / "root"),
        components=[examples, trainer, pusher],
        metadata_connection_config=metadata,
        beam_pipeline_args=BEAM,
        enable_cache=True,
    )
    tfx.orchestration.LocalDagRunner().run(pipeline)


def read_split(out: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    """Reads a split as a client would: by columns.json, and without the reader under test."""
    (path,) = out.glob("root/Trainer/model_run/*/tfpacbayes/columns.json")
    layout = json.loads(path.read_text("utf-8"))
    files = [str(file) for file in out.glob(f"root/CsvExampleGen/examples/*/Split-{split}/*")]
    records = list(tf.data.TFRecordDataset(files, "GZIP").as_numpy_iterator())
    names = [*layout["columns"], layout["label"]]
    table = tf.io.parse_example(records, dict.fromkeys(names, tf.io.FixedLenFeature([], tf.int64)))
    x = np.column_stack([table[name] for name in layout["columns"]]).astype(np.float32)
    return x, table[layout["label"]].numpy()


def check(holds: bool, claim: str) -> None:
    """Prints the claim, or ends the trial."""
    if not holds:
        sys.exit(f"FAILED: {claim}")
    print(f"ok: {claim}", flush=True)


def main() -> None:
    """Exits with an error unless every check passes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a folder that does not exist yet")
    out = parser.parse_args().out.resolve()
    if out.exists():
        parser.error(f"{out} exists. Name a new folder.")
    print(f"tfx {tfx.__version__}, tensorflow {tf.__version__}")
    rows = write_digits(out / "csv")

    run_pipeline(out, max_error=0.5)
    (pushed,) = (out / "pushed").iterdir()
    (x, y), (x_eval, y_eval) = read_split(out, "train"), read_split(out, "eval")
    check(len(y) + len(y_eval) == rows, f"{len(y)} training and {len(y_eval)} evaluation rows")
    bound = pb.verify(pushed, x, y).error_bound
    check(bound <= 0.5, f"the pushed model verifies on the training split, with bound {bound:.4f}")
    model = tf.saved_model.load(str(pushed))
    labels = model.signatures["serving_default"](x=tf.constant(x_eval))["label"].numpy()
    error = np.mean(labels != y_eval)
    check(error <= bound, f"serving_default errs on {error:.2%} of the evaluation split")

    refusal = ""
    try:
        run_pipeline(out, max_error=0.01)
    except pb.CertificationError as raised:
        refusal = str(raised)
    check("above the limit" in refusal, f"max_error=0.01 stops the pipeline: {refusal}")
    check(list((out / "pushed").iterdir()) == [pushed], "nothing more was pushed")


if __name__ == "__main__":
    main()
