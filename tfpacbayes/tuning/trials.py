"""What a search keeps of each trial, beside keras-tuner's own record."""

from __future__ import annotations

import dataclasses
import shutil
from pathlib import Path
from typing import Any

import tf_keras
from keras_tuner.engine.trial import Trial

from tfpacbayes import storage
from tfpacbayes.graph.freezing import encoders_stored_in, load_encoders
from tfpacbayes.training.loss import PacBayesLoss
from tfpacbayes.training.model import BayesianModel
from tfpacbayes.tuning.accounting import Choices
from tfpacbayes.tuning.oracles import OBJECTIVE

FORMAT_VERSION = 1
CHECKPOINTS = "checkpoints"
FRONT_ENDS = "front_ends"
FEATURES = ".features"  # Hidden, as it is written before the folder is known for a search.
_CHOICES = "choices.json"
_FAILURE = "failure.txt"
_MODEL = "model.keras"


def write_choices(folder: Path, choices: Choices, design: str | None = None) -> None:
    """Records what a build chose, and the design that it gave."""
    record = {**dataclasses.asdict(choices), "design": design}
    storage.write_record(folder / _CHOICES, record, version=FORMAT_VERSION)


def read_choices(search: Path) -> list[tuple[Choices, str | None]]:
    """The records of all builds of a search, by any worker."""
    paths = sorted(search.glob(f"trial_*/{_CHOICES}"))
    records = (storage.read_record(path, newest=FORMAT_VERSION) for path in paths)
    return [(Choices(r["values"], r["domains"]), r["design"]) for r in records]


def inherit(parent: Path, child: Path) -> None:
    """Lets a trial go on from another's last checkpoint, unless it has one of its own."""
    if not (child / CHECKPOINTS).exists():
        with storage.staged_folder(child / CHECKPOINTS, replace=False) as copy:
            shutil.copytree(parent / CHECKPOINTS, copy, dirs_exist_ok=True)


def save_model(model: BayesianModel, folder: Path, *, shared: Path | None = None) -> None:
    """Stores a trained model, so that loading it needs neither `build` nor the data.

    With `shared`, any front end is stored there, once for all models.
    """
    partial = folder / f"partial.{_MODEL}"
    with encoders_stored_in(shared, model.layers):
        model.save(partial)
    partial.replace(folder / _MODEL)


def load_model(folder: Path, *, delta: float, shared: Path | None = None) -> BayesianModel:
    """Undoes `save_model`. The loss and the optimiser are the defaults, as after `load`."""
    model: BayesianModel = tf_keras.models.load_model(
        folder / _MODEL, compile=False, safe_mode=True
    )
    load_encoders(shared, model.layers)
    model.compile(optimizer="adam", loss=PacBayesLoss(delta=delta))
    return model


def write_failure(folder: Path, message: str) -> None:
    """Keeps a traceback on disk, because keras-tuner does not send it to the chief."""
    storage.write_file(folder / _FAILURE, message.encode())


def read_failure(folder: Path) -> str:
    """Undoes `write_failure`."""
    return (folder / _FAILURE).read_text("utf-8")


def result(trial: Trial) -> dict[str, Any]:
    """A trial of keras-tuner's as plain data."""
    names = (OBJECTIVE, "error", "kl_over_n", "error_bound", "tolerance")
    scores = {n: float(trial.metrics.get_last_value(n)) for n in names if trial.metrics.exists(n)}
    if "error_bound" in scores:  # A regression's objective may only be a rank.
        scores["bound"] = scores.pop("error_bound")
    failure = trial.message.strip().splitlines()[-1] if trial.message else None
    return {
        "id": trial.trial_id,
        "values": dict(trial.hyperparameters.values),
        "failure": failure,
        **scores,
    }


def line(trial: Trial) -> str:
    """A trial in words."""
    found = result(trial)
    values = ", ".join(
        f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in found["values"].items()
    )
    if found["failure"]:
        return f"Trial {found['id']} failed ({values}): {found['failure']}"
    score = f" scores {found['bound']:.4f}" if "bound" in found else ""
    if "tolerance" in found:
        score += f" at a tolerance of {found['tolerance']:.4g}"
    return f"Trial {found['id']}{score} ({values})"
