"""Measures of single classes, and of all classes alike."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.bounds.measures import thresholds
from tfpacbayes.bounds.measures.measure import ClassNumber, Guarantee, Judge, Rival, SampleOutline
from tfpacbayes.bounds.measures.training_goal import SteersTraining, TrainingGoal
from tfpacbayes.bounds.outcomes import Decision, Outcomes, Part
from tfpacbayes.bounds.theorems.evidence import Evidence
from tfpacbayes.checks import check_share


class RecallGuarantee(Guarantee):
    """The mistakes on the examples of a class."""

    measure = "recall"
    name = "recall of {of!r}"
    sentence = "It finds at least {bound} of the examples of class {of!r} (recall)"
    at_least = is_about_a_class = likes_low_thresholds = True
    unaffected_by = ("abstain",)

    def parts(self, outcomes: Outcomes) -> list[Part]:
        return [Part(outcomes.mistakes, rows=outcomes.y == self.setting)]

    def class_error(self, number: int | None) -> float | None:
        return 1 - self.bound if number == self.setting else None


class PrecisionGuarantee(Guarantee):
    """The mistakes among the predictions of a class."""

    measure = "precision"
    name = "precision of {of!r}"
    sentence = "At least {bound} of its predictions of {of!r} are right (precision)"
    at_least = is_about_a_class = True
    unaffected_by = ("abstain",)

    def parts(self, outcomes: Outcomes) -> list[Part]:
        return [Part(outcomes.mistakes, selected=outcomes.predictions["label"] == self.setting)]

    def rival(self, shares: NDArray[np.float64], decision: Decision, data: str) -> Rival | None:
        if self.setting != decision.favoured:
            return None
        share = float(shares[self.setting])
        return Rival(
            share, f"always predicting {self.of!r}, which is right on {share:.2%} of {data}"
        )


class _AllClassesGuarantee(Guarantee):
    """One part for each class. `setting` is the number of classes."""

    unaffected_by = ("abstain",)

    def parts(self, outcomes: Outcomes) -> list[Part]:
        mistakes = outcomes.mistakes
        return [Part(mistakes, rows=outcomes.y == number) for number in range(self.setting)]

    def rival(self, shares: NDArray[np.float64], decision: Decision, data: str) -> Rival | None:
        chance = 1 - 1 / self.setting
        words = f"guessing a class at random, which errs on {chance:.2%} of each class"
        return Rival(chance, words) if decision.rule == "largest" else None


class WorstClassGuarantee(_AllClassesGuarantee):
    """The largest of the errors on each class."""

    measure = "worst_class"
    name = "worst class's error"
    sentence = "It errs on at most {bound} of each class"

    def class_error(self, number: int | None) -> float | None:
        return self.bound


class BalancedErrorGuarantee(_AllClassesGuarantee):
    """The mean of the errors on each class."""

    measure = "balanced_error"
    name = "balanced error"
    sentence = "The mean of its errors on each class is at most {bound}"

    def class_error(self, number: int | None) -> float | None:
        return float(self.setting * self.bound)

    def _observed_loss(self, means: Sequence[float]) -> float:
        return sum(means) / len(means)

    def _loss_bound(self, evidence: Evidence, delta: float, grouped: bool) -> float:
        """The better of two bounds, at half of delta each: class by class, and all jointly."""
        rates = self.rates
        apart = sum(evidence.rate_bound(r, delta / 2 / len(rates)) for r in rates) / len(rates)
        # A group may hold several classes, and a training copy is one more coin.
        if grouped or any(rate.training_copies for rate in rates):
            return apart
        return min(apart, evidence.mean_bound(rates, delta / 2))


@dataclasses.dataclass(frozen=True)
class _OfAClass(SteersTraining):
    kind: ClassVar[type[Guarantee]]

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

    def guarantees(self, sample: SampleOutline) -> list[Guarantee]:
        chosen = range(sample.classes) if self.of is None else [sample.class_number(self.of)]
        share, target = 1 / len(chosen), self.at_least and float(self.at_least)
        return [
            self.kind(of=sample.class_name(number), setting=number, share=share, target=target)
            for number in chosen
        ]

    def decision(self, sample: SampleOutline) -> Decision | None:
        if self.at_least is None and self.threshold is None:
            return None
        number = sample.class_number(self.of)
        return Decision(
            rule="threshold",
            threshold=float(self.threshold or thresholds.NEVER),
            favoured=number,
            of=sample.class_name(number),
            candidates=1 if self.threshold else len(thresholds.PROBABILITIES),
        )

    def choose(
        self, outcomes: Outcomes, guarantees: Sequence[Guarantee], judge: Judge
    ) -> tuple[Outcomes, list[Guarantee]]:
        return thresholds.choose(outcomes, guarantees, judge, self.kind)

    def steer(self, goal: TrainingGoal, class_number: ClassNumber) -> TrainingGoal:
        if self.at_least is None or goal.rare_class is not None:  # The first target decides.
            return goal
        return dataclasses.replace(goal, rare_class=class_number(self.of))


class Recall(_OfAClass):
    """The share of a class's examples that the model finds.

    Example:
        certify_holdout(net, x, y, measures=[Recall("fraud", at_least=0.8), Precision("fraud")])

    Args:
        of: The class's name or number; by default, each class gets a bound.
        at_least: Chooses the class's threshold so that this is certified, if any does. The export
            applies it. Of several targets, the first decides where not all can be met.
        threshold: Or else the probability above which the class is predicted. You must have
            chosen it without these examples.
    """

    kind = RecallGuarantee
    suits_a_vote = True


class Precision(_OfAClass):
    """The share of the predictions of a class that are right.

    Example:
        certify_holdout(net, x, y, measures=[Precision("fraud", at_least=0.9), Recall("fraud")])

    Args:
        of: As for `Recall`.
        at_least: As for `Recall`.
        threshold: As for `Recall`.
    """

    kind = PrecisionGuarantee


@dataclasses.dataclass(frozen=True)
class _OfAllClasses(SteersTraining):
    kind: ClassVar[type[Guarantee]]
    suits_a_vote = True

    def guarantees(self, sample: SampleOutline) -> list[Guarantee]:
        return [self.kind(setting=sample.classes)]

    def steer(self, goal: TrainingGoal, class_number: ClassNumber) -> TrainingGoal:
        return dataclasses.replace(goal, balanced=True)


class WorstClass(_OfAllClasses):
    """The error on the class where it is highest. A class without examples makes it 100%.

    Example:
        certify_holdout(net, x, y, measures=[WorstClass()])
    """

    kind = WorstClassGuarantee


class BalancedError(_OfAllClasses):
    """The mean of the errors on each class, so that a rare class weighs as much as a common one.

    Example:
        certify_holdout(net, x, y, measures=[BalancedError()])
    """

    kind = BalancedErrorGuarantee
