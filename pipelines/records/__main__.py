"""Measures one record: python -m pipelines.records --row=mnist --data=MNIST_FOLDER."""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np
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


def _one_network(result: pb.pipeline.Result, source: Source) -> str:
    """Certifies and exports one draw from the same posterior, with a delta of its own."""
    model, _ = pb.load(result.export)
    network, certificate = pb.certify_draw(
        model, source.train.x, source.train.y, delta=recipes.DELTA, seed=recipes.SEED
    )
    folder = result.report.with_name("draw")
    pb.export(network, certificate, folder, overwrite=True)
    lines = [f"\n{certificate}\n", f"That network is in {folder}."]
    if source.test:
        error = np.mean(pb.predict(folder, source.test.x) != source.test.y)
        lines.append(f"For comparison, its error on the test set is {error:.2%}.")
    return "\n".join(lines)


def main(_: list[str]) -> None:
    """Prints the certificate and the other figures of the row."""
    logging.set_verbosity(logging.WARNING)
    recipe = ROWS[ROW.value]
    try:
        source = read(DATA.value)
        source = two_classes(source) if ROW.value.startswith("two-class") else source
        out = OUT.value or f"runs/records/{ROW.value}"
        result = pb.pipeline.run(source, recipe, out=out, delta=recipes.DELTA, seed=recipes.SEED)
    except (ValueError, OSError) as error:
        sys.exit(str(error))
    print(result)
    if isinstance(recipe, recipes.DataFree) and not recipe.one_draw:
        print(_one_network(result, source))
    if ROW.value.endswith("-slab"):
        model, _ = pb.load(result.export)
        ratios = ", ".join(f"{ratio:.2g}" for ratio in sparsity.slab_over_spike(model))
        print(f"On the spike: {sparsity.share_on_spike(model):.2%}. Slab over spike: {ratios}.")


if __name__ == "__main__":
    app.run(main)
