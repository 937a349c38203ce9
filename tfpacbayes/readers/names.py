"""Matches the names that users type to those of columns, arrays and folders."""

from __future__ import annotations

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence

from tfpacbayes.data.names import listed, quote, tidy
from tfpacbayes.errors import DataError

_SPLIT = r"(?P<split>train(?:ing)?|test(?:ing)?|val(?:id(?:ation)?)?)"
# Only x and y may touch the split's name, or "interval" and "values" would match.
_SPLIT_FORMS = [
    re.compile(form, re.IGNORECASE)
    for form in (
        rf"{_SPLIT}(?:[-_. ]|(?=[xy]?$))(?P<rest>.*)",
        rf"(?P<rest>.*)[-_. ]{_SPLIT}",
        rf"(?P<rest>[xy]){_SPLIT}",
    )
]


def fold(name: str) -> str:
    """What two spellings of one name have in common."""
    return tidy(name).casefold()


def spelled_alike(names: Iterable[str]) -> list[str]:
    """Those of some distinct names that differ from another only in case or in Unicode form."""
    spellings: dict[str, list[str]] = {}
    for name in names:
        spellings.setdefault(unicodedata.normalize("NFKC", name).casefold(), []).append(name)
    return [name for group in spellings.values() if len(group) > 1 for name in group]


def split_of(name: str) -> tuple[str | None, str]:
    """Parts a name such as x_train into "train", "test", "validation" or None, and the rest."""
    for form in _SPLIT_FORMS:
        match = form.fullmatch(name)
        if match:
            splits = {"tr": "train", "te": "test", "va": "validation"}
            return splits[match["split"][:2].lower()], match["rest"]
    return None, name


class NameFinder:
    """Finds names among those of a file's columns or arrays, which `kind` calls them."""

    def __init__(self, names: Sequence[str], title: object, kind: str) -> None:
        self._names, self._title, self._kind = names, title, kind
        self._folded: dict[str, list[int]] = {}
        for index, name in enumerate(names):
            if name:
                self._folded.setdefault(fold(name), []).append(index)

    def find(self, name: str, wanted_by: str) -> int:
        """The position of `name`. Letter case counts only where two names differ in it alone."""
        found = self._folded.get(fold(name), [])
        found = [index for index in found if self._names[index] == tidy(name)] or found
        if len(found) == 1:
            return found[0]
        if found:
            raise DataError(
                f"{self._title} has several {self._kind}s like {quote(name)}, for {wanted_by}: "
                f"{listed(self._names[index] for index in found)}. Spell it as the file does."
            )
        close = difflib.get_close_matches(fold(name), self._folded, n=1)
        hint = f" Did you mean {quote(self._names[self._folded[close[0]][0]])}?" if close else ""
        raise DataError(
            f"{self._title} has no {self._kind} {quote(name)}, for {wanted_by}. "
            f"Its {self._kind}s are: {listed(filter(None, self._names))}.{hint}"
        )

    def label_among(self, candidates: Iterable[int], usual: Sequence[str]) -> int:
        """The only candidate that has one of the usual names of a label."""
        found = [index for index in candidates if fold(self._names[index]) in usual]
        if len(found) != 1:
            raise DataError(
                f"{self._title} has no obvious label. Which {self._kind} is it? Name it with "
                f"--label=NAME. Its {self._kind}s are: {listed(filter(None, self._names))}."
            )
        return found[0]
