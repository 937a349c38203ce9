"""The types of what the pipeline's stages hand to each other."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.data import spool
from tfpacbayes.data.columns import Column
from tfpacbayes.data.source import Examples as Arrays
from tfpacbayes.data.source import Source
from tfpacbayes.pipeline.runner import Artifact


class Examples(Artifact):
    """One split as x.npy and y.npy. The record has its `count` and describes the source."""

    def arrays(self) -> Arrays:
        """The inputs and the labels."""
        paths = (self.folder / f"{name}.npy" for name in "xy")
        return Arrays(
            *(
                np.load(p, "r" if p.stat().st_size > spool.MAX_BYTES_IN_MEMORY else None)
                for p in paths
            )
        )

    def source(self) -> Source:
        """The split as a source of training examples. It has no name and no test set."""
        record = self.record
        shape, names, columns, inputs = (
            record[key] for key in ("image_shape", "class_names", "columns", "inputs")
        )
        return Source(
            "data",
            self.arrays(),
            None,
            record["classes"],
            shape and tuple(shape),
            record["value_range"],
            names and tuple(names),
            record["labels_are_names"],
            columns and tuple(Column(*column) for column in columns),
            inputs and tuple((name, tuple(shape)) for name, shape in inputs),
        )


class Statistics(Artifact):
    """The `class_counts` of examples that can be certified, and `warnings` about them."""


class Hyperparameters(Artifact):
    """The chosen `values`, the `candidates` that they cost, and the `trials` of any search."""


class Model(Artifact):
    """A trained model in model.keras, with its checkpoints and its `history`."""


class Export(Artifact):
    """A verified export in model/. The record has its `error_bound` and a digest of the `data`."""

    @property
    def path(self) -> Path:
        """The SavedModel."""
        return self.folder / "model"

    @property
    def certificate(self) -> Certificate:
        """Its certificate."""
        return Certificate.from_json((self.path / "assets.extra" / "certificate.json").read_bytes())


class TestError(Artifact):
    """The served classifier's `error` on `count` test examples."""


class Analysis(Artifact):
    """The `histograms` of each layer's weights, and the gradient-norm `scan`."""


class Blessing(Artifact):
    """Whether the bound has `passed` the gate, and the `reason`."""


class Report(Artifact):
    """report.html."""


class Findings(NamedTuple):
    """All that the report is made from."""

    examples: Examples
    statistics: Statistics
    chosen: Hyperparameters
    trained: Model
    exported: Export
    tested: TestError | None
    analysis: Analysis
    blessing: Blessing
