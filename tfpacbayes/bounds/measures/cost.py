"""The expected cost of a prediction, under the user's cost matrix."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfpacbayes.bounds.measures.measure import ClassNumber, Guarantee, Rival, SampleOutline
from tfpacbayes.bounds.measures.training_goal import SteersTraining, TrainingGoal
from tfpacbayes.bounds.outcomes import Decision, Outcomes, Part
from tfpacbayes.errors import CertificationError

if TYPE_CHECKING:
    import pandas


class CostGuarantee(Guarantee):
    """Each prediction's cost, as a share of the largest. `setting` is the matrix."""

    measure = "cost"
    name = "mean cost"
    sentence = "A prediction costs at most {bound} on average"
    unaffected_by = ("abstain",)

    def parts(self, outcomes: Outcomes) -> list[Part]:
        costs = np.array(self.setting, np.float64)
        predicted = outcomes.predictions["label"].astype(np.int64)
        return [Part(costs[outcomes.y[:, None], predicted] / costs.max())]

    def rival(self, shares: NDArray[np.float64], decision: Decision, data: str) -> Rival | None:
        if decision.rule != "least_cost":
            return None
        cost = float((shares @ np.array(decision.costs)).min())
        return Rival(
            cost, f"always predicting the cheapest class, which costs {cost:.4g} on {data}"
        )

    def can_be_tested(self, outcomes: Outcomes) -> bool:
        return bool((outcomes.y >= 0).all())  # A label that is no class of the model has no cost.


class Cost(SteersTraining):
    """The mean cost of a prediction.

    Example:
        Cost([[0, 1], [20, 0]])  # Missing class 1 costs as much as 20 false alarms.

    Args:
        matrix: A row for each true class, and a column for each predicted one. A DataFrame names
            them in its index and its columns, in any order. No cost is negative.
        minimise: Whether to predict the class with the least expected cost, by the model's own
            probabilities, in place of the likeliest. The export then does the same.
    """

    def __init__(self, matrix: ArrayLike | pandas.DataFrame, *, minimise: bool = False) -> None:
        self._names = getattr(matrix, "axes", None)  # A DataFrame's index and columns.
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

    def guarantees(self, sample: SampleOutline) -> list[Guarantee]:
        costs = self._in_order(sample)
        return [CostGuarantee(setting=costs.tolist(), scale=float(costs.max()))]

    def decision(self, sample: SampleOutline) -> Decision | None:
        costs = self._in_order(sample).tolist()
        return Decision(rule="least_cost", costs=costs) if self._minimise else None

    def steer(self, goal: TrainingGoal, class_number: ClassNumber) -> TrainingGoal:
        # Balancing moves the probabilities, which would mislead a rule that weighs them by costs.
        return dataclasses.replace(goal, balanced=False)

    def _in_order(self, sample: SampleOutline) -> NDArray[np.float64]:
        every = list(range(sample.classes))
        rows, columns = (
            [[sample.class_number(name) for name in side] for side in self._names]
            if self._names
            else [list(range(len(self._matrix)))] * 2
        )
        if sorted(rows) != every or sorted(columns) != every:
            raise CertificationError(
                f"The costs need one row and one column for each of the {len(every)} classes."
            )
        return self._matrix[np.ix_(np.argsort(rows), np.argsort(columns))]
