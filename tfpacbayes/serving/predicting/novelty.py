"""Notices inputs that are unlike those of the certified data."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.conventions import Notation
from tfpacbayes.data.names import quote, quote_all
from tfpacbayes.data.sample import Inputs
from tfpacbayes.data.schema import MISSING, Schema, slices, without_text
from tfpacbayes.readers.tables.examples import first_warnings
from tfpacbayes.serving.input_record import Categories

_MOST_COLUMNS, _MOST_VALUES = 10, 5
_MANY_ROWS = 20  # So many gaps and no value are no chance, in a column that sometimes has one.
_NO_GUARANTEE = "The certificate speaks only of data like the certified."


class Novelty:
    """Looks through rows in batches. A value is far if it misses the range by its margin."""

    def __init__(
        self, schema: Schema, categories: Categories | None, ranges: np.ndarray | None
    ) -> None:
        self._schema, self._range = schema, ranges
        self._known = categories.known() if categories else []
        self._columns = without_text(self._schema.columns)
        self._coded = [i for i, column in enumerate(self._columns) if column.categorical]
        self._unknown: collections.Counter[int] = collections.Counter()
        self._unknown_codes: dict[int, dict[float, None]] = {}
        self._far: collections.Counter[int] = collections.Counter()
        self._first_far: dict[int, float] = {}
        self._largest = 0.0
        self._rows, self._gaps = 0, np.zeros(len(schema.columns or ()), np.int64)

    def add(self, x: Inputs) -> dict[str, NDArray[np.bool_]]:
        """Whether each row has an `unknown_category`, and whether it is `out_of_range`."""
        flags = {}
        self._rows += len(x)
        if columns := self._schema.columns:
            firsts = x.reshape(len(x), -1)[:, [place.start for place in slices(columns)]]
            self._gaps += (firsts == [0 if c.is_text else MISSING for c in columns]).sum(axis=0)
        x = x.reshape(len(x), -1)[:, : len(self._columns)] if self._columns else x
        if self._known:
            flags["unknown_category"] = self._add_categories(x)
        if self._range is not None:
            flags["out_of_range"] = self._add_values(x, *self._range)
        return flags

    def warnings(self, texts: Mapping[int, Mapping[float, str]]) -> list[str]:
        """What was found, given the text behind some codes of each column."""
        unknown = [
            f"{self._name(position)} has an unknown category in {count:,} row(s)"
            f"{self._such_as(position, texts.get(position, {}))}. The model never saw it, or too "
            "seldom, and reads it as none of its categories."
            for position, count in self._unknown.most_common()
        ]
        far = [
            f"{self._name(position)} is far outside the training range in {count:,} row(s), with "
            f"values such as {self._first_far[position]:.6g}. {self._usual(position)} Check its "
            f"units. {_NO_GUARANTEE}"
            for position, count in self._far.most_common()
        ]
        shown = [*first_warnings(unknown, _MOST_COLUMNS), *first_warnings(far, _MOST_COLUMNS)]
        gaps = first_warnings(list(self._gap_warnings()), _MOST_COLUMNS)
        return [*shown, *gaps, *self._scaling_warnings()]

    def _gap_warnings(self) -> Iterator[str]:
        for column, count in zip(self._schema.columns or (), self._gaps.tolist(), strict=True):
            usual = self._schema.conventions.notations.get(column.name, Notation()).gaps
            is_lost = count == self._rows >= _MANY_ROWS and usual != "all"
            if is_lost or (count and usual == "none"):
                yield (
                    f"The column {quote(column.name)} has no value in {count:,} of {self._rows:,} "
                    f"row(s){', but never lacked one in training' if usual == 'none' else ''}. "
                    f"Check how the data was saved. {_NO_GUARANTEE}"
                )

    def _add_categories(self, x: Inputs) -> NDArray[np.bool_]:
        pairs = zip(self._coded, self._known, strict=True)
        unknown = ~np.column_stack([np.isin(x[:, position], known) for position, known in pairs])
        for index in np.flatnonzero(unknown.any(axis=0)):
            position = self._coded[index]
            codes = x[unknown[:, index], position]
            self._unknown[position] += len(codes)
            known = self._unknown_codes.setdefault(position, {})
            if len(known) < _MOST_VALUES:
                known.update(dict.fromkeys(codes.tolist()))
        return np.asarray(unknown.any(axis=1))

    def _add_values(
        self, x: Inputs, lowest: np.ndarray, highest: np.ndarray, margin: np.ndarray
    ) -> NDArray[np.bool_]:
        values = x.reshape(len(x), -1, len(lowest))
        far = ((values < lowest - margin) | (values > highest + margin)) & (values != MISSING)
        counts = far.any(axis=1).sum(axis=0)
        for position in np.flatnonzero(counts).tolist():
            self._far[position] += int(counts[position])
            self._first_far.setdefault(position, values[..., position][far[..., position]][0])
        self._largest = max(self._largest, float(np.abs(values).max()))
        return np.asarray(far.any(axis=(1, 2)))

    def _name(self, position: int) -> str:
        if self._schema.column_names:
            return f"The column {quote(self._schema.column_names[position])}"
        is_one_range = self._range is not None and len(self._range[0]) == 1
        return "The input" if is_one_range else f"Value {position} of the input"

    def _such_as(self, position: int, texts: Mapping[float, str]) -> str:
        codes = list(self._unknown_codes[position])[:_MOST_VALUES]
        found = [texts[code] for code in codes if code in texts]
        return f", such as {quote_all(found)}" if found else ""

    def _usual(self, position: int) -> str:
        assert self._range is not None
        lowest, highest, _ = self._range[:, position]
        return f"The usual ones lie from {lowest:.6g} to {highest:.6g}."

    def _scaling_warnings(self) -> list[str]:
        """Pixels that were divided by 255 are in range, and yet all black."""
        if self._range is None or len(self._range[0]) > 1 or self._schema.columns:
            return []
        lowest, highest, _ = self._range[:, 0]
        if not (0 < self._largest <= 1 and highest >= 100 and lowest >= 0):
            return []
        warning = (
            f"No value is above {self._largest:.3g}, but the training range went up to "
            f"{highest:g}. The model scales its inputs itself: pass them unscaled."
        )
        return [warning]
