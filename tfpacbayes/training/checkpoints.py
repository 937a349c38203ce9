"""Training that survives an interruption, and logs to TensorBoard."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from pathlib import Path

import tensorflow as tf
import tf_keras

from tfpacbayes import storage
from tfpacbayes.data.given import GivenInputs
from tfpacbayes.training.fit.arguments import Callback, as_list

FORMAT_VERSION = 1
_STATE = "checkpoint.json"
History = dict[str, list[float]]


def resumable_fit(
    model: tf_keras.Model,
    folder: Path,
    identity: str,
    *data: GivenInputs,
    epochs: int,
    callbacks: Callback | Sequence[Callback] | None = None,
    **options: object,
) -> History:
    """Like `fit`, going on from the last epoch saved in `folder`. Returns every epoch's logs.

    ```python
    history = resumable_fit(model, Path("runs/checkpoints"), "first try", x, y, epochs=20)
    ```

    Args:
        model: A compiled model.
        folder: Holds the weights, the optimiser's state and the logs.
        identity: A digest of what is being trained. A folder made with another one is refused.
        *data: As for `fit`.
        epochs: As for `fit`.
        callbacks: As for `fit`. Their own state is not saved.
        **options: As for `fit`.
    """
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
        self.epoch, self.stopped, self.history = state["epoch"], state["stopped"], state["history"]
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
        }
        storage.write_record(self._folder / _STATE, state, version=FORMAT_VERSION)
        for earlier in set(self._folder.glob("epoch_*")) - {current}:
            shutil.rmtree(earlier)
