"""Shows a search in TensorBoard: each trial's curves, and its values beside its scores."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import keras
import tensorflow as tf
import tf_keras
from keras_tuner.engine.trial import Trial
from tensorboard.plugins.hparams import api as hparams

from tfpacbayes.training.fit.arguments import Callback

_BOARDS = (keras.callbacks.TensorBoard, tf_keras.callbacks.TensorBoard)
_SETTINGS = ("histogram_freq", "write_images", "write_steps_per_second", "update_freq")


def folders_of(callbacks: Sequence[Callback], trial_id: str) -> list[Path]:
    """Where the user's own TensorBoard callbacks show a trial."""
    return [Path(one.log_dir) / trial_id for one in callbacks if isinstance(one, _BOARDS)]


def for_execution(callback: Callback, trial_id: str, execution: int) -> Callback:
    """A TensorBoard callback of either Keras gets a folder of its own, as in keras-tuner."""
    if not isinstance(callback, _BOARDS):
        return callback
    folder = Path(callback.log_dir) / trial_id / f"execution{execution}"
    settings = {name: getattr(callback, name) for name in _SETTINGS}
    return tf_keras.callbacks.TensorBoard(str(folder), write_graph=False, **settings)


def write_trial(folder: Path, trial: Trial, scores: Mapping[str, float]) -> None:
    """One row of the HParams table."""
    writer = tf.summary.create_file_writer(str(folder))
    with contextlib.closing(writer), writer.as_default(step=0):
        hparams.hparams(trial.hyperparameters.values, trial.trial_id)
        for name, value in scores.items():
            tf.summary.scalar(name, value)
