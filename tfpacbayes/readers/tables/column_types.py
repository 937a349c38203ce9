"""Decides whether a column holds numbers, categories or text, and its decimal mark."""

from __future__ import annotations

import collections
import re
import statistics
from collections.abc import Sequence

import numpy as np

from tfpacbayes.data.categories import similar_names
from tfpacbayes.data.names import quote_all
from tfpacbayes.errors import DataError
from tfpacbayes.readers import cells
from tfpacbayes.readers.cells import Cells, PlacedCell
from tfpacbayes.readers.tables import dates

_FEW_WORDS = 0.2  # Up to this share of a column's cells, words are taken for slips.
_MANY_VALUES = 12  # So many distinct numbers beside one or two words are measurements.
_WORDS_KEPT = 64
_HAS_NUMBER = re.compile(r"(^|\s)[-+−(<>~]?\d")
_TIME = re.compile(r"\d\d?:[0-5]\d(:[0-5]\d([.,]\d+)?)?( ?[ap]\.?m\.?)?", re.IGNORECASE)
_OVERFLOW = 2.0**128 - 2.0**103  # From here on, float32 rounds to infinity.

# What tells free text from names, identifiers and categories.
_SAMPLE_CELLS = 256
_SAMPLE_CHARACTERS = 300
_FEWEST_DISTINCT = 8
_DISTINCT_SHARE = 0.2  # Cells that repeat more are categories, however long they are.
_PHRASE, _SENTENCE = 3, 6  # In words.
_UNCAPITALISED_SHARE = 0.25  # Names and addresses are phrases too, but all in capitals.
# Thai, Lao, Burmese, Khmer, kana and Han put no spaces between words.
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
_WORDS_IN_AN_UNSPACED_CHARACTER = 2 / 3
_WORD = re.compile(r"(?:^|\s)[^\w\s]{0,2}([^\W\d_]\S+)")
_BASES = frozenset("acgtun")


class ColumnSurvey:
    """Looks through one column in batches. `what` names it, and `remedy` ends a refusal."""

    def __init__(self, what: str, remedy: str) -> None:
        self._what, self._remedy = what, remedy
        self._counts: collections.Counter[str] = collections.Counter()
        # The first cell of each kind. "." and "," are numbers that only that mark explains.
        self._first: dict[str, PlacedCell] = {}
        self._numbers: set[float] = set()
        self._words: set[str] = set()
        self._prose = _ProseSurvey()
        self._unclear_counts: collections.Counter[str] = collections.Counter()

    @property
    def count(self) -> int:
        """How many cells are not missing."""
        return self._counts.total()

    def some_words(self) -> list[str]:
        """The first few distinct cells that are neither plain numbers nor true or false."""
        adorned = [self._first["adorned"].text] if "adorned" in self._first else []
        return [*self._words, *adorned]

    @property
    def marks(self) -> set[str]:
        """The decimal marks that some cell proves."""
        return {".", ","} & self._first.keys()

    def add(self, batch: Cells, rows: Sequence[int]) -> None:
        """Takes cells, and the numbers by which the user knows their rows."""
        # The first few cells usually prove the mark, which opens the fast path to the rest.
        for part in [slice(None)] if self._counts else [slice(4), slice(4, 256), slice(256, None)]:
            values = cells.plain_numbers(batch[part], min(self.marks, default=""))
            if values is None or (np.abs(values) >= _OVERFLOW).any():
                self._add_one_by_one(batch[part], rows[part])
                continue
            values = values[~np.isnan(values)]
            self._counts["number"] += len(values)
            if len(self._numbers) < _MANY_VALUES:
                self._numbers.update(np.unique(values)[:_MANY_VALUES].tolist())

    def is_categorical(self) -> bool:
        """Whether the column is substantially text."""
        words = self._counts["word"]
        if not words or (len(self._words) <= 2 and len(self._numbers) >= _MANY_VALUES):
            return False
        return words + self._counts["boolean"] > _FEW_WORDS * self._counts.total()

    def is_prose(self) -> bool:
        """Whether the column is free text."""
        return self.is_categorical() and self._prose.is_prose(self.count)

    def holds_times(self) -> bool:
        """Whether most of its words are times of day or dates."""
        times = sum(bool(_TIME.fullmatch(word) or dates.readings(word)) for word in self._words)
        return 2 * times > len(self._words)

    def warnings(self) -> list[str]:
        """What is doubtful about the type that `is_categorical` chose."""
        if not self._counts.total():
            return [f"{self._what} has no values."]
        if self.is_categorical() and 2 * self._counts["number"] >= self._counts.total():
            doubt = (
                "is read as categories, though it holds mostly numbers, because of cells such as "
                f"{self._first['word']}. If they mean a missing value, empty them."
            )
        elif len(self._words) >= _MANY_VALUES and all(map(_HAS_NUMBER.search, self._words)):
            doubt = (
                f"is read as categories, such as {self._first['word']}. If those are quantities or "
                "dates, write them as plain numbers."
            )
        elif twins := similar_names(sorted(self._words)):
            doubt = (
                "has categories that differ only in letter case or Unicode form: "
                f"{quote_all(twins, 8)}. They are kept apart. If they mean the same, spell them "
                "alike."
            )
        else:
            return []
        return [f"{self._what} {doubt}"]

    def check_numbers(self) -> None:
        """Refuses a column that cannot be read as numbers."""
        strays = [self._first[kind] for kind in ("word", "adorned") if kind in self._first]
        if strays:
            stray = min(strays)
            raise DataError(
                f"{self._what} holds numbers, but {stray} is not a plain number. Correct the cell, "
                f"or empty it if the value is missing. {self._remedy}"
            )
        if "huge" in self._first:
            raise DataError(
                f"{self._what} has {self._first['huge']}, which is infinite or beyond float32. "
                "Correct the cell, or empty it if the value is missing."
            )
        if len(self.marks) == 2:
            raise DataError(
                f"{self._what} mixes decimal points, as {self._first['.']}, with decimal commas, "
                f"as {self._first[',']}. Write all its numbers in one way."
            )

    def decimal_mark(
        self, elsewhere: set[str], separator: str, known: str | None
    ) -> tuple[str | None, list[str]]:
        """The column's mark, if anything shows it, and any warning.

        Args:
            elsewhere: The marks that the other columns prove.
            separator: The table's.
            known: The mark that holds unless the column's own cells prove the other.
        """
        unclear = self._first.get("unclear,") or self._first.get("unclear.")
        if self.marks or known:
            return min(self.marks, default=known), []
        if not unclear:
            return min(elsewhere) if len(elsewhere) == 1 else None, []
        shown = "," if "unclear," in self._first else "."
        # Where commas part the cells, a bare 1.234 is itself evidence of decimal points.
        marks = elsewhere | ({"."} if separator in ("", ",") and shown == "." else set())
        if len(marks) == 1:
            return min(marks), []
        # A fixed format such as %.3f gives every number the mark. Grouping spares those below 1000.
        usual = "," if separator == ";" else "."
        if shown == usual and self._unclear_counts[shown] == self._counts["number"]:
            warning = (
                f"{self._what} is read as numbers with three decimals, such as {unclear}. If that "
                "mark sets off thousands, remove it."
            )
            return shown, [warning]
        raise DataError(
            f"{self._what} has {unclear}, and the file does not show whether that mark sets off "
            "decimals or thousands. Remove the marks if they mean thousands. If they mean "
            f"decimals, add a digit to one of them: {unclear.text.strip()}0."
        )

    def _add_one_by_one(self, batch: Cells, rows: Sequence[int]) -> None:
        for cell, count in cells.distinct_values(batch, rows):
            kinds = self._kinds(cell.text)
            for kind in kinds:
                self._first.setdefault(kind, cell)
            self._counts[kinds[0]] += count
            if kinds[-1].startswith("unclear"):
                self._unclear_counts[kinds[-1].removeprefix("unclear")] += count

    def _kinds(self, cell: str) -> list[str]:
        """What a cell counts as, and then what else it shows."""
        point, comma = cells.number(cell, "."), cells.number(cell, ",")
        value = comma if point is None else point
        if value is None:
            if cell.strip().lower() in cells.BOOLEANS:
                return ["boolean"]
            if cells.is_adorned_number(cell):
                return ["adorned"]
            if len(self._words) < _WORDS_KEPT:
                self._words.add(cell.strip()[:100])
            self._prose.add(cell)
            return ["word"]
        if len(self._numbers) < _MANY_VALUES:
            self._numbers.add(value)
        kinds = ["number"]
        if max(abs(point or 0), abs(comma or 0)) >= _OVERFLOW:
            kinds.append("huge")
        if point is None or comma is None:
            kinds.append("," if point is None else ".")
        elif point != comma:
            kinds.append("unclear," if "," in cell else "unclear.")
        return kinds


class _ProseSurvey:
    """Looks at those cells of a column that are no numbers."""

    def __init__(self) -> None:
        self._sample: set[str] = set()
        self._count = 0

    def add(self, cell: str) -> None:
        """Takes a cell that is the first of its kind in its batch."""
        self._count += 1
        if len(self._sample) < _SAMPLE_CELLS:
            self._sample.add(cell[:_SAMPLE_CHARACTERS])

    def is_prose(self, cells: int) -> bool:
        """Whether a column that has so many filled cells holds free text."""
        distinct = self._count if len(self._sample) == _SAMPLE_CELLS else len(self._sample)
        if distinct < max(_FEWEST_DISTINCT, _DISTINCT_SHARE * cells):
            return False
        if set(filter(str.isalpha, "".join(self._sample).lower())) <= _BASES:
            return False
        length = statistics.fmean(map(_length_in_words, self._sample))
        words = [word for cell in self._sample for word in _WORD.findall(cell)]
        uncapitalised = sum(word[0].islower() for word in words)
        is_phrase = length >= _PHRASE and uncapitalised > _UNCAPITALISED_SHARE * len(words)
        return is_phrase or length >= _SENTENCE


def _length_in_words(cell: str) -> float:
    spaced, unspaced = _UNSPACED.subn(" ", cell)
    return len(_WORD.findall(spaced)) + _WORDS_IN_AN_UNSPACED_CHARACTER * unspaced
