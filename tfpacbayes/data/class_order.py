"""Which classes a model has, and in which order, as labels or the user name them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tfpacbayes.data.conventions import LabelType
from tfpacbayes.data.given import GivenInputs, GivenLabels
from tfpacbayes.data.names import as_number, name_of, quote_all
from tfpacbayes.data.packing import has_text_labels, is_text, only_one
from tfpacbayes.data.sample import NO_CLASSES, is_dataset
from tfpacbayes.errors import CertificationError


def names_among(x: GivenInputs, y: GivenLabels, classes: int) -> tuple[str, ...] | None:
    """The sorted names of the classes, if the labels are text."""
    if is_dataset(x) and has_text_labels(x):
        if x.cardinality() == -1:
            raise CertificationError("An endless dataset hides its classes. Pass class_names=.")
        labels: set[bytes] = set()
        for batch in x.map(lambda *pair: only_one(pair[1])).as_numpy_iterator():
            labels.update(np.ravel(batch))
        return check_class_names(class_names_of(labels), classes)
    y = only_one(y)
    return check_class_names(class_names_of(np.asarray(y)), classes) if is_text(y) else None


def class_names_of(values: Iterable[object]) -> tuple[str, ...]:
    """The distinct names among labels, sorted: as numbers if all are numbers, or else as text."""
    return in_order(name_of(value) for value in set(as_list(values)))


def in_order(class_names: Iterable[str]) -> tuple[str, ...]:
    """Sorts the distinct names."""
    numbers = {name: as_number(name) for name in class_names}
    if None in numbers.values():
        return tuple(sorted(numbers))
    return tuple(sorted(numbers, key=lambda name: (numbers[name], name)))


def label_type_of(class_names: Sequence[str]) -> LabelType:
    """The type of the labels in a file that stores none. 007 and 1e5 are text."""
    if sorted(name.lower() for name in class_names) == ["false", "true"]:
        return "bool"
    if all(re.fullmatch("0|-?[1-9][0-9]{0,17}", name) for name in class_names):
        return "int"
    numbers = [as_number(name) for name in class_names]
    is_plain = all(re.fullmatch("-?(0|[1-9][0-9]*)([.,][0-9]+)?", name) for name in class_names)
    are_distinct = len(set(numbers) - {None}) == len(numbers)
    return "float" if is_plain and are_distinct and max(map(len, class_names)) < 16 else "text"


def typed_labels(class_names: Sequence[str], label_type: LabelType | None) -> np.ndarray:
    """Each class as the training data had it."""
    found = label_type_of(class_names)
    if label_type in (None, "text") or found == "text":
        return np.array(class_names)
    if found == "bool":
        return np.array([name.lower() == "true" for name in class_names])
    if found == "float":
        return np.array([as_number(name) for name in class_names])
    return np.array([int(name) for name in class_names], bool if label_type == "bool" else np.int64)


def as_list(values: Iterable[object]) -> list[Any]:
    """Labels as Python values."""
    # Python's own values hash faster than NumPy's, but would print a float32 with false digits.
    if isinstance(values, np.ndarray):
        flat = values.reshape(-1)
        return (flat.astype(str) if flat.dtype.kind == "f" else flat).tolist()
    return list(values)


def check_class_names(class_names: Iterable[object] | None, classes: int) -> tuple[str, ...] | None:
    """Returns one distinct name for each class, or None for no names."""
    if class_names is None:
        return None
    if classes == NO_CLASSES:
        raise CertificationError(
            "A regression needs numbers as labels, and takes no text and no class_names."
        )
    found = tuple(map(name_of, class_names))
    if "" in found or "nan" in found:
        raise CertificationError("A label is missing or empty. Fill it in, or remove its example.")
    if len(set(found)) != len(found) or len(found) != classes:
        raise CertificationError(
            f"The model has {classes} classes, but the labels name {len(set(found))}: "
            f"{quote_all(found, 20)}. Give its last layer one unit for each class, or name "
            "them all, each once, with class_names=."
        )
    return found
