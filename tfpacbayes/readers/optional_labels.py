"""The labels of data that is to be predicted, where any row may lack one."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.class_order import as_list
from tfpacbayes.data.names import name_of
from tfpacbayes.data.schema import MISSING_MARKERS
from tfpacbayes.readers.options import Options

NO_LABEL = -1  # In a regression, NaN.
OTHER_CLASS = -2  # A label that the model cannot predict.
_BOOLEANS = {"true": "1", "false": "0"}


def no_labels(count: int, options: Options) -> np.ndarray:
    """The labels of so many rows that have none."""
    return np.full(count, np.nan if options.regression else NO_LABEL)


def class_numbers(values: Iterable[Hashable], options: Options) -> NDArray[np.int64]:
    """The number of each label among the classes of the model."""
    known = {name: number for number, name in enumerate(options.schema.class_names or ())}
    # A spreadsheet writes True as TRUE, and a model may know it as 1.
    booleans = {_BOOLEANS.get(name.lower(), name): number for name, number in known.items()}

    def number(name: str) -> int:
        if name in known:
            return known[name]
        if name.lower() in MISSING_MARKERS:
            return NO_LABEL
        return booleans.get(_BOOLEANS.get(name.lower(), name), OTHER_CLASS)

    values = as_list(values)
    numbers = {value: number(name_of(value)) for value in dict.fromkeys(values)}
    return np.array([numbers[value] for value in values], np.int64)
