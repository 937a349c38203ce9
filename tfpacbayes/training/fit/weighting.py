"""What each row weighs in training: by its class, and so that every group counts alike."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data import groups as grouping
from tfpacbayes.data.given import GivenGroups, GivenInputs, is_frame
from tfpacbayes.data.groups import GroupIds
from tfpacbayes.data.names import name_of, quote_all, tidy
from tfpacbayes.data.sample import NO_CLASSES, Labels
from tfpacbayes.data.schema import Schema
from tfpacbayes.errors import CertificationError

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


def weights_of_classes(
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
        also = f", or one of {quote_all(names, 20)}" if class_names else ""
        raise ValueError(
            f"class_weight has the key {key!r}, which is no class. Use a number from 0 to "
            f"{classes - 1}{also}."
        )
    return names.index(name_of(key))


def separate_groups(
    x: GivenInputs, groups: GivenGroups, schema: Schema
) -> tuple[GivenInputs, GroupIds | None]:
    """The features and each example's group. It refuses a model that reads the group's column."""
    features, ids = grouping.take_groups(x, groups)
    if not (isinstance(groups, str) and is_frame(x)):
        return features, ids
    read = [name for name, _ in schema.columns or schema.inputs or ()] or schema.frame_columns
    width = math.prod(schema.input_shape or ())
    if {groups, tidy(groups)} & set(read) if read else width == x.shape[1]:
        raise CertificationError(
            f"The network takes the column {groups!r} as an input, but the group is never a "
            f"feature: new groups have new names. Build it for frame.drop(columns={groups!r})."
        )
    return features, ids


def row_weights(groups: NDArray[Any]) -> NDArray[np.float64]:
    """Weights of mean 1 that give every group the same total."""
    _, positions, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return np.asarray(len(groups) / (len(sizes) * sizes[positions]))


def one_epoch(weights: NDArray[np.float64], rng: np.random.Generator) -> NDArray[np.intp]:
    """As many rows as there are, each as often as its weight says, rounded up or down at random."""
    order = rng.permutation(len(weights))
    marks = np.arange(len(weights)) + rng.random()
    return order[np.searchsorted(np.cumsum(weights[order]), marks).clip(max=len(weights) - 1)]
