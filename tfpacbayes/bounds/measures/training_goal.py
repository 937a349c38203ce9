"""The measures' hints for training. No certificate depends on anything here."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Iterable

from tfpacbayes.bounds.measures.measure import ClassNumber, Measure


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingGoal:
    """What a learner should train for. The default is the error.

    Attributes:
        rare_class: The class whose recall or precision is to be certified.
        balanced: Whether every class matters alike, as in balanced error or the worst class.
        abstains: Whether the model will answer only where it is confident.
        tolerance: In regression, the largest miss that is no error, in the label's units.
        miss_share: Without a tolerance, the share of misses that the smallest one is sought for.
    """

    rare_class: int | None = None
    balanced: bool = False
    abstains: bool = False
    tolerance: float | None = None
    miss_share: float = 0.1


OVERALL_ERROR = TrainingGoal()


class SteersTraining(Measure):
    """A measure that a learner should train for otherwise than for the overall error."""

    @abc.abstractmethod
    def steer(self, goal: TrainingGoal, class_number: ClassNumber) -> TrainingGoal:
        """The goal of the measures before it, with its own wishes."""


def training_goal(measures: Iterable[Measure], class_number: ClassNumber) -> TrainingGoal:
    """What to train for, if these measures are to be certified."""
    goal = OVERALL_ERROR
    for measure in measures:
        if isinstance(measure, SteersTraining):
            goal = measure.steer(goal, class_number)
    return goal
