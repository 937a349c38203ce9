"""Tells columns that name or count the rows from those that describe them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.diagnostics.rows import Rows

_OWN_VALUES = 0.955  # If 5% of the rows are copies, no column that was copied passes this.
_IN_ORDER = 0.98
_MANY_VALUES = 20


class ColumnKinds(NamedTuple):
    """For each column, whether it is of each kind.

    Attributes:
        unique: Nearly every row has a value of its own.
        ordered: It has many values, and rises or falls from row to row, as a clock does.
        whole: It holds only integers or categories.
        continuous: It holds numbers with many values.
    """

    unique: NDArray[np.bool_]
    ordered: NDArray[np.bool_]
    whole: NDArray[np.bool_]
    continuous: NDArray[np.bool_]

    def identifiers(self) -> NDArray[np.bool_]:
        """The columns that look like numbers or names given to the rows."""
        return self.ordered | (self.unique & self.whole)


def kinds_of(rows: Rows) -> ColumnKinds:
    """Looks at each column alone."""
    kinds = ColumnKinds(*np.zeros((4, len(rows.features)), bool))
    if rows.are_pixels:
        kinds.continuous[:] = True
        return kinds
    for index, (feature, column) in enumerate(zip(rows.features, rows.values, strict=True)):
        present = column[~np.isnan(column)]
        distinct = len(np.unique(present))
        rises, falls = (present[1:] > present[:-1]).sum(), (present[1:] < present[:-1]).sum()
        kinds.unique[index] = distinct > _OWN_VALUES * len(rows)
        kinds.whole[index] = (present == np.rint(present)).all()
        if distinct >= _MANY_VALUES and not feature.categorical:
            kinds.continuous[index] = True
            kinds.ordered[index] = max(rises, falls) >= _IN_ORDER * (rises + falls)
    return kinds
