"""The name of a label's class."""

from __future__ import annotations

import re

from tfpacbayes.data.text import tidy

_NUMBER = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?")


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
