"""Measures one record: python -m pipelines.records --row=mnist --data=MNIST_FOLDER."""

from __future__ import annotations

import sys
from pathlib import Path

from absl import app, flags, logging

import tfpacbayes as pb
from pipelines import sparsity
from pipelines.image_tar import read_image_tar
from pipelines.records import recipes
from pipelines.records.rows import ROWS
from pipelines.two_classes import two_classes
from tfpacbayes.data.source import Examples, Source
from tfpacbayes.readers.sources import read_data

ROW = flags.DEFINE_enum("row", None, list(ROWS), "Which record.", required=True)
DATA = flags.DEFINE_string(
    "data", None, "A folder of IDX files, or a tar of images.", required=True
)
OUT = flags.DEFINE_string("out", None, "The pipeline's folder; by default runs/records/ROW.")


def read(name: str) -> Source:
    """A data set of the command line's, or CIFAR-10 in a tar."""
    if not Path(name).is_file():
        return read_data(name)
    train, test = (Examples(*split) for split in read_image_tar(Path(name)))
    return Source("cifar10-jpeg", train, test, int(train.y.max()) + 1, train.x.shape[1:], 255.0)


def main(_: list[str]) -> None:
    """Prints the certificate and the other figures of the row."""
    logging.set_verbosity(logging.WARNING)
    try:
        source = read(DATA.value)
        result = pb.pipeline.run(
            two_classes(source) if ROW.value.startswith("two-class") else source,
            ROWS[ROW.value],
            out=OUT.value or f"runs/records/{ROW.value}",
            delta=recipes.DELTA,
            seed=recipes.SEED,
        )
    except (ValueError, OSError) as error:
        sys.exit(str(error))
    print(result)
    if ROW.value.endswith("-slab"):
        model, _ = pb.load(result.export)
        ratios = ", ".join(f"{ratio:.2g}" for ratio in sparsity.slab_over_spike(model))
        print(f"On the spike: {sparsity.share_on_spike(model):.2%}. Slab over spike: {ratios}.")


if __name__ == "__main__":
    app.run(main)
