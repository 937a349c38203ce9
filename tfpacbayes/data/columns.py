"""What the float32 values in a row of a table stand for."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# Finite, so that it passes the checks that every other input does.
MISSING = float(np.finfo(np.float32).min)
# Cells that mean "missing", in any letter case and with any spaces around them.
MISSING_MARKERS = ("", "?", "-", "na", "n/a", "#n/a", "nan", "null", "<na>")
CODES = 2**24  # float32 holds every integer below this.


class Column(NamedTuple):
    """One feature of a table: numbers, or else categories."""

    name: str
    categorical: bool


def are_codes(values: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Whether each value is the code of some category."""
    return (values == MISSING) | ((values % 1 == 0) & (np.abs(values) < CODES))
