"""Finds the columns that only name the rows, and leaves them out. It never reads the labels."""

from __future__ import annotations

import dataclasses
import re
import shlex
from collections.abc import Iterator, Sequence

import numpy as np

from tfpacbayes.data.names import quote_all
from tfpacbayes.data.schema import CODES, MISSING, Column, without_text
from tfpacbayes.data.source import Examples, Source, are_compact_dates
from tfpacbayes.data.spool import Spool, row_batches
from tfpacbayes.diagnostics.rows import Rows, is_like_a_name, named_among

_FEWEST_ROWS = 20  # In fewer, anything happens by chance.
_FIRST_ROWS = 2000
_OWN_VALUES = 0.9
_LONG, _LONGEST_AMOUNT = 9, 12  # Digits.
_UNEVEN = 2.0  # Kolmogorov's statistic, which an even spread passes once in a thousand times.
_MEASURE = re.compile(
    r"(?i)(^|[\W_])(price|cost|amount|total|value|salary|income|revenue|sales|balance|size|count"
    r"|score|rank|age|year|month|week|day|date|hour|minute|second|time|timestamp|duration|at)s?"
    r"($|[\W_\d])"
)
_EPOCH_SECONDS = (6e8, 2.3e9)  # From 1989 to 2042.
_SECONDS_A_DAY = 86_400
_Candidate = tuple[Column, np.ndarray, Sequence[int] | None]  # The arguments of `_is_identifier`.


def find_identifiers(data: Source | Rows) -> list[str]:
    """The names of the columns of a table, or of other rows, that only identify a row."""
    candidates = _read_columns(data) if isinstance(data, Source) else _unread_columns(data)
    return [candidate[0].name for candidate in candidates if _is_identifier(*candidate)]


def without_identifiers(source: Source, use: Sequence[str]) -> Source:
    """Moves a table's identifiers to `Examples.ignored`, apart from those to `use`."""
    columns = source.columns or ()
    used = named_among([column.name for column in columns], use)
    names = set(find_identifiers(source)) - used
    found = {i: column.name for i, column in enumerate(columns) if column.name in names}
    if len(found) in (0, len(columns)):
        return source

    def without(examples: Examples) -> Examples:
        x = examples.x
        spool = Spool((x.shape[1] - len(found),), np.float32)
        for part in row_batches(x):
            spool.append(np.delete(x[part], list(found), axis=1))
        moved = {name: np.where(x[:, i] == MISSING, np.nan, x[:, i]) for i, name in found.items()}
        return dataclasses.replace(examples, x=spool.array(), ignored={**examples.ignored, **moved})

    known = source.conventions
    notations = {name: one for name, one in known.notations.items() if name not in names}
    ignored = (*known.ignored, *found.values())
    warning = (
        f"Left out {quote_all(found.values(), 8)}, as nearly every row has a value of its own "
        "there, like an identifier. To give the model such a column, pass "
        f"--use={shlex.quote(found[min(found)][:200])}."
    )
    return dataclasses.replace(
        source.map_splits(without),
        columns=tuple(column for i, column in enumerate(columns) if i not in found),
        warnings=(*source.warnings, warning),
        conventions=dataclasses.replace(source.conventions, notations=notations, ignored=ignored),
    )


def _read_columns(source: Source) -> Iterator[_Candidate]:
    """The reader has seen the cells, and knows the dates, the amounts and the long integers."""
    for position, column in enumerate(without_text(source.columns)):
        if column.name not in source.descriptive:
            yield column, source.train.x[:, position], source.long_integers.get(column.name)


def _unread_columns(rows: Rows) -> Iterator[_Candidate]:
    """No reader has seen the cells, so only the numbers can tell a date."""
    for feature, column in zip(rows.features, rows.values, strict=True):
        values = column[~np.isnan(column)].astype(np.float64)
        if not feature.is_named or feature.is_text or not len(values):
            continue
        is_name = feature.categorical or is_like_a_name(feature.name)
        if not is_name and _are_moments(values * _SECONDS_A_DAY):
            continue
        is_long = not feature.categorical and values.max() >= CODES
        exact = [int(value) for value in values[:_FIRST_ROWS]] if is_long else None
        yield Column(feature.name, feature.categorical), values, exact


def _is_identifier(column: Column, values: np.ndarray, exact: Sequence[int] | None) -> bool:
    """`exact` are the first values, if `values` are rounded."""
    if exact:
        least = min(exact)
        values = np.array([value - least for value in exact], np.float64)
    # The first rows rule out most columns, so that few are read whole.
    for part in (values[:_FIRST_ROWS], values):
        part = part[part != MISSING]
        distinct = len(np.unique(part))
        if (part % 1).any() or distinct < _OWN_VALUES * len(part):
            return False
    values, count = part.astype(np.float64), len(part)
    if count < _FEWEST_ROWS:
        return False
    if column.categorical or is_like_a_name(column.name):
        return True
    if distinct < count or _MEASURE.search(re.sub("(?<=[a-z])(?=[A-Z])", "_", column.name)):
        return False
    if exact and are_compact_dates(exact):
        return False
    if np.ptp(values) < 2 * count:
        return True
    if exact and any(_are_moments(np.array(exact, float) / unit) for unit in (1, 1e3, 1e6, 1e9)):
        return False
    # Amounts can all differ too. But they differ in length, and crowd around a usual size.
    digits = {len(str(value)) for value in exact or ()}
    if len(digits) == 1 and min(digits) >= _LONG:
        return True
    shares = (np.sort(values) - values.min()) / np.ptp(values)
    is_even = np.abs(shares - np.linspace(0, 1, count)).max() * count**0.5 < _UNEVEN
    is_code = len(digits) == 1 or max(digits, default=0) > _LONGEST_AMOUNT
    return bool(is_even and (is_code or (np.diff(values) > 0).all()))


def _are_moments(seconds: np.ndarray) -> bool:
    return bool(_EPOCH_SECONDS[0] <= seconds.min() and seconds.max() <= _EPOCH_SECONDS[1])
