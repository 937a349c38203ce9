"""Lets a tf_keras model drive the callbacks of Keras 3."""

from __future__ import annotations

import keras
import tensorflow as tf
import tf_keras

from tfpacbayes.training.keras_3 import directions
from tfpacbayes.training.keras_3.translation import refusal

# These reach into the internals of a Keras 3 model.
_CALLBACKS = {
    keras.callbacks.TensorBoard: "tf_keras.callbacks.TensorBoard",
    keras.callbacks.BackupAndRestore: "tf_keras.callbacks.BackupAndRestore",
    keras.callbacks.ProgbarLogger: "tf_keras.callbacks.ProgbarLogger",
    keras.callbacks.SwapEMAWeights: "the optimiser's ema_overwrite_frequency",
}
_HOOKS = [name for name in vars(tf_keras.callbacks.Callback) if name.startswith("on_")]


def adapted(callbacks: object) -> object:
    """Wraps each Keras 3 callback, which then sees this model and its logs."""
    if not isinstance(
        callbacks, list | tuple | keras.callbacks.Callback | tf_keras.callbacks.Callback
    ):
        return callbacks
    return [
        _Adapter(callback) if isinstance(callback, keras.callbacks.Callback) else callback
        for callback in tf.nest.flatten(callbacks)
    ]


class _Adapter(tf_keras.callbacks.Callback):
    def __init__(self, callback: keras.callbacks.Callback) -> None:
        super().__init__()
        for cls, remedy in _CALLBACKS.items():
            if isinstance(callback, cls):
                raise refusal(callback, remedy)
        self.set_model, self.set_params = callback.set_model, callback.set_params
        self._callback = callback
        for hook in _HOOKS:
            if hook not in vars(_Adapter):
                setattr(self, hook, getattr(callback, hook))

    def on_train_batch_end(self, batch: int, logs: object = None) -> None:
        self._choose_mode()
        self._callback.on_train_batch_end(batch, logs)

    def on_epoch_end(self, epoch: int, logs: object = None) -> None:
        self._choose_mode()
        self._callback.on_epoch_end(epoch, logs)

    def _choose_mode(self) -> None:
        """This must wait for the first step, which builds the model's metrics."""
        callback = self._callback
        if getattr(callback, "mode", None) == "auto" and hasattr(callback, "monitor"):
            callback.mode = directions.mode_for(str(callback.monitor), callback.model)

    def _implements_train_batch_hooks(self) -> bool:
        return self._overrides("on_batch_", "on_train_batch_")

    def _implements_test_batch_hooks(self) -> bool:
        return self._overrides("on_test_batch_")

    def _implements_predict_batch_hooks(self) -> bool:
        return self._overrides("on_predict_batch_")

    def _overrides(self, *prefixes: str) -> bool:
        return any(
            getattr(getattr(self._callback, hook), "__func__", None)
            is not getattr(keras.callbacks.Callback, hook)
            for hook in _HOOKS
            if hook.startswith(prefixes)
        )
