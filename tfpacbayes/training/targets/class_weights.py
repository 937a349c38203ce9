"""Turns `class_weight` into one weight for each class."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from tfpacbayes.data.groups import GroupIds
from tfpacbayes.data.names import listed, name_of
from tfpacbayes.data.sample import NO_CLASSES, Labels
from tfpacbayes.training.targets.groups import row_weights

# The keys are the classes' numbers or names.
ClassWeight: TypeAlias = Mapping[Any, float] | Literal["balanced"] | None


def by_number(
    class_weight: ClassWeight, classes: int, class_names: Sequence[str] | None
) -> ClassWeight:
    """Checks it, and lists every class by its number. One that is not mentioned weighs 1."""
    if class_weight is None:
        return None
    if classes == NO_CLASSES:
        raise ValueError("A regression has no classes. Leave out class_weight.")
    if isinstance(class_weight, str) and class_weight == "balanced":
        return class_weight
    if not isinstance(class_weight, Mapping):
        raise ValueError(
            f'Expected class_weight to be "balanced" or a dict, received {class_weight!r}.'
        )
    given = {_number(key, classes, class_names): value for key, value in class_weight.items()}
    if len(given) < len(class_weight):
        raise ValueError("class_weight has two keys for one class. Give each class once.")
    weights = [given.get(number, 1.0) for number in range(classes)]
    is_valid = all(isinstance(value, numbers.Real) and 0 <= value < math.inf for value in weights)
    if not (is_valid and any(weights)):
        raise ValueError(
            f"Expected class weights that are finite, at least 0 and not all 0, not {weights}."
        )
    return dict(enumerate(map(float, weights)))


def resolved(
    class_weight: ClassWeight, classes: int, labels: Labels | None, groups: GroupIds | None = None
) -> tuple[float, ...] | None:
    """The weights that a result of `by_number` stands for, in training on these labels.

    "balanced" gives each class that occurs the same total, and the examples a mean weight of 1.
    """
    if class_weight is None:
        return None
    if not isinstance(class_weight, str):
        return tuple(class_weight.get(number, 1.0) for number in range(classes))
    if labels is None:
        raise ValueError(
            'class_weight="balanced" needs labels that can be counted before training. Give the '
            "weights as a dict, or pass steps_per_epoch to fit."
        )
    counts = np.bincount(labels, None if groups is None else row_weights(groups), classes)
    each = counts.sum() / np.count_nonzero(counts)
    return tuple(float(each / count) if count else 1.0 for count in counts)


def _number(key: object, classes: int, class_names: Sequence[str] | None) -> int:
    if isinstance(key, numbers.Real | np.bool_) and key in range(classes):
        return int(float(key))
    names = list(class_names or map(str, range(classes)))
    if name_of(key) not in names:
        also = f", or one of {listed(names, 20)}" if class_names else ""
        raise ValueError(
            f"class_weight has the key {key!r}, which is no class. Use a number from 0 to "
            f"{classes - 1}{also}."
        )
    return names.index(name_of(key))
