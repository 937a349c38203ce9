"""Trains a backbone on one data set, and certifies a head on another.

python -m pipelines.transfer --backbone_data=FASHION --data=MNIST
"""

from __future__ import annotations

import dataclasses
import math
import sys
from pathlib import Path
from typing import Any

import keras
from absl import app, flags, logging
from keras import layers

import tfpacbayes as pb

_BATCH_SIZE = 200
# What was open to choice while `--data` was in view: the backbone's depth, its width, its pooling
# and its last layer, each one of two.
_CANDIDATES = 2**4


def train_backbone(source: Any, epochs: int) -> keras.Model:
    """Two convolutions, trained under a classifier that is then thrown away."""
    backbone = keras.Sequential(
        [
            keras.Input(source.train.x.shape[1:]),
            layers.Reshape(source.image_shape),
            layers.Rescaling(1 / source.value_range),
            layers.Conv2D(32, 5, strides=2, padding="same", activation="relu"),
            layers.Conv2D(64, 3, activation="relu"),
            layers.MaxPooling2D(3),
            layers.Flatten(),
            layers.LayerNormalization(center=False, scale=False),
        ]
    )
    net = keras.Sequential([backbone, layers.Dropout(0.3), layers.Dense(source.classes)])
    net.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    net.fit(source.train.x, source.train.y, epochs=epochs, batch_size=_BATCH_SIZE, verbose=0)
    return backbone


@dataclasses.dataclass(frozen=True)
class Head(pb.pipeline.Recipe):
    """A linear classifier on a frozen backbone. No example is spent on the prior."""

    backbone: str
    epochs: int = 40

    def build(self, hp: Any, job: pb.pipeline.Job) -> Any:
        backbone = keras.saving.load_model(self.backbone)
        backbone.trainable = False
        head = layers.Dense(job.source.classes, use_bias=False, kernel_initializer="zeros")
        return pb.convert(keras.Sequential([backbone, head]), public_weights=True, seed=job.seed)

    def training(self, hp: Any, job: pb.pipeline.Job) -> dict[str, Any]:
        steps = self.epochs * math.ceil(len(job.source.train.y) / _BATCH_SIZE)
        rate = keras.optimizers.schedules.CosineDecay(0.02, steps)
        optimizer = keras.optimizers.Adam(rate)
        return {"optimizer": optimizer, "epochs": self.epochs, "batch_size": _BATCH_SIZE}

    def candidates(self, source: Any) -> int:
        return _CANDIDATES


def run(backbone_data: Any, data: Any, out: Path, *, epochs: int = 3) -> pb.pipeline.Result:
    """Trains the backbone unless `out` holds it, then runs the pipeline on the head."""
    if backbone_data == data:
        raise ValueError("The backbone must be trained on other data than is certified.")
    # The pipeline's cache knows the backbone by this name.
    path = out / f"backbone-{(source := pb.read_data(backbone_data)).name}-{epochs}.keras"
    if not path.exists():
        keras.utils.set_random_seed(0)
        out.mkdir(parents=True, exist_ok=True)
        train_backbone(source, epochs).save(path)
    return pb.pipeline.run(data, Head(str(path)), out=out)


def main(_: list[str]) -> None:
    """Prints the certificate."""
    logging.set_verbosity(logging.WARNING)
    given = flags.FLAGS
    try:
        print(run(given.backbone_data, given.data, Path(given.out), epochs=given.epochs))
    except (ValueError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    flags.DEFINE_string("backbone_data", None, "Images for the backbone.", required=True)
    flags.DEFINE_string("data", None, "Other images of that size, to certify on.", required=True)
    flags.DEFINE_integer("epochs", 3, "The backbone's; 0 leaves it random.", lower_bound=0)
    flags.DEFINE_string("out", "runs/transfer", "The pipeline's folder.")
    app.run(main)
