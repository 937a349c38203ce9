"""Notices the texts that are longer than a row holds."""

from __future__ import annotations

from collections.abc import Iterable

from tfpacbayes.data import text_rows


class Cuts:
    """Counts texts in batches. `what` begins the warning, and `unit` names a text's place."""

    def __init__(self, what: str, unit: str) -> None:
        self._what, self._unit = what, unit
        self._count = self._cut = 0
        self._first: object = None

    def add(self, texts: Iterable[str | bytes], places: Iterable[object]) -> None:
        """Takes texts, and what the user knows each by."""
        for text, place in zip(texts, places, strict=True):
            self._count += 1
            if text_rows.is_cut(text):
                self._first = self._first if self._cut else place
                self._cut += 1

    def warnings(self) -> list[str]:
        """Says how many were cut, if any was."""
        if not self._cut:
            return []
        warning = (
            f"{self._what} has {self._cut:,} of {self._count:,} texts past the limit of "
            f"{text_rows.MAX_BYTES:,} bytes of UTF-8, the first in {self._unit} {self._first}. "
            "They are cut there, in training, certifying and serving alike."
        )
        return [warning]
