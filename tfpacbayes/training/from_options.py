"""Compiles and fits a model from one dictionary of options, as searches and pipelines give them."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tf_keras

from tfpacbayes import code_identity
from tfpacbayes.data.given import GivenGroups, GivenInputs, GivenLabels
from tfpacbayes.data.groups import taken_from
from tfpacbayes.data.sample import digest
from tfpacbayes.digests import json_digest
from tfpacbayes.training.checkpoints import History, resumable_fit
from tfpacbayes.training.loss import PacBayesLoss
from tfpacbayes.training.model import BayesianModel

Options = Mapping[str, Any]  # Arguments of `compile` and `fit`, by name.
_COMPILE = ("optimizer", "loss", "metrics", "steps_per_execution", "jit_compile", "run_eagerly")
# These would train on other examples than are certified, or fight the checkpoints.
_RESERVED = {"self", "x", "y", "initial_epoch", "sample_weight"}
_FIT = tuple(
    name for name in inspect.signature(tf_keras.Model.fit).parameters if name not in _RESERVED
)


def check_options(options: object) -> None:
    """Raises TypeError unless `options` holds only arguments of `compile` and `fit`."""
    if not isinstance(options, Mapping):
        raise TypeError(f"Expected a dict of arguments for compile and fit, received {options!r}.")
    unknown = sorted(set(options) - {*_COMPILE, *_FIT})
    if unknown:
        raise TypeError(
            f"Unknown training options {unknown}. Use any of: {', '.join(_COMPILE + _FIT)}."
        )


def train(
    model: BayesianModel,
    x: GivenInputs,
    y: GivenLabels,
    options: Options,
    folder: Path,
    identity: str,
    groups: GivenGroups = None,
) -> History:
    """Trains with checkpoints in `folder`. A compiled model keeps what `options` leaves open."""
    check_options(options)
    compiling = {name: options[name] for name in _COMPILE if name in options}
    if compiling or model.optimizer is None:
        loss = getattr(model, "loss", None) or PacBayesLoss()
        model.compile(**{"optimizer": model.optimizer or "adam", "loss": loss, **compiling})
    fitting = {"epochs": 1, **{name: options[name] for name in _FIT if name in options}}
    weighing = [code_identity.identity(options.get("class_weight")), None]
    ids = taken_from(x, groups)[1]
    if ids is not None:
        weighing[1] = digest(ids)
    if any(weighing):  # Checkpoints without either keep the identity that they were stored with.
        identity = json_digest([identity, weighing])
    return resumable_fit(model, folder, identity, x, y, groups=groups, **fitting)
