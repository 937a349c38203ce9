"""The name of a label's class, and the order of the classes."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from tfpacbayes.data.text import listed, tidy
from tfpacbayes.errors import CertificationError

_NUMBER = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?")


def class_names_of(values: Iterable[Any]) -> tuple[str, ...]:
    """The distinct names among labels, sorted: as numbers if all are numbers, or else as text."""
    return in_order(name_of(value) for value in set(as_list(values)))


def name_of(value: Any) -> str:
    """The name of a label's class. 1, 1.0, "1.0" and b"1" all give "1", and None gives ""."""
    if isinstance(value, bytes):
        value = value.decode("utf-8", "backslashreplace")
    # Lone surrogates could be neither printed nor exported.
    text = "" if value is None else str(value).encode("utf-8", "backslashreplace").decode()
    text = tidy(text)
    # "007" and "1e5" may be codes, but no code is written like 1.0 or 1e+05.
    number = as_number(text) if re.search("[.,]|[eE][-+]", text) else None
    return str(int(number)) if number is not None and number.is_integer() else text


def in_order(class_names: Iterable[str]) -> tuple[str, ...]:
    """Sorts the distinct names."""
    numbers = {name: as_number(name) for name in class_names}
    if None in numbers.values():
        return tuple(sorted(numbers))
    return tuple(sorted(numbers, key=lambda name: (numbers[name], name)))


def as_number(text: str) -> float | None:
    """The number that a name spells, if any."""
    return float(text.replace(",", ".")) if len(text) < 40 and _NUMBER.fullmatch(text) else None


def as_list(values: Iterable[Any]) -> list[Any]:
    """Labels as Python values."""
    # Python's own values hash faster than NumPy's, but would print a float32 with false digits.
    if isinstance(values, np.ndarray):
        flat = values.reshape(-1)
        return (flat.astype(str) if flat.dtype.kind == "f" else flat).tolist()
    return list(values)


def checked_names(class_names: Iterable[Any] | None, classes: int) -> tuple[str, ...] | None:
    """Returns one distinct name for each class, or None for no names."""
    if class_names is None:
        return None
    found = tuple(map(name_of, class_names))
    if "" in found or "nan" in found:
        raise CertificationError("A label is missing or empty. Fill it in, or remove its example.")
    if len(set(found)) != len(found) or len(found) != classes:
        raise CertificationError(
            f"The model has {classes} classes, but the labels name {len(set(found))}: "
            f"{listed(found, 20)}. Give its last layer one unit for each class, or name "
            "them all, each once, with class_names=."
        )
    return found
