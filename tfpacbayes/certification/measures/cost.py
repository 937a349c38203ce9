"""The expected cost of a prediction, under the user's cost matrix."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfpacbayes.bounds.guarantees.guarantee import Guarantee
from tfpacbayes.bounds.outcomes import Decision, Outcomes, Part
from tfpacbayes.certification.measures.measure import ClassNames, Measure, Question
from tfpacbayes.data.class_order import class_number
from tfpacbayes.data.given import is_frame
from tfpacbayes.data.sample import Sample
from tfpacbayes.errors import CertificationError

if TYPE_CHECKING:
    import pandas


def costs_of(outcomes: Outcomes, guarantee: Guarantee) -> list[Part]:
    """Each prediction's cost, as a share of the largest."""
    costs = np.array(guarantee.setting, np.float64)
    predicted = outcomes.predictions["label"].astype(np.int64)
    return [Part(costs[outcomes.y[:, None], predicted] / costs.max())]


class Cost(Measure):
    """The mean cost of a prediction.

    ```python
    Cost([[0, 1], [20, 0]])  # Missing class 1 costs as much as 20 false alarms.
    ```

    Args:
        matrix: A row for each true class, and a column for each predicted one. A DataFrame names
            them in its index and its columns, in any order. No cost is negative.
        minimise: Whether to predict the class with the least expected cost, by the model's own
            probabilities, in place of the likeliest. The export then does the same.
    """

    def __init__(self, matrix: ArrayLike | pandas.DataFrame, *, minimise: bool = False) -> None:
        self._names = (list(matrix.index), list(matrix.columns)) if is_frame(matrix) else None
        self._minimise = minimise
        try:
            self._matrix = costs = np.array(matrix, np.float64)
        except (ValueError, TypeError) as error:
            raise ValueError(f"Expected a square matrix of costs, all numbers: {error}") from None
        if costs.ndim != 2 or len(costs) != costs.shape[1]:
            raise ValueError(f"Expected a square matrix of costs, received shape {costs.shape}.")
        if not (np.isfinite(costs).all() and costs.min() >= 0 and costs.max() > 0):
            raise ValueError(
                "Expected finite costs, none below 0 and some above it. For a gain, add the same "
                "amount to every cost."
            )

    def questions(self, sample: Sample, names: ClassNames) -> list[Question]:
        costs = self._in_order(sample, names)
        guarantee = Guarantee(measure="cost", setting=costs.tolist(), scale=float(costs.max()))
        return [Question(guarantee, costs_of)]

    def decision(self, sample: Sample, names: ClassNames) -> Decision | None:
        costs = self._in_order(sample, names).tolist()
        return Decision(rule="least_cost", costs=costs) if self._minimise else None

    def _in_order(self, sample: Sample, names: ClassNames) -> NDArray[np.float64]:
        every = list(range(sample.classes))
        rows, columns = (
            [[class_number(name, names, sample.classes) for name in side] for side in self._names]
            if self._names
            else [list(range(len(self._matrix)))] * 2
        )
        if sorted(rows) != every or sorted(columns) != every:
            raise CertificationError(
                f"The costs need one row and one column for each of the {len(every)} classes."
            )
        return self._matrix[np.ix_(np.argsort(rows), np.argsort(columns))]
