"""Users' names, cells and labels, as they are compared and shown in messages."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable

_NUMBER = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?")
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{4}|\d{6})?")


def tidy(name: str) -> str:
    """Drops the spaces around a name, and joins the accents that macOS stores apart."""
    return unicodedata.normalize("NFC", name.strip())


def fold(name: str) -> str:
    """What two spellings of one name have in common."""
    return tidy(name).casefold()


def similar_names(names: Iterable[str]) -> list[str]:
    """Those of some distinct names that differ from another only in case or in Unicode form."""
    spellings: dict[str, list[str]] = {}
    for name in names:
        spellings.setdefault(unicodedata.normalize("NFKC", name).casefold(), []).append(name)
    return [name for group in spellings.values() if len(group) > 1 for name in group]


def quote(text: str) -> str:
    """Shows a name or a cell of any length in a message."""
    return repr(text if len(text) <= 60 else f"{text[:57]}...")


def listed(names: Iterable[str], most: int = 40) -> str:
    """Shows any number of names in a message."""
    names = list(names)
    if len(names) <= most:
        return ", ".join(map(quote, names)) or "none"
    # The last one too, as that is where labels tend to be.
    return f"{listed(names[: most - 1])}, ... {quote(names[-1])} ({len(names):,} in all)"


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


def are_compact_dates(numbers: Iterable[int]) -> bool:
    """Whether integers are all dates written as 20240301, with or without a time of day."""
    return all(_COMPACT_DATE.fullmatch(str(number)) for number in numbers)
