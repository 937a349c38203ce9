"""Reproduces the tables and figures of Adi et al. (2020). A repeated command resumes."""

from __future__ import annotations

import argparse
import itertools
import pathlib
import sys
from collections.abc import Sequence

from pipelines.adi import datasets, figures, paper, tables

_STAGES = ("prior", "train", "report")


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the chosen stages on the data sets given, and returns the exit status."""
    parser = _parser()
    flags = parser.parse_args(arguments)
    paths = {name: getattr(flags, name) for name in datasets.TITLES if getattr(flags, name)}
    try:
        if {"prior", "train"} & set(flags.stages):
            if not any(_chosen(name, flags) for name in paths):
                parser.error(
                    "nothing to run: give --mnist or --fashion for the linear model and the MLPs, "
                    "or --cifar10 for the CNNs and ResNets"
                )
            _compute(paths, flags)
        if "report" in flags.stages:
            written = tables.write(flags.out, flags.tables or flags.out / "tables.md")
            for path in (written, *tables.write_resnets(flags.out), *figures.write(flags.out)):
                print("Wrote", path)
    except (OSError, ValueError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


def _compute(paths: dict[str, str], flags: argparse.Namespace) -> None:
    import tensorflow as tf  # Slow, and neither --help nor the report needs it.

    from pipelines.adi import experiments, training

    if flags.threads:
        tf.config.threading.set_intra_op_parallelism_threads(flags.threads)
        tf.config.threading.set_inter_op_parallelism_threads(flags.threads)
    # All are read first, so that a wrong path fails before hours of work.
    loaded = {name: datasets.load(name, path) for name, path in paths.items()}
    for name, whole in loaded.items():
        data = whole.first(flags.train_examples)
        standardised = datasets.standardise(name, data)
        for architecture, stddev in itertools.product(_chosen(name, flags), flags.stddevs):
            resnet, cnn = architecture in paper.RESNETS, architecture in paper.CNNS
            filters = flags.filters if resnet else None
            if "prior" in flags.stages:
                draws, examples = (5, 64) if resnet else (10, 1000) if cnn else (50, 5000)
                experiments.run_prior(
                    flags.out,
                    name,
                    data,
                    architecture,
                    stddev,
                    draws=flags.draws or draws,
                    examples=flags.examples or examples,
                    seed=flags.seed,
                    filters=filters,
                )
            if "train" in flags.stages and not cnn:  # The paper trains no CNN.
                recipe = training.Recipe(
                    optimizer="adam" if resnet else "sgd",
                    epochs=flags.epochs or (150 if resnet else 50),
                    batch_size=flags.batch_size,
                    steps_per_epoch=flags.steps_per_epoch,
                    evaluation_examples=flags.evaluation_examples,
                    seed=flags.seed,
                )
                experiments.run_training(
                    flags.out, name, standardised, architecture, stddev, recipe, filters
                )
            print(f"Done: {datasets.TITLES[name]}, {architecture}, stddev {stddev:g}", flush=True)


def _chosen(dataset: str, flags: argparse.Namespace) -> list[str]:
    return [name for name in paper.ARCHITECTURES[dataset] if name in flags.architectures]


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive integer, received {text!r}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m pipelines.adi", description=__doc__)
    add, names = parser.add_argument, paper.MLPS + paper.CNNS + paper.RESNETS
    add("--mnist", metavar="FOLDER", help="MNIST's IDX files")
    add("--fashion", metavar="FOLDER", help="Fashion-MNIST's IDX files")
    add("--cifar10", metavar="TAR", help="CIFAR-10 as {train,test}/CLASS/*.jpg in a tar")
    add("--out", type=pathlib.Path, default=pathlib.Path("runs/adi"), help="default: runs/adi")
    add("--tables", type=pathlib.Path, metavar="FILE", help="default: tables.md in --out")
    add("--stages", nargs="+", choices=_STAGES, default=_STAGES)
    add("--architectures", nargs="+", choices=names, default=names, metavar="NAME",
        help=", ".join(names))  # fmt: skip
    add("--stddevs", nargs="+", type=float, choices=paper.STDDEVS, default=paper.STDDEVS)
    add("--draws", type=_count, help="prior draws; default: 50 (MLP), 10 (CNN), 5 (ResNet)")
    add("--examples", type=_count, help="per draw; default: 5000 (MLP), 1000 (CNN), 64 (ResNet)")
    add("--epochs", type=_count, help="default: the paper's 50 (MLP) or 150 (ResNet)")
    add("--batch_size", type=_count, default=128, help="in training; default: 128")
    add("--filters", type=_count, help="of a ResNet's first stage; default: 64")
    add("--train_examples", type=_count, help="m, if only so many training examples are used")
    add("--steps_per_epoch", type=_count, help="cuts each epoch short")
    add("--evaluation_examples", type=_count, help="limits the examples of the final losses")
    add("--threads", type=_count, help="1 is the most efficient for MLPs")
    add("--seed", type=int, default=0)
    return parser


if __name__ == "__main__":
    sys.exit(main())
