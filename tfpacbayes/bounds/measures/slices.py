"""The error within parts of the data, such as each sex or region."""

from __future__ import annotations

from collections.abc import Mapping

from numpy.typing import ArrayLike

from tfpacbayes.bounds.measures.measure import (
    Derive,
    Guarantee,
    Measure,
    SampleOutline,
    growth_needed,
)
from tfpacbayes.bounds.outcomes import Outcomes, Part
from tfpacbayes.bounds.statement import rounded_up
from tfpacbayes.errors import CertificationError

MOST_VALUES = 100
# A slice is too small if its bound is this far above what was seen. The advice aims at half.
_LOOSE = 0.1


class SliceGuarantee(Guarantee):
    """The mistakes on the examples that have one value of a column. None has the value None."""

    measure = "slice_error"
    name = "error where {of}"
    sentence = "Its error where {of} is at most {bound}"
    is_a_slice = True
    unaffected_by = ("abstain",)

    def parts(self, outcomes: Outcomes) -> list[Part]:
        column, value = self.setting
        return [Part(outcomes.mistakes, rows=outcomes.slices[column] == value)]

    def can_be_tested(self, outcomes: Outcomes) -> bool:
        return self.setting[0] in outcomes.slices

    def remark(self, unit: str, derive: Derive) -> str:
        text, observed = super().remark(unit, derive), self.observed
        if observed is not None and self.bound > observed + _LOOSE:
            factor = growth_needed(self, observed + _LOOSE / 2, derive)
            if factor:
                needed = rounded_up(self.count * factor)
                text += f" That is too few: a bound within 5 points would need about {needed:,}."
        return text


class Slices(Measure):
    """The error for each value of some columns. Choose them before you see any errors.

    A value of fewer than 5 rows, or groups, gets no bound, since that would name it.

    Example:
        certify_holdout(net, frame, y, measures=[Slices("sex", "race", region=regions)])

    Args:
        *columns: Columns of the DataFrame `x`.
        **values: By name, a value for each example, which the model need not take.
    """

    for_any_label = True
    suits_a_vote = True

    def __init__(self, /, *columns: str, **values: ArrayLike) -> None:
        if not (columns or values) or not all(isinstance(name, str) for name in columns):
            raise ValueError("Expected names, as in Slices('sex', 'race'), or Slices(sex=values).")
        self._values: dict[str, ArrayLike | None] = {**dict.fromkeys(columns), **values}

    def slices(self) -> Mapping[str, ArrayLike | None]:
        return self._values

    def guarantees(self, sample: SampleOutline) -> list[Guarantee]:
        found: list[Guarantee] = []
        for column in self._values:
            distinct, common, fewest = sample.slices[column]
            if distinct > MOST_VALUES:
                raise CertificationError(
                    f"The slice {column!r} has {distinct:,} values, and at most {MOST_VALUES} "
                    "can each get a bound. Put them into ranges that you fix beforehand."
                )
            names: dict[str | None, str] = {value: value for value in common}
            if len(common) < distinct:
                # Which values are rare depends on the sample, so together they are no part of the
                # population. They count no example, and get the bound 1.
                units = "groups" if sample.grouped else "rows"
                names[None] = f"any value of fewer than {fewest} {units}"
            share = 1 / (len(self._values) * len(names))
            found += [
                SliceGuarantee(of=f"{column}={name}", setting=[column, value], share=share)
                for value, name in names.items()
            ]
        return found
