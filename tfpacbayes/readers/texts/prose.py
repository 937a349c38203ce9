"""Tells free text from names, identifiers and categories, by its cells alone."""

from __future__ import annotations

import re
import statistics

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


class ProseSurvey:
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
