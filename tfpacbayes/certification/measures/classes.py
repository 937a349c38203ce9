"""Measures of single classes, and of all classes alike."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

from tfpacbayes.bounds.guarantees.guarantee import Guarantee
from tfpacbayes.bounds.outcomes import Decision, Outcomes, Part
from tfpacbayes.certification.measures import thresholds
from tfpacbayes.certification.measures.measure import ClassNames, Judge, Measure, Question
from tfpacbayes.checks import check_share
from tfpacbayes.data.class_order import class_number
from tfpacbayes.data.sample import Sample


def of_one_class(outcomes: Outcomes, guarantee: Guarantee) -> list[Part]:
    """The mistakes on the examples of a class."""
    return [Part(outcomes.mistakes, rows=outcomes.y == guarantee.setting)]


def of_one_prediction(outcomes: Outcomes, guarantee: Guarantee) -> list[Part]:
    """The mistakes among the predictions of a class."""
    return [Part(outcomes.mistakes, selected=outcomes.predictions["label"] == guarantee.setting)]


def of_each_class(outcomes: Outcomes, guarantee: Guarantee) -> list[Part]:
    """The mistakes on each class."""
    mistakes = outcomes.mistakes
    return [Part(mistakes, rows=outcomes.y == number) for number in range(guarantee.setting)]


@dataclasses.dataclass(frozen=True)
class _OfAClass(Measure):
    name: ClassVar[str]

    of: str | int | None = None
    _: dataclasses.KW_ONLY
    at_least: float | None = None
    threshold: float | None = None

    def __post_init__(self) -> None:
        for option in ("at_least", "threshold"):
            if getattr(self, option) is not None:
                check_share(option, getattr(self, option))
                if self.of is None:
                    raise ValueError(
                        f"{option} needs a class, as in Recall('fraud', {option}=0.8)."
                    )

    def questions(self, sample: Sample, names: ClassNames) -> list[Question]:
        chosen = range(sample.classes) if self.of is None else [self._number(sample, names)]
        return [
            Question(
                Guarantee(
                    measure=self.name,
                    of=names[number] if names else number,
                    setting=number,
                    share=1 / len(chosen),
                    target=self.at_least and float(self.at_least),
                ),
                of_one_class if self.name == "recall" else of_one_prediction,
            )
            for number in chosen
        ]

    def decision(self, sample: Sample, names: ClassNames) -> Decision | None:
        if self.at_least is None and self.threshold is None:
            return None
        number = self._number(sample, names)
        return Decision(
            rule="threshold",
            threshold=float(self.threshold or thresholds.NEVER),
            favoured=number,
            of=names[number] if names else number,
            candidates=1 if self.threshold else len(thresholds.PROBABILITIES),
        )

    def choose(
        self, outcomes: Outcomes, questions: Sequence[Question], judge: Judge
    ) -> tuple[Outcomes, list[Question]]:
        return thresholds.choose_probability(outcomes, questions, judge, self.name)

    def _number(self, sample: Sample, names: ClassNames) -> int:
        return class_number(self.of, names, sample.classes)


class Recall(_OfAClass):
    """The share of a class's examples that the model finds.

    ```python
    certify_holdout(net, x, y, measures=[Recall("fraud", at_least=0.8), Precision("fraud")])
    ```

    Args:
        of: The class's name or number; by default, each class gets a bound.
        at_least: Chooses the class's threshold so that this is certified, if any does. The export
            applies it. Of several targets, the first decides where not all can be met.
        threshold: Or else the probability above which the class is predicted. You must have
            chosen it without these examples.
    """

    name = "recall"
    suits_a_vote = True


class Precision(_OfAClass):
    """The share of the predictions of a class that are right. The arguments are `Recall`'s."""

    name = "precision"


@dataclasses.dataclass(frozen=True)
class WorstClass(Measure):
    """The error on the class where it is highest. A class without examples makes it 100%."""

    suits_a_vote = True

    def questions(self, sample: Sample, names: ClassNames) -> list[Question]:
        return [Question(Guarantee(measure="worst_class", setting=sample.classes), of_each_class)]


@dataclasses.dataclass(frozen=True)
class BalancedError(Measure):
    """The mean of the errors on each class, so that a rare class weighs as much as a common one."""

    suits_a_vote = True

    def questions(self, sample: Sample, names: ClassNames) -> list[Question]:
        guarantee = Guarantee(measure="balanced_error", setting=sample.classes)
        return [Question(guarantee, of_each_class)]
