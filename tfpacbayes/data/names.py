"""Users' names, cells and labels, as they are compared and shown in messages."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from tfpacbayes.errors import CertificationError

_NUMBER = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?")


def tidy(name: str) -> str:
    """Drops the spaces around a name, and joins the accents that macOS stores apart."""
    return unicodedata.normalize("NFC", name.strip())


def fold(name: str) -> str:
    """What two spellings of one name have in common."""
    return tidy(name).casefold()


def match_names(wanted: Iterable[str], names: Sequence[str]) -> list[list[int]]:
    """For each name that a user has typed, the positions of the `names` that it may mean.

    Letter case and spaces count only where two names differ in them alone.
    """
    by_fold: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        by_fold.setdefault(fold(name), []).append(position)
    found = []
    for name in wanted:
        alike = by_fold.get(fold(name), [])
        same_case = [position for position in alike if tidy(names[position]) == tidy(name)]
        exact = [position for position in same_case if names[position] == name]
        found.append(exact or same_case or alike)
    return found


def quote(text: str) -> str:
    """Shows a name or a cell of any length in a message."""
    return repr(text if len(text) <= 60 else f"{text[:57]}...")


def quote_all(names: Iterable[str], most: int = 40) -> str:
    """Shows any number of names in a message."""
    names = list(names)
    if len(names) <= most:
        return ", ".join(map(quote, names)) or "none"
    # The last one too, as that is where labels tend to be.
    return f"{quote_all(names[: most - 1])}, ... {quote(names[-1])} ({len(names):,} in all)"


def name_of(value: object) -> str:
    """The name of a label's class. 1, 1.0, "1.0" and b"1" all give "1", and None gives ""."""
    if isinstance(value, bytes):
        value = value.decode("utf-8", "backslashreplace")
    # Lone surrogates could be neither printed nor exported.
    text = "" if value is None else str(value).encode("utf-8", "backslashreplace").decode()
    text = tidy(text)
    # "007" and "1e5" may be codes, but no code is written like 1.0 or 1e+05.
    number = as_number(text) if re.search("[.,]|[eE][-+]", text) else None
    return str(int(number)) if number is not None and number.is_integer() else text


def as_number(text: str) -> float | None:
    """The number that a name spells, if any."""
    return float(text.replace(",", ".")) if len(text) < 40 and _NUMBER.fullmatch(text) else None


def class_number(given: object, names: Sequence[str] | None, classes: int) -> int:
    """The class that a name stands for, or a number where the classes are not named by numbers."""
    name = name_of(given)
    known = list(names or map(str, range(classes)))
    if name in known:
        return known.index(name)
    alike = [number for number, other in enumerate(known) if other.casefold() == name.casefold()]
    if len(alike) == 1:  # pandas reads TRUE as True.
        return alike[0]
    is_position = isinstance(given, int | np.integer | np.bool_) and 0 <= given < classes
    if is_position and not (names and any(as_number(other) is not None for other in names)):
        return int(given)  # type: ignore[call-overload]
    raise CertificationError(f"There is no class {name!r}. The classes are {quote_all(known, 20)}.")
