"""Leaves out the columns that only name the rows. It reads the inputs, and never the labels."""

from __future__ import annotations

import dataclasses
import re
import shlex
from collections.abc import Sequence

import numpy as np

from tfpacbayes.data.columns import MISSING, Column, without_text
from tfpacbayes.data.source import Examples, Source
from tfpacbayes.data.spool import Spool
from tfpacbayes.data.text import listed
from tfpacbayes.diagnostics.rows import chunks, named_among

_FEWEST_ROWS = 20  # In fewer, anything happens by chance.
_SAMPLE_ROWS = 20_000
_CHUNK_CELLS = 2**22
_IDENTIFIER = re.compile(r"(?i:(^|[\W_])(id|idx|index|key|no|nr|number)$|^id[\W_])|[a-z]I[dD]$")


def without_identifiers(source: Source, use: Sequence[str]) -> Source:
    """Moves a table's identifiers to `Examples.ignored`, apart from those to `use`."""
    columns = source.columns or ()
    used = named_among([column.name for column in columns], use)
    found = {
        position: column.name
        for position, column in enumerate(without_text(columns))
        if column.name not in used
        and _is_identifier(column, source.train.x[:_SAMPLE_ROWS, position])
    }
    if len(found) in (0, len(columns)):
        return source

    def without(examples: Examples) -> Examples:
        x = examples.x
        spool = Spool((x.shape[1] - len(found),), np.float32)
        for part in chunks(len(x), _CHUNK_CELLS // x.shape[1]):
            spool.append(np.delete(x[part], list(found), axis=1))
        moved = {name: np.where(x[:, i] == MISSING, np.nan, x[:, i]) for i, name in found.items()}
        return dataclasses.replace(examples, x=spool.array(), ignored={**examples.ignored, **moved})

    warning = (
        f"Left out {listed(found.values(), 8)}, as nearly every row has a value of its own there, "
        "like an identifier. To give the model such a column, pass "
        f"--use={shlex.quote(found[min(found)][:200])}."
    )
    return dataclasses.replace(
        source,
        train=without(source.train),
        test=source.test and without(source.test),
        columns=tuple(column for i, column in enumerate(columns) if i not in found),
        warnings=(*source.warnings, warning),
    )


def _is_identifier(column: Column, values: np.ndarray) -> bool:
    values = values[values != MISSING]
    if len(values) < _FEWEST_ROWS or (values % 1).any():
        return False
    distinct = len(np.unique(values))
    if column.categorical or _IDENTIFIER.search(column.name):
        return distinct >= 0.9 * len(values)
    return distinct == len(values) and float(np.ptp(values)) < 2 * len(values)
