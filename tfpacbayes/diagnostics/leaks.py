"""Finds columns that give the label away."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tfpacbayes.data.text import quote
from tfpacbayes.diagnostics.rows import Rows, numbered
from tfpacbayes.diagnostics.signs import Sign


def find(rows: Rows) -> Iterator[Sign]:
    """A sign for each named column that matches the label one to one."""
    classes = numbered(rows.y)
    for feature, column in zip(rows.features, rows.values, strict=True):
        if feature.is_named and len(rows) >= 20 and classes.any():
            values = numbered(column)
            if len(np.unique(values * len(rows) + classes)) - 1 == values.max() == classes.max():
                cause = f"the column {quote(feature.name)} gives the label away"
                yield Sign("leak", cause, (feature,))
