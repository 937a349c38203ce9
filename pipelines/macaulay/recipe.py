"""The published recipe, and a search over its prior and its schedule."""

from __future__ import annotations

import dataclasses
import io
import math
from typing import Any

import numpy as np
import tensorflow as tf
import tf_keras
from tf_keras import layers

import tfpacbayes as pb
from tfpacbayes.storage import write_file
from tfpacbayes.training.checkpoints import resumable_fit

BATCH_SIZE = 100
PRIOR = pb.SpikeAndSlab(spike_weight=0.99, spike_stddev=0.01, slab_stddev=4.0)
PRETRAINED, LAST_STEP = "pretrained_kernels.npy", "last_step.npz"
_TRIAL_SHARE = 0.15


@dataclasses.dataclass(frozen=True, kw_only=True)
class MacAulay(pb.pipeline.Recipe):
    """FC-300-100, pre-trained, then trained on eq. 2. With `search`, over the ready spaces."""

    pretraining_epochs: int = 20
    steps: int = 20_000
    search: bool = False

    def build(self, hp: Any, job: pb.pipeline.Job) -> tf_keras.Model:
        prior = pb.tuning.spike_and_slab(hp) if self.search else PRIOR
        return pb.convert(self._pretrained(job), prior=prior, estimator="local", seed=job.seed)

    def training(self, hp: Any, job: pb.pipeline.Job) -> dict[str, Any]:
        """At a constant rate Adam keeps shaking the weights on the spike, and their KL with them.

        A moving average removes that without changing any step. The last step is kept beside it.
        """
        steps = math.ceil(self.steps * _TRIAL_SHARE) if job.is_trial else self.steps
        schedule = pb.SlabSchedule(start=0.5, switch_step=steps // 2)
        if self.search:
            schedule = pb.tuning.slab_schedule(hp, steps=steps)
        steps_per_epoch = math.ceil(len(job.source.train.y) / BATCH_SIZE)
        return {
            "optimizer": tf_keras.optimizers.Adam(1e-3, use_ema=True, ema_momentum=0.99),
            "loss": pb.PacBayesLoss(objective="mcallester", surrogate="cross_entropy"),
            "batch_size": BATCH_SIZE,
            "epochs": math.ceil(steps / steps_per_epoch),
            "callbacks": [schedule, *([] if job.is_trial else [_StopAfter(steps, job)])],
        }

    def _pretrained(self, job: pb.pipeline.Job) -> tf_keras.Model:
        """After plain SGD. It only starts the posterior, so it may see all the data."""
        x, y = job.source.train.x, job.source.train.y
        net = tf_keras.Sequential(
            [
                tf_keras.Input(x.shape[1:]),
                layers.Rescaling(1 / 255),
                layers.Flatten(),
                layers.Dense(300, "relu", kernel_initializer="lecun_normal", name="hidden_1"),
                layers.Dense(100, "relu", kernel_initializer="lecun_normal", name="hidden_2"),
                layers.Dense(2, kernel_initializer="lecun_normal", name="output"),
            ]
        )
        loss = tf_keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        net.compile(tf_keras.optimizers.SGD(0.01), loss, metrics=["accuracy"])
        options = {"epochs": self.pretraining_epochs, "batch_size": BATCH_SIZE}
        resumable_fit(net, job.folder / "pretraining", "SGD", x, y, verbose=job.verbose, **options)
        kernels = [np.ravel(weight) for weight in net.get_weights() if weight.ndim == 2]
        np.save(job.folder / PRETRAINED, np.concatenate(kernels))
        return net


class _StopAfter(tf_keras.callbacks.Callback):
    """Ends inside an epoch, and keeps the weights before Adam replaces them by their average."""

    def __init__(self, steps: int, job: pb.pipeline.Job) -> None:
        super().__init__()
        self._steps, self._path = steps, job.folder / LAST_STEP

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if int(self.model.optimizer.iterations) >= self._steps:
            self.model.stop_training = True
            stored = io.BytesIO()
            np.savez(stored, *map(tf.convert_to_tensor, self.model.trainable_weights))
            write_file(self._path, stored.getvalue())
