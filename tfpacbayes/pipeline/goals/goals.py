"""What the user asks a run to certify."""

from __future__ import annotations

import dataclasses
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tfpacbayes.bounds.measures.measure import OVERALL_ERROR
from tfpacbayes.bounds.measures.measure import TrainingGoal as Aim
from tfpacbayes.checks import check_share
from tfpacbayes.data.class_order import class_number
from tfpacbayes.data.names import name_of
from tfpacbayes.data.source import Source
from tfpacbayes.pipeline.goals.costs import Costs

if TYPE_CHECKING:
    from tfpacbayes.bounds.measures.measure import Measure

_OF_A_CLASS = ("recall", "precision")
_OF_ALL_CLASSES = ("worst_class", "balanced_error")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Goals:
    """The attributes are arguments of `run`. Making one checks that they go together."""

    max_error: float | None = None
    group: str | None = None
    slices: Sequence[str] = ()
    measures: Sequence[str] = ()
    min_recall: Mapping[Any, float] | None = None
    min_precision: Mapping[Any, float] | None = None
    costs: Costs | None = None
    abstain: bool = False
    regression: bool = False
    tolerance: float | None = None
    clip: float | None = None

    def __post_init__(self) -> None:
        for name in ("slices", "measures"):
            given = getattr(self, name)
            object.__setattr__(self, name, (given,) if isinstance(given, str) else tuple(given))
        for name in ("min_recall", "min_precision"):
            object.__setattr__(self, name, _checked_targets(name, getattr(self, name)))
        self._check_values()
        self._check_together()

    def _check_values(self) -> None:
        if self.max_error is not None and not 0 < self.max_error <= 1:
            raise ValueError(
                f"Expected max_error above 0 and at most 1, received {self.max_error!r}."
            )
        for name, value in (("tolerance", self.tolerance), ("clip", self.clip)):
            if value is not None and not (isinstance(value, numbers.Real) and 0 < value < math.inf):
                raise ValueError(f"Expected a {name} above 0, in the label's units: got {value!r}.")
        for measure in self.measures:
            if measure not in _OF_ALL_CLASSES and measure.partition(":")[0] not in _OF_A_CLASS:
                raise ValueError(
                    "Expected measures among recall, precision, recall:CLASS, precision:CLASS, "
                    f"worst_class and balanced_error, received {measure!r}."
                )

    def _check_together(self) -> None:
        has_targets = bool(self.min_recall or self.min_precision)
        if not self.regression and (self.tolerance or self.clip):
            raise ValueError("A tolerance or a clip is for a regression. Add --regression.")
        if self.regression and (has_targets or self.measures or self.costs or self.abstain):
            raise ValueError(
                "A regression has no classes, so it takes no recall, precision, other measure of "
                "classes, costs or abstention. Use --tolerance, --max_error, --clip or --slices."
            )
        if self.abstain and has_targets:
            raise ValueError(
                "A model has one threshold: to abstain, or for a recall or a precision. Choose one."
            )
        if self.abstain and self.max_error is None:
            raise ValueError("--abstain needs --max_error: the error to allow on its answers.")
        if self._max_error_steers and self.max_error == 1:
            raise ValueError("Expected max_error below 1, since it sets the threshold.")

    @property
    def _max_error_steers(self) -> bool:
        return self.abstain or (self.regression and self.tolerance is None)

    def reading(self) -> dict[str, object]:
        """The arguments of `read_data` that are not at their defaults."""
        given = {"group": self.group, "slices": self.slices, "regression": bool(self.regression)}
        return {name: value for name, value in given.items() if value}

    def settings(self) -> dict[str, object]:
        """All that changes a certificate and is not at its default, in plain JSON."""
        given = dataclasses.asdict(self)
        if not self._max_error_steers:
            del given["max_error"]
        return {name: value for name, value in given.items() if value}

    def aim(self, source: Source) -> Aim:
        """What a learner should train for."""
        if self.regression:
            share = self.max_error if self.tolerance is None else None
            return Aim(tolerance=self.tolerance, miss_share=share or OVERALL_ERROR.miss_share)
        targeted = [*(self.min_recall or ()), *(self.min_precision or ())]
        rare = class_number(targeted[0], source.class_names, source.classes) if targeted else None
        # Moved probabilities would mislead a rule that weighs them by their costs.
        balanced = any(m in _OF_ALL_CLASSES for m in self.measures) and not self.costs
        return Aim(rare_class=rare, balanced=balanced, abstains=bool(self.abstain))

    def certify_options(self, source: Source) -> dict[str, Any]:
        """`groups` and `measures`, where there are any, for a `certify` function."""
        measures, groups = self._measures(source), source.train.groups
        return {
            **({} if groups is None else {"groups": groups}),
            **({"measures": measures} if measures else {}),
        }

    def _measures(self, source: Source) -> list[Measure]:
        from tfpacbayes.bounds.measures import abstention, cost, regression, slices

        found = self._measures_of_classes(source)
        if self.abstain:
            found.append(abstention.Abstain(max_error=self.max_error))
        if self.costs:
            decides = not (self.abstain or self.min_recall or self.min_precision)
            found.append(cost.Cost(self.costs.matrix(source), minimise=decides))
        if self.regression:
            share = self.max_error if self.tolerance is None else None
            found.append(regression.Within(self.tolerance, max_error=share))
        if self.clip:
            found.append(regression.AbsoluteError(clip=self.clip))
        if source.train.slices:
            found.append(slices.Slices(**source.train.slices))
        return found

    def _measures_of_classes(self, source: Source) -> list[Measure]:
        from tfpacbayes.bounds.measures import classes

        asked: dict[tuple[str, str | int | None], float | None] = {}
        for kind, targets in zip(_OF_A_CLASS, (self.min_recall, self.min_precision), strict=True):
            asked |= {(kind, _as_the_model_knows(c, source)): v for c, v in (targets or {}).items()}
        # Either is easy to meet alone, so each comes with the other.
        others = [(kind, of) for _, of in asked for kind in _OF_A_CLASS]
        for kind, _, name in (measure.partition(":") for measure in self.measures):
            others.append((kind, _as_the_model_knows(name, source) if name else None))
        asked |= {key: None for key in others if key not in asked}
        of_a_class = {"recall": classes.Recall, "precision": classes.Precision}
        of_all = {"worst_class": classes.WorstClass(), "balanced_error": classes.BalancedError()}
        return [
            of_all[kind] if kind in of_all else of_a_class[kind](of, at_least=target)
            for (kind, of), target in asked.items()
        ]


def _as_the_model_knows(name: str, source: Source) -> str | int:
    """A class's name, or its number where the labels are numbers."""
    number = class_number(name, source.class_names, source.classes)
    return source.class_names[number] if source.labels_are_names and source.class_names else number


def _checked_targets(option: str, targets: object) -> dict[str, float] | None:
    if targets is None:
        return None
    if not isinstance(targets, Mapping):
        raise ValueError(f"Expected {option} such as {{'fraud': 0.8}}, received {targets!r}.")
    for share in targets.values():
        check_share(option, share)
    return {name_of(name): float(share) for name, share in targets.items()}
