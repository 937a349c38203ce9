"""Turns what the user asks a run to certify into measures."""

from __future__ import annotations

import dataclasses
import functools
import math
import numbers
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.bounds.measures import abstention, classes, cost, regression, slices
from tfpacbayes.bounds.measures.measure import Measure
from tfpacbayes.bounds.measures.training_goal import TrainingGoal, training_goal
from tfpacbayes.checks import check_share
from tfpacbayes.data.names import class_number, name_of
from tfpacbayes.data.schema import Schema
from tfpacbayes.data.source import Source
from tfpacbayes.errors import DataError
from tfpacbayes.readers.cells import as_text
from tfpacbayes.readers.roles import ReadOptions
from tfpacbayes.readers.sources import open_table
from tfpacbayes.readers.tables.formats import find_formats

if TYPE_CHECKING:
    import pandas

# What `--measures` takes.
_OF_A_CLASS = {"recall": classes.Recall, "precision": classes.Precision}
_OF_ALL_CLASSES = {"worst_class": classes.WorstClass, "balanced_error": classes.BalancedError}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Goals:
    """Those of the `RunOptions` that say what is certified."""

    max_error: float | None = None
    group: str | None = None
    slices: Sequence[str] = ()
    measures: Sequence[str] = ()
    min_recall: Mapping[Any, float] | None = None
    min_precision: Mapping[Any, float] | None = None
    costs: str | os.PathLike[str] | pandas.DataFrame | None = None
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
        if self.max_error is not None and not (_is_size(self.max_error) and self.max_error <= 1):
            raise ValueError(
                "Expected max_error above 0 and at most 1, such as 0.05 for 5%, received "
                f"{self.max_error!r}."
            )
        for name, value in (("tolerance", self.tolerance), ("clip", self.clip)):
            if value is not None and not _is_size(value):
                raise ValueError(f"Expected a {name} above 0, in the label's units: got {value!r}.")
        for measure in map(str, self.measures):
            if measure not in _OF_ALL_CLASSES and measure.partition(":")[0] not in _OF_A_CLASS:
                raise ValueError(
                    "Expected measures among recall, precision, recall:CLASS, precision:CLASS, "
                    f"worst_class and balanced_error, received {measure!r}."
                )

    def _check_together(self) -> None:
        has_targets, has_costs = bool(self.min_recall or self.min_precision), self.costs is not None
        if not self.regression and (self.tolerance or self.clip):
            raise ValueError("A tolerance or a clip is for a regression. Add --regression.")
        if self.regression and (has_targets or has_costs or self.measures or self.abstain):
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

    @functools.cached_property
    def _cost_table(self) -> CostTable | None:
        return None if self.costs is None else CostTable.read(self.costs)

    @property
    def within(self) -> Measure:
        """What counts as an error, if it is a regression."""
        share = self.max_error if self.tolerance is None else None
        return regression.Within(self.tolerance, max_error=share)

    def goal_settings(self) -> dict[str, object]:
        """All that changes a certificate and is not at its default, in plain JSON."""
        given = {field.name: getattr(self, field.name) for field in dataclasses.fields(Goals)}
        given["costs"] = self._cost_table and dataclasses.asdict(self._cost_table)
        if not self._max_error_steers:
            del given["max_error"]
        return {name: value for name, value in given.items() if value}

    def training_goal(self, source: Source) -> TrainingGoal:
        """What a learner should train for."""
        return training_goal(self.measures_for(source), functools.partial(_number, source=source))

    def measures_for(self, source: Source, *, has_scores: bool = True) -> list[Measure]:
        """What a `certify` function is asked for, besides the error."""
        found = self._measures_of_classes(source)
        if self.abstain:
            found.append(abstention.Abstain(max_error=self.max_error))
        if self._cost_table:
            decides = has_scores and not (self.abstain or self.min_recall or self.min_precision)
            found.append(cost.Cost(self._cost_table.matrix(source), minimise=decides))
        if self.regression:
            found.append(self.within)
        if self.clip:
            found.append(regression.AbsoluteError(clip=self.clip))
        if source.train.slices:
            found.append(slices.Slices(**source.train.slices))
        return found

    def _measures_of_classes(self, source: Source) -> list[Measure]:
        asked: dict[tuple[str, str | int | None], float | None] = {}
        for kind, targets in zip(_OF_A_CLASS, (self.min_recall, self.min_precision), strict=True):
            asked |= {(kind, _as_the_model_knows(c, source)): v for c, v in (targets or {}).items()}
        # Either is easy to meet alone, so each comes with the other.
        others = [(kind, of) for _, of in asked for kind in _OF_A_CLASS]
        for kind, _, name in (measure.partition(":") for measure in self.measures):
            others.append((kind, _as_the_model_knows(name, source) if name else None))
        asked |= {key: None for key in others if key not in asked}
        return [
            _OF_A_CLASS[kind](of, at_least=target)
            if kind in _OF_A_CLASS
            else _OF_ALL_CLASSES[kind]()
            for (kind, of), target in asked.items()
        ]


@dataclasses.dataclass(frozen=True)
class CostTable:
    """For some pairs of a true and a predicted class, the cost."""

    entries: tuple[tuple[str, str, float], ...]

    @classmethod
    def read(cls, table: str | os.PathLike[str] | pandas.DataFrame) -> CostTable:
        """From a table with the columns true, predicted and cost."""
        try:  # As for predicting, since such a table may have one row, and nothing to learn from.
            _, found = open_table(table, ReadOptions(label="cost", to_predict=True))
            at = found.finder().find(("true", "predicted", "cost"), "the costs")
            (form,) = find_formats(found, {at[2]: False}, Schema()).values()
        except DataError as error:
            raise DataError(
                "Expected the costs as a table with the columns true, predicted and cost, and a "
                f"row for each kind of mistake. {error}"
            ) from None
        entries: list[tuple[str, str, float]] = []
        for _, (*pair, prices) in found.batches(at):
            true, predicted = (map(name_of, as_text(part)) for part in pair)
            entries += zip(true, predicted, form.numbers(prices).tolist(), strict=True)
        if not entries or any(math.isnan(price) for *_, price in entries):
            raise DataError("A row of the costs has no cost. Fill it in, or remove the row.")
        return cls(tuple(entries))

    def matrix(self, source: Source) -> NDArray[np.float64]:
        """As `Cost` takes it. A mistake that is not listed costs 1, and a right answer 0."""
        matrix, listed = 1 - np.eye(source.classes), set()
        for *names, price in self.entries:
            pair = tuple(_number(name, source) for name in names)
            if pair in listed:
                raise DataError(f"The costs list {names[0]!r} taken for {names[1]!r} twice.")
            listed.add(pair)
            matrix[pair] = price
        return matrix


def _is_size(value: object) -> bool:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    return is_number and 0 < float(value) < math.inf  # type: ignore[arg-type]


def _number(name: object, source: Source) -> int:
    return class_number(name, source.class_names, source.classes)


def _as_the_model_knows(name: str, source: Source) -> str | int:
    """A class's name, or its number where the labels are numbers."""
    number = _number(name, source)
    return source.class_names[number] if source.labels_are_names and source.class_names else number


def _checked_targets(option: str, targets: object) -> dict[str, float] | None:
    if targets is None:
        return None
    if not isinstance(targets, Mapping):
        raise ValueError(f"Expected {option} such as {{'fraud': 0.8}}, received {targets!r}.")
    for share in targets.values():
        check_share(option, share)
    return {name_of(name): float(share) for name, share in targets.items()}
