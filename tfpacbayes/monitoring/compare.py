"""Compares two exports on the same examples, measure by measure."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from typing import Literal

import numpy as np

from tfpacbayes.bounds import statement
from tfpacbayes.bounds.betting import betting_bound, histogram
from tfpacbayes.bounds.measures.measure import Guarantee
from tfpacbayes.bounds.outcomes import Mask, Outcomes
from tfpacbayes.checks import check_delta
from tfpacbayes.data.given import GivenGroups, GivenLabels
from tfpacbayes.data.groups import unit_numbers
from tfpacbayes.errors import DataError
from tfpacbayes.monitoring.answers import Answers, copies_among
from tfpacbayes.serving.export_data import GivenRows
from tfpacbayes.serving.predicting import losses
from tfpacbayes.serving.predicting.losses import Losses


@dataclasses.dataclass(frozen=True)
class Difference:
    """One measure of both models.

    Attributes:
        measure: Its name, such as "recall of 'fraud'".
        old: The old model's value on these examples.
        new: The new model's.
        lowest: The least that new minus old can be on new data.
        highest: The most.
        p_value: Of the two-sided paired test that they are equal. It is None where each model has
            its own examples, as for a precision or the worst class.
        count: The rows or groups that it rests on.
        verdict: What is shown of the new model.
        text: All that in a sentence.
    """

    measure: str
    old: float
    new: float
    lowest: float
    highest: float
    p_value: float | None
    count: int
    verdict: Literal["better", "worse", "undecided"]
    text: str = dataclasses.field(repr=False)


@dataclasses.dataclass(frozen=True)
class ModelComparison:
    """What `compare` has found. `print` gives the summary.

    Attributes:
        differences: First the error, then each measure and slice that either export certifies.
        delta: The chance that any of their intervals fails; likewise, that any verdict is false.
        checked: Whether it is known that neither model was trained on the rows that count.
        notes: Which rows were left out, and what was not compared or checked.
    """

    differences: tuple[Difference, ...]
    delta: float
    checked: bool
    notes: tuple[str, ...]

    @property
    def worse(self) -> bool:
        """Whether the new model is shown to be worse on any measure."""
        return any(one.verdict == "worse" for one in self.differences)

    def __str__(self) -> str:
        shown = [
            f"{verdict} on the {', the '.join(names)}"
            for verdict in ("worse", "better")
            if (names := [one.measure for one in self.differences if one.verdict == verdict])
        ]
        verdict = ", and ".join(shown) or "not shown to be better or worse"
        start = "With" if self.checked else "If neither was trained on these rows, then with"
        heading = (
            f"The new model is {verdict}. {start} probability at least "
            f"{statement.confidence(self.delta)}, all of these intervals hold on new data:"
        )
        found = [statement.wrap(one.text, "  - ") for one in self.differences]
        return "\n".join([statement.wrap(heading), *found, *map(statement.wrap, self.notes)])


def compare(
    old: str | os.PathLike[str],
    new: str | os.PathLike[str],
    x: GivenRows,
    y: GivenLabels = None,
    *,
    label: str | None = None,
    groups: GivenGroups = None,
    ignore: Sequence[str] = (),
    sheet: str | None = None,
    delta: float = 0.05,
    seed: int | None = None,
) -> ModelComparison:
    """Tests whether one export is better than another, and bounds the difference.

    Rows that either model trained on are left out where its export can recognise them, and the
    result says where it cannot. So give it examples that neither has seen.

    Example:
        found = compare("runs/churn/serving/1", "runs/churn/serving/2", "june.csv")
        print(found.worse, found.differences[0].highest)

    Args:
        old: The folder of the export that is served.
        new: That of the one which may replace it.
        x: The examples, as for `predict`. Each export reads them in its own way.
        y: Their labels, unless `x` holds them.
        label: As for `predict`.
        groups: As for `predict`. Groups are then compared, and not rows.
        ignore: As for `predict`.
        sheet: As for `predict`.
        delta: The chance that any interval fails. All measures share it.
        seed: Repeats the draws of a randomised predictor.

    Raises:
        CertificationError: An export is damaged.
        DataError: The models answer different questions, or no labelled row is new to both.
    """
    check_delta(delta)
    flags = {"label": label, "groups": groups, "ignore": ignore, "sheet": sheet}
    seeds = (None, None) if seed is None else (seed, seed + 1)
    pair = Pair(
        Answers(old, x, y, seed=seeds[0], **flags), Answers(new, x, y, seed=seeds[1], **flags)
    )
    asked: dict[tuple[str, float | None], tuple[Answers, Guarantee]] = {}
    for owner in (pair.old, pair.new):
        for guarantee in losses.bounds_of(owner.certificate):
            asked.setdefault((guarantee.title, guarantee.scale), (owner, guarantee))
    rows, checked, notes = pair.unseen_rows()
    found, shares = [], losses.shares_of_level(len(asked))
    for (owner, guarantee), share in zip(asked.values(), shares, strict=True):
        if difference := pair.difference(guarantee, owner, rows, delta * share):
            found.append(difference)
        else:
            notes.append(f"These examples do not allow a comparison of the {guarantee.title}.")
    return ModelComparison(tuple(found), delta, checked, tuple(notes))


class Pair:
    """Two exports that have read the same data."""

    def __init__(self, old: Answers, new: Answers) -> None:
        self.old, self.new = old, new
        self.labelled = old.labelled & new.labelled
        self._groups = new.groups if old.groups is None else old.groups
        if not self.labelled.any():
            raise DataError(
                "No row has a label for both models. Name the labels' column with --label, or "
                "pass y in Python."
            )
        y = [one.examples.y[self.labelled] for one in (old, new)]
        if old.class_names and new.class_names:
            known = (y[0] >= 0) & (y[1] >= 0)
            y = [np.array(a.class_names)[b[known]] for a, b in zip((old, new), y, strict=True)]
        if bool(old.class_names) != bool(new.class_names) or not len(y[0]) or (y[0] != y[1]).any():
            raise DataError(
                "The two models do not predict the same labels of this data. If they should, name "
                "the labels' column with --label, and check the names of the classes."
            )

    def unseen_rows(self) -> tuple[Mask, bool, list[str]]:
        """The rows that count, whether both models are known not to have seen them, and notes."""
        old, new, rows, notes = self.old, self.new, self.labelled.copy(), []
        if not rows.all():
            notes.append(f"{(~rows).sum():,} rows have no label. The others may not be typical.")
        known = {"old": old.known_rows(), "new": new.known_rows()}
        for name, found in known.items():
            if count := found.trained[self.labelled].sum():
                notes.append(f"The {name} model was trained on {count:,} rows, which do not count.")
            rows &= ~found.trained
        if not rows.any():
            raise DataError(" ".join([*notes, "None is left. Compare them on newer examples."]))
        if self._groups is None and not any(a.certificate.natural_duplicates for a in (old, new)):
            copies = copies_among(3 * old.input_prints + new.input_prints, rows)
            rows &= ~copies
            if copies.any():
                notes.append(f"{copies.sum():,} copies of other rows do not count.")
        unchecked = [name for name, found in known.items() if not found.checked[rows].all()]
        if unchecked:
            notes.append(
                f"It could not be checked whether the {' or the '.join(unchecked)} model was "
                "trained on these rows: an export recognises only the whole data that it was "
                "certified on. Rows that a model has seen favour it."
            )
        return rows, not unchecked, notes

    def outcomes(self, of: Answers, owner: Answers, rows: Mask) -> Outcomes:
        """One model's answers, under the `owner`'s numbers of the classes, tolerance and slices."""
        own, found = of.outcomes(rows), owner.outcomes(rows)
        predictions, y = own.predictions, found.y
        if of.class_names:
            names = list(dict.fromkeys([*owner.class_names, *of.class_names]))
            numbers = np.array([names.index(name) for name in of.class_names])
            predictions["label"] = numbers[predictions["label"].astype(int)]
            y = np.where(own.y >= 0, numbers[own.y.clip(0)], y)
        groups = None if self._groups is None else unit_numbers(self._groups[rows], len(y))
        return dataclasses.replace(
            found, predictions=predictions, y=y, groups=groups, held_out=True
        )

    def difference(
        self, guarantee: Guarantee, owner: Answers, rows: Mask, delta: float
    ) -> Difference | None:
        """On a measure of the `owner`'s certificate. None if these rows cannot show it."""
        both = (self.old, self.new)
        if guarantee.scale and any({*one.class_names} - {*owner.class_names} for one in both):
            return None  # A class has no cost.
        outcomes = [self.outcomes(one, owner, rows) for one in both]
        old, new = (losses.losses_of(guarantee, one) for one in outcomes)
        count = min((len(part.values) for part in (*old, *new)), default=0)
        if not count:
            return None
        p_value = None
        if len(old) > 1 or guarantee.parts(outcomes[0])[0].selected is not None:
            (old_low, old_high), (new_low, new_high) = (
                _worst(one, delta / 2) for one in (old, new)
            )
            low, high = new_low - old_high, new_high - old_low
        else:
            p_value, low, high = paired_test(old[0].values, new[0].values, delta)
        before, after = (max(part.mean for part in one) for one in (old, new))
        is_shown = low > 0 or high < 0 if p_value is None else p_value <= delta
        verdict: Literal["better", "worse", "undecided"] = "undecided"
        if is_shown:
            verdict = "worse" if after > before else "better"
        was, now = (losses.as_measure(guarantee, loss) for loss in (before, after))
        unit = -1 if guarantee.at_least else guarantee.scale or 1
        lowest, highest = sorted((low * unit, high * unit))
        shown = statement.digits_up if guarantee.scale else statement.percent_up
        rounded_down = f"-{shown(-lowest)}".removeprefix("--")
        text = (
            f"The {guarantee.title}: {guarantee.shown(was)} before and "
            f"{guarantee.shown(now)} now, on {count:,} "
            f"{'rows' if self._groups is None else 'groups'}. New minus old lies between "
            f"{rounded_down} and {shown(highest)}"
        )
        text += "." if p_value is None else f" (p = {p_value:.2g})."
        return Difference(guarantee.title, was, now, lowest, highest, p_value, count, verdict, text)


def paired_test(old: np.ndarray, new: np.ndarray, delta: float) -> tuple[float, float, float]:
    """For losses on the same units: a two-sided p-value, and an interval for new minus old."""
    change = (1 + new.astype(np.float64) - old) / 2  # In [0, 1], with a mean of 1/2 if they tie.
    sides = (new[old != new], old[old != new]) if old.dtype == bool else (change, 1 - change)
    p_value = 2 * min(losses.p_value(Losses(side, np.ones(len(side))), 0.5) for side in sides)
    low, high = _interval(change, delta)
    return min(1.0, p_value), 2 * low - 1, 2 * high - 1


def _interval(values: np.ndarray, delta: float) -> tuple[float, float]:
    """For the mean of values in [0, 1]."""
    up, down = (betting_bound(histogram(v), len(v), delta / 2) for v in (values, 1 - values))
    return 1 - down, up


def _worst(parts: Sequence[Losses], delta: float) -> tuple[float, float]:
    """An interval for the largest of their means."""
    each = [_interval(part.values.astype(np.float64), delta / len(parts)) for part in parts]
    return max(low for low, _ in each), max(high for _, high in each)
