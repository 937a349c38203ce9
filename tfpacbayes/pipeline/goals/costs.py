"""The table that says what each kind of mistake costs."""

from __future__ import annotations

import dataclasses
import os
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.class_order import class_number
from tfpacbayes.data.schema import Column, Schema
from tfpacbayes.data.source import Source
from tfpacbayes.errors import DataError
from tfpacbayes.readers.options import Options
from tfpacbayes.readers.sources import read_with

if TYPE_CHECKING:
    import pandas


@dataclasses.dataclass(frozen=True)
class Costs:
    """For some pairs of a true and a predicted class, the cost."""

    entries: tuple[tuple[str, str, float], ...]

    @classmethod
    def read(cls, table: str | os.PathLike[str] | pandas.DataFrame) -> Costs:
        """From a table with the columns true, predicted and cost."""
        pair = ("true", "predicted")
        schema = Schema(input_shape=(2,), columns=tuple(Column(name, True) for name in pair))
        # Read as for predicting, since such a table may have one row, and nothing to learn from.
        options = Options(
            "cost", (), (), schema, False, slices=pair, regression=True, to_predict=True
        )
        try:
            rows = read_with(table, options).train
        except DataError as error:
            raise DataError(
                "Expected the costs as a table with the columns true, predicted and cost, and a "
                f"row for each kind of mistake. {error}"
            ) from None
        if np.isnan(rows.y).any():
            raise DataError("A row of the costs has no cost. Fill it in, or remove the row.")
        # Through text, so that float32's 0.1 is 0.1 again.
        costs = map(float, rows.y.astype(str))
        true, predicted = (names.tolist() for names in rows.slices.values())
        return cls(tuple(zip(true, predicted, costs, strict=True)))

    def matrix(self, source: Source) -> NDArray[np.float64]:
        """As `Cost` takes it. A mistake that is not listed costs 1, and a right answer 0."""
        matrix, listed = 1 - np.eye(source.classes), set()
        for *names, cost in self.entries:
            pair = tuple(class_number(name, source.class_names, source.classes) for name in names)
            if pair in listed:
                raise DataError(f"The costs list {names[0]!r} taken for {names[1]!r} twice.")
            listed.add(pair)
            matrix[pair] = cost
        return matrix
