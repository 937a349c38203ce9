"""The types of what the pipeline's stages hand to each other."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tfpacbayes import storage
from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.data import spool
from tfpacbayes.data.schema import Column
from tfpacbayes.data.source import Examples as Arrays
from tfpacbayes.data.source import Source
from tfpacbayes.diagnostics.diagnosis import Diagnosis
from tfpacbayes.pipeline.methods.recipe import LEARNER
from tfpacbayes.pipeline.runner import FORMAT_VERSION, Artifact

if TYPE_CHECKING:
    from tfpacbayes.graph.traced_encoder import TracedEncoder

SPELLINGS = "spellings.json"


class Examples(Artifact):
    """One split as .npy files. The record has its `count` and describes the source."""

    def arrays(self) -> Arrays:
        """The inputs, the labels, and any groups and slices."""

        def load(name: str) -> np.ndarray:
            path = self.folder / f"{name}.npy"
            return np.load(path, "r" if path.stat().st_size > spool.MAX_BYTES_IN_MEMORY else None)

        record = self.record
        slices = {name: load(f"slice-{i}") for i, name in enumerate(record.get("slices", ()))}
        return Arrays(
            load("x"), load("y"), load("groups") if record.get("grouped") else None, slices
        )

    def labels_for(self, classes: int) -> tuple[np.ndarray, list[str]]:
        """The labels as a model with so many classes numbers them, and its classes' names."""
        y, names = np.load(self.folder / "y.npy"), self.record["class_names"] or []
        if len(names) == classes:
            return y, names
        if names and self.record["labels_are_names"]:  # They are numbers, and some do not occur.
            y = np.array([int(name) for name in names])[y]
        return y, [str(number) for number in range(classes)]

    def source(self) -> Source:
        """The split as a source of training examples. It has no name and no test set."""
        path = self.folder / SPELLINGS
        spellings = storage.read_record(path, newest=1)["pairs"] if path.exists() else {}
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
            columns
            and tuple(Column(name, kind, spellings.get(name, ())) for name, kind in columns),
            inputs and tuple((name, tuple(shape)) for name, shape in inputs),
            skipped_unlabelled=record["skipped_unlabelled"],
            group_column=record.get("group_column"),
        )


class Statistics(Artifact):
    """The `class_counts` of examples that can be certified, and `warnings` about them."""


class Checks(Artifact):
    """What the checks of the data have let pass. The record is a `Diagnosis`."""

    @property
    def diagnosis(self) -> Diagnosis:
        """What every certificate on this data must state."""
        record = self.record
        return Diagnosis(record["independent"], record["drifts"], tuple(record["statements"]))


class Encoder(Artifact):
    """A pretrained encoder. The record describes its `graph`, and has `warnings` about the data."""

    def graph(self) -> TracedEncoder:
        """It imports TensorFlow."""
        from tfpacbayes.graph.traced_encoder import TracedEncoder

        described = self.record["graph"]
        return TracedEncoder.load(self.folder, **described)


class Hyperparameters(Artifact):
    """The chosen `values`, the `candidates` that they cost, and the `trials` of any search."""


class Model(Artifact):
    """A trained model in model.keras, with its checkpoints and its `history`."""

    @property
    def learner(self) -> dict[str, Any] | None:
        """If a default learner made it: its `trials`, its `history`, and its side's `size`."""
        path = self.folder / LEARNER
        return storage.read_record(path, newest=FORMAT_VERSION) if path.exists() else None


class Export(Artifact):
    """A verified export in model/, and each method's certificate in certificates/.

    The record has the export's `method` and `error_bound`, a digest of the `data`, all the
    `methods` in order, and the `sparsity` of any with a spike-and-slab prior.
    """

    @property
    def path(self) -> Path:
        """The SavedModel."""
        return self.folder / "model"

    @property
    def certificate(self) -> Certificate:
        """Its certificate."""
        return Certificate.from_json((self.path / "assets.extra" / "certificate.json").read_bytes())

    @property
    def certificates(self) -> dict[str, Certificate]:
        """The certificate of each method that was tried. They hold together."""
        return {
            name: Certificate.from_json(
                (self.folder / "certificates" / f"{name}.json").read_bytes()
            )
            for name in self.record["methods"]
        }


class TestError(Artifact):
    """The served classifier's `error` on `count` test examples."""


class Analysis(Artifact):
    """The `histograms` of each layer's weights, and the gradient-norm `scan`."""


class Observations(Artifact):
    """What the export does on the counted examples; see `observing.records.Observed`."""


class Blessing(Artifact):
    """Whether the bound has `passed` the gate, and the `reason`; see `goals.verdict.Assessed`."""


class Report(Artifact):
    """report.html."""


class Findings(NamedTuple):
    """What the stages before the gate have made. `certify` runs only some of them."""

    examples: Examples
    statistics: Statistics
    chosen: Hyperparameters | None
    trained: Model | None
    exported: Export
    tested: TestError | None
    analysis: Analysis | None
    checks: Checks
