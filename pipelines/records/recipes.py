"""How each record's model is built and trained."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
import tf_keras
from tf_keras import layers

import tfpacbayes as pb
from pipelines.records import families
from tfpacbayes.data.sample import digest, fingerprints
from tfpacbayes.data.source import Source
from tfpacbayes.errors import DataError
from tfpacbayes.seeds import derive_seed
from tfpacbayes.training.priors.training_side import shuffled_places

DELTA = 0.035
SEED = 0
SPIKE_AND_SLAB = pb.SpikeAndSlab(spike_stddev=0.1, slab_stddev=8, learn_scales=True)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataFree(pb.pipeline.Recipe):
    """A linear classifier on wavelets, or one with a few hidden units."""

    wavelengths: tuple[float, ...]
    cells: int
    second_order_cells: int = 0
    whitening: float | None = None
    hidden_units: int = 0
    mixture: pb.SpikeAndSlab | None = None
    epochs: int = 40
    learning_rate: float = 0.02
    one_draw: bool = False

    def build(self, hp: Any, job: pb.pipeline.Job) -> tf_keras.Model:
        x, classes = job.source.train.x, job.source.classes
        hidden = (
            [layers.Dense(self.hidden_units, "relu", use_bias=False)] if self.hidden_units else []
        )
        net = tf_keras.Sequential(
            [
                tf_keras.Input(x.shape[1:]),
                pb.layers.Wavelets(
                    wavelengths=self.wavelengths,
                    cells=self.cells,
                    second_order_cells=self.second_order_cells,
                    whitening=self.whitening,
                ),
                *hidden,
                layers.Dense(1 if classes == 2 else classes, use_bias=False),
            ]
        )
        if self.mixture:
            return pb.convert(net, prior=self.mixture, seed=SEED)
        # A random centre tells hidden units apart; a linear model would only pay to undo it.
        prior = pb.Gaussian(zero_mean=not hidden)
        return pb.convert(net, prior=prior, covariance="full", seed=SEED)

    def training(self, hp: Any, job: pb.pipeline.Job) -> dict[str, Any]:
        return _options(job, self.epochs, self.learning_rate, batch_size=500)

    def candidates(self, source: Source) -> int:
        return max(families.size(families.DATA_FREE), pb.Wavelets.DESIGNS)

    def certify(self, model: Any, x: Any, y: Any, **options: Any) -> tuple[Any, pb.Certificate]:
        certify = pb.certify_draw if self.one_draw else super().certify
        return certify(model, x, y, **options)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Learned(pb.pipeline.Recipe):
    """An MLP on wavelets, whose prior is trained on `fraction` of the examples."""

    wavelengths: tuple[float, ...]
    cells: int
    dropout: float
    fraction: float
    epochs: int
    learning_rate: float
    augment: Callable[[tf.Tensor], tf.Tensor] | None = None
    # The first half of the split, on which all was chosen that the family does not list.
    development_digest: str

    def build(self, hp: Any, job: pb.pipeline.Job) -> tf_keras.Model:
        x, y = job.source.train.x, job.source.train.y
        if self.fraction < 0.5 or development_digest(x, y) != self.development_digest:
            raise DataError(
                "This recipe was designed on examples that must lie in its prior's split, and "
                "here they would not. Give the original IDX files, whose order defines the split."
            )
        net = tf_keras.Sequential(
            [
                tf_keras.Input(x.shape[1:]),
                pb.layers.Wavelets(wavelengths=self.wavelengths, cells=self.cells),
                layers.Dense(512, "relu"),
                layers.Dropout(self.dropout),
                layers.Dense(job.source.classes),
            ]
        )
        return pb.learn_prior(
            net,
            x,
            y,
            fraction=self.fraction,
            prior=pb.Gaussian(0.003),
            epochs=self.epochs,
            batch_size=128,
            learning_rate=self.learning_rate,
            augment=self.augment,
            checkpoints=job.folder / "prior",
            seed=SEED,
            verbose=job.verbose,
        )

    def training(self, hp: Any, job: pb.pipeline.Job) -> dict[str, Any]:
        return _options(job, epochs=2, learning_rate=3e-5, batch_size=200)

    def candidates(self, source: Source) -> int:
        return families.size(families.LEARNED)


def development_half(count: int) -> np.ndarray:
    """The rows that this seed gives to the prior, for any fraction of a half or more."""
    return shuffled_places(count, derive_seed(SEED, "split")) < count // 2


def development_digest(x: np.ndarray, y: np.ndarray) -> str:
    """Identifies those examples."""
    half = development_half(len(y))
    return digest(fingerprints(x[half].astype(np.float32), y[half]))[:16]


def distort(images: tf.Tensor) -> tf.Tensor:
    """A small random affine map for each grey image."""
    count, (height, width) = tf.shape(images)[0], images.shape[1:3]
    centre = tf.constant([[(width - 1) / 2], [(height - 1) / 2]])
    linear = tf.eye(2) + 0.1 * tf.random.normal([count, 2, 2])
    shift = centre - linear @ centre + tf.random.normal([count, 2, 1])
    affine = tf.reshape(tf.concat([linear, shift], axis=2), [count, 6])
    distorted = tf.raw_ops.ImageProjectiveTransformV3(
        images=tf.reshape(images, [count, height, width, 1]),
        transforms=tf.pad(affine, [[0, 0], [0, 2]]),
        output_shape=[height, width],
        fill_value=0.0,
        interpolation="BILINEAR",
    )
    return tf.reshape(distorted, [count, *images.shape[1:]])


def _options(
    job: pb.pipeline.Job, epochs: int, learning_rate: float, batch_size: int
) -> dict[str, Any]:
    steps = epochs * math.ceil(len(job.source.train.y) / batch_size)
    rate = tf_keras.optimizers.schedules.CosineDecay(learning_rate, steps)
    return {
        "optimizer": tf_keras.optimizers.Adam(rate),
        "loss": pb.PacBayesLoss(delta=DELTA),
        "steps_per_execution": 25,
        "epochs": epochs,
        "batch_size": batch_size,
    }
