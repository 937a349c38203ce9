"""Training that survives an interruption and logs to TensorBoard, and the model that it leaves."""

from __future__ import annotations

import inspect
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
import tf_keras

from tfpacbayes import code_identity, storage
from tfpacbayes.data.given import GivenGroups, GivenInputs, GivenLabels
from tfpacbayes.data.groups import take_groups
from tfpacbayes.data.sample import digest
from tfpacbayes.digests import json_digest
from tfpacbayes.graph.either_keras import KerasModel
from tfpacbayes.graph.traced.freezing import encoders_stored_in, load_encoders
from tfpacbayes.training.fit.arguments import Callback, as_list
from tfpacbayes.training.loss import PacBayesLoss
from tfpacbayes.training.model import BayesianModel

FORMAT_VERSION = 1
_STATE = "checkpoint.json"
_MODEL = "model.keras"
History = dict[str, list[float]]

Options = Mapping[str, Any]  # Arguments of `compile` and `fit`, by name.
_COMPILE = ("optimizer", "loss", "metrics", "steps_per_execution", "jit_compile", "run_eagerly")
# These would train on other examples than are certified, or fight the checkpoints.
_RESERVED = {"self", "x", "y", "initial_epoch", "sample_weight"}
_FIT = tuple(
    name for name in inspect.signature(tf_keras.Model.fit).parameters if name not in _RESERVED
)


def resumable_fit(
    model: tf_keras.Model,
    folder: Path | None,
    identity: str,
    *data: GivenInputs,
    epochs: int,
    callbacks: Callback | Sequence[Callback] | None = None,
    **options: object,
) -> History:
    """Like `fit`, going on from the last epoch saved in `folder`. Returns every epoch's logs.

    Example:
        history = resumable_fit(model, Path("runs/checkpoints"), "first try", x, y, epochs=20)

    Args:
        model: A compiled model.
        folder: Holds the weights, the optimiser's state and the logs. With None, nothing is kept.
        identity: A digest of what is being trained. A folder made with another one is refused.
        *data: As for `fit`.
        epochs: As for `fit`.
        callbacks: As for `fit`. Their own state is not saved.
        **options: As for `fit`.
    """
    if folder is None:
        return dict(model.fit(*data, epochs=epochs, callbacks=callbacks, **options).history)
    saver = _Saver(model, folder, identity)
    try:
        saver.restore()
        if saver.epoch < epochs and not saver.stopped:
            board = tf_keras.callbacks.TensorBoard(str(folder / "logs"), write_graph=False)
            callbacks = [*as_list(callbacks), board, saver]
            model.fit(
                *data, epochs=epochs, initial_epoch=saver.epoch, callbacks=callbacks, **options
            )
    except tf.errors.OpError as error:
        if str(folder) not in error.message:
            raise
        cause = error.message.rpartition("}} ")[2]  # What precedes it names TensorFlow's operation.
        raise OSError(f"Cannot read or write a checkpoint: {cause}") from error
    return saver.history


def check_training_options(options: object) -> None:
    """Raises TypeError unless `options` holds only arguments of `compile` and `fit`."""
    if not isinstance(options, Mapping):
        raise TypeError(f"Expected a dict of arguments for compile and fit, received {options!r}.")
    unknown = sorted(set(options) - {*_COMPILE, *_FIT})
    if unknown:
        raise TypeError(
            f"Unknown training options {unknown}. Use any of: {', '.join(_COMPILE + _FIT)}."
        )


def compile_arguments(model: KerasModel) -> dict[str, Any]:
    """The optimiser, the loss and the metrics that a model of either Keras was compiled with."""
    given = getattr(getattr(model, "_compile_config", None), "config", {})
    return {name: given[name] for name in ("optimizer", "loss", "metrics") if given.get(name)}


def compile_with(model: BayesianModel, options: Options) -> None:
    """A compiled model keeps what `options` leaves open. Otherwise it gets Adam and the bound."""
    compiling = {name: options[name] for name in _COMPILE if name in options}
    if compiling or model.optimizer is None:
        defaults = {"optimizer": "adam", "loss": PacBayesLoss()}
        model.compile(**{**defaults, **compile_arguments(model), **compiling})


def train_posterior(
    model: BayesianModel,
    x: GivenInputs,
    y: GivenLabels,
    options: Options,
    folder: Path,
    identity: str,
    groups: GivenGroups = None,
) -> History:
    """`compile_with` and `resumable_fit`."""
    check_training_options(options)
    compile_with(model, options)
    fitting = {"epochs": 1, **{name: options[name] for name in _FIT if name in options}}
    ids = take_groups(x, groups)[1]
    weighing = [
        code_identity.identity(options.get("class_weight")),
        None if ids is None else digest(ids),
    ]
    if any(weighing):  # Checkpoints without either keep the identity that they were stored with.
        identity = json_digest([identity, weighing])
    return resumable_fit(model, folder, identity, x, y, groups=groups, **fitting)


def save_model(model: BayesianModel, folder: Path, *, encoders: Path | None = None) -> None:
    """Stores a trained model, so that loading it needs neither `build` nor the data.

    With `encoders`, any pretrained encoder is stored there, once for all models.
    """
    partial = folder / f"partial.{_MODEL}"
    with encoders_stored_in(encoders, model.layers):
        model.save(partial)
    partial.replace(folder / _MODEL)


def load_model(folder: Path, *, delta: float, encoders: Path | None = None) -> BayesianModel:
    """Undoes `save_model`. The loss and the optimiser are the defaults, as after `load`."""
    model: BayesianModel = tf_keras.models.load_model(
        folder / _MODEL, compile=False, safe_mode=True
    )
    load_encoders(encoders, model.layers)
    model.compile(optimizer="adam", loss=PacBayesLoss(delta=delta))
    return model


class _Saver(tf_keras.callbacks.Callback):
    """Writes the variables under a new name, then the record that points to them."""

    def __init__(self, model: tf_keras.Model, folder: Path, identity: str) -> None:
        super().__init__()
        self.set_model(model)
        self._folder, self._identity = folder, identity
        self._variables = tf.train.Checkpoint(
            weights=list(model.weights), optimizer=model.optimizer
        )
        self.epoch = 0
        self.stopped = False
        self.history: History = {}

    def restore(self) -> None:
        if not (self._folder / _STATE).exists():
            return
        state = storage.read_record(self._folder / _STATE, newest=FORMAT_VERSION)
        if state["identity"] != self._identity:
            raise ValueError(
                f"The checkpoints in {self._folder} are of other data, another network, seed or "
                "settings. Choose another folder, or delete this one."
            )
        self.epoch, self.stopped = state["epoch"], state["stopped"]
        # Keras numbers its layers anew in each build, and each one's KL is logged by its name.
        pairs = zip(state.get("layers", ()), self.model.layers, strict=False)
        renamed = {f"kl/{name}": f"kl/{layer.name}" for name, layer in pairs}
        self.history = {renamed.get(name, name): logs for name, logs in state["history"].items()}
        if hasattr(self.model.optimizer, "build"):
            with self.model.distribute_strategy.scope():
                self.model.optimizer.build(self.model.trainable_variables)
        self._variables.read(str(self._folder / state["variables"] / "variables")).expect_partial()

    def on_epoch_end(self, epoch: int, logs: dict[str, object] | None = None) -> None:
        self.epoch = epoch + 1
        for name, value in (logs or {}).items():
            if isinstance(value, int | float):
                self.history.setdefault(name, []).append(float(value))
        # The last epoch is saved only after Keras and the callbacks have finished the weights.
        if self.epoch < self.params["epochs"] and not self.model.stop_training:
            self._save()

    def on_train_end(self, logs: object = None) -> None:
        self.stopped = bool(self.model.stop_training)
        self._save()

    def _save(self) -> None:
        if not self.model.distribute_strategy.extended.should_checkpoint:
            return
        current = self._folder / f"epoch_{self.epoch}"
        self._variables.write(str(current / "variables"))
        storage.flush(current)
        state = {
            "identity": self._identity,
            "epoch": self.epoch,
            "stopped": self.stopped,
            "variables": current.name,
            "history": self.history,
            "layers": [layer.name for layer in self.model.layers],
        }
        storage.write_record(self._folder / _STATE, state, version=FORMAT_VERSION)
        for earlier in set(self._folder.glob("epoch_*")) - {current}:
            shutil.rmtree(earlier)
