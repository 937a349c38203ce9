"""The error within parts of the data, such as each sex or region."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfpacbayes.bounds.guarantees.guarantee import Guarantee
from tfpacbayes.bounds.outcomes import Outcomes, Part
from tfpacbayes.certification.measures.measure import ClassNames, Measure, Question
from tfpacbayes.data.anonymity import FEWEST_ROWS, commonest
from tfpacbayes.data.given import GivenInputs, is_frame
from tfpacbayes.data.groups import NO_NAMES, names_of, unit_numbers
from tfpacbayes.data.sample import Sample
from tfpacbayes.data.source import MISSING_SLICE
from tfpacbayes.errors import CertificationError

MOST_VALUES = 100
_RARE = f"any value of fewer than {FEWEST_ROWS}"


def of_one_slice(outcomes: Outcomes, guarantee: Guarantee) -> list[Part]:
    """The mistakes on the examples that have one value. None has the value None."""
    name, value = guarantee.setting
    return [Part(outcomes.mistakes, rows=outcomes.slices[name] == value)]


class Slices(Measure):
    """The error for each value of some columns. Choose them before you see any errors.

    A value of fewer than 5 rows, or groups, gets no bound, since that would name it.

    ```python
    Slices("sex", "race")  # Columns of the DataFrame x.
    Slices(region=regions)  # A value for each example, which the model need not take.
    ```
    """

    for_any_label = True
    suits_a_vote = True

    def __init__(self, /, *columns: str, **values: ArrayLike) -> None:
        if not (columns or values) or not all(isinstance(name, str) for name in columns):
            raise ValueError("Expected names, as in Slices('sex', 'race'), or Slices(sex=values).")
        self._values: dict[str, ArrayLike | None] = {**dict.fromkeys(columns), **values}

    def slices(self, x: GivenInputs) -> Mapping[str, NDArray[np.str_]]:
        found = {}
        for name, values in self._values.items():
            if values is None:
                if not (is_frame(x) and name in x.columns):
                    raise CertificationError(
                        f"The slice {name!r} is no column of a DataFrame x. Give its value for "
                        "each example: Slices(name=values) to certify, and slices={name: values} "
                        "to verify."
                    )
                values = x[name]
            texts = names_of(values, f"the slice {name!r}")
            found[name] = np.where(np.isin(texts, NO_NAMES), MISSING_SLICE, texts)
        return found

    def questions(self, sample: Sample, names: ClassNames) -> list[Question]:
        found = []
        for name in self._values:
            values = np.unique(sample.slices[name]).tolist()
            if len(values) > MOST_VALUES:
                raise CertificationError(
                    f"The slice {name!r} has {len(values):,} values, and at most {MOST_VALUES} "
                    "can each get a bound. Put them into ranges that you fix beforehand."
                )
            owners = unit_numbers(sample.groups, len(sample.slices[name]))
            named = {v: v for v in sorted(commonest(sample.slices[name], owners).tolist())}
            if len(named) < len(values):
                # Which values are rare depends on the sample, so together they are no part of the
                # population. They count no example, and get the bound 1.
                named[None] = f"{_RARE} {'rows' if sample.groups is None else 'groups'}"
            share = 1 / (len(self._values) * len(named))
            guarantees = (
                Guarantee(measure="slice_error", of=f"{name}={of}", setting=[name, v], share=share)
                for v, of in named.items()
            )
            found += [Question(guarantee, of_one_slice) for guarantee in guarantees]
        return found
