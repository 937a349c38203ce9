"""What `predict` finds."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.serving.predicting.comparison import Comparison


@dataclasses.dataclass(frozen=True, kw_only=True)
class Predictions:
    """Each array has one row for each input, in order. Large ones are mapped from disk.

    Attributes:
        certificate: That of the export.
        class_names: The labels in the order of the probabilities, if they are names.
        outputs: The arrays behind the properties below, with each label as its number.
        files: For images, the file of each.
        test_start: Where the test split begins, if the data has two. Only that one is compared.
        warnings: What is doubtful about the inputs.
        comparison: What the labels say of the certificate, if there are any.
    """

    certificate: Certificate = dataclasses.field(repr=False)
    class_names: tuple[str, ...] | None
    outputs: Mapping[str, np.ndarray]
    files: Sequence[str] = dataclasses.field(repr=False)
    test_start: int | None
    warnings: tuple[str, ...]
    comparison: Comparison | None

    @property
    def labels(self) -> np.ndarray:
        """The names of the predicted classes or else their numbers, or a regression's values."""
        if "value" in self.outputs:
            return self.outputs["value"]
        numbers = self.outputs["label"]
        return np.array(self.class_names)[numbers] if self.class_names else numbers

    @property
    def probabilities(self) -> np.ndarray | None:
        """A column for each class. The certificate says nothing of their calibration."""
        return self.outputs.get("probabilities")

    @property
    def abstained(self) -> np.ndarray | None:
        """For a model that may abstain, where its label is only a guess."""
        return self.outputs.get("abstained")

    @property
    def unknown_category(self) -> np.ndarray | None:
        """For a table with categories, the rows with one that the model has no feature for."""
        return self.outputs.get("unknown_category")

    @property
    def out_of_range(self) -> np.ndarray | None:
        """The rows with a value far outside the training range, if the export knows that."""
        return self.outputs.get("out_of_range")

    def __len__(self) -> int:
        return len(next(iter(self.outputs.values())))

    def __str__(self) -> str:
        lines = [f"Predicted {len(self):,} row(s)."]
        if not self.certificate.deterministic:
            lines.append("The certified predictor is randomised, so another call may differ.")
        if self.abstained is not None:
            lines.append(f"It abstained on {self.abstained.sum():,} of them.")
        lines += [f"Warning: {warning}" for warning in self.warnings]
        if self.comparison and self.test_start is not None:
            lines.append(
                f"Only the test split, the last {len(self) - self.test_start:,}, is compared."
            )
        return "\n".join([*lines, str(self.comparison)] if self.comparison else lines)
