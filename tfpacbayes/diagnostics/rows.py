"""The examples in the one form that all checks read, and which columns only name or count them."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.names import match_names, quote, quote_all
from tfpacbayes.errors import CertificationError

_MOST_TARGETS = 40
_LIKE_A_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uid|uuid|idx|index|key|name|code|no|nr|number|account|phone)$|^id[\W_])"
    r"|[a-z](I[dD]|No|Number)$|#$"
)

_OWN_VALUES = 0.955  # If 5% of the rows are copies, no column that was copied passes this.
_IN_ORDER = 0.98
_MANY_VALUES = 20


class Feature(NamedTuple):
    """A column of `Rows.values`.

    Attributes:
        name: What messages call it.
        categorical: Whether its values have no order.
        is_named: Whether the user gave it that name, and so can name it in an option.
        in_table: Whether it is a column of a table, and no array.
        is_text: Whether it is one of the numbers that stand for a text.
    """

    name: str
    categorical: bool = False
    is_named: bool = False
    in_table: bool = False
    is_text: bool = False


@dataclasses.dataclass(frozen=True)
class Rows:
    """Examples in the order of their file.

    Attributes:
        values: The inputs as [columns, rows], with NaN for a missing one.
        features: What each of those columns is.
        are_pixels: Whether the columns are those of thumbnails, and mean nothing one by one.
        ignored: The columns that the user left out, as numbers in the order of their values.
        y: The labels.
        regression: Whether those are amounts.
        groups: The number of each row's group, if groups are known.
        group_name: The column that they come from.
        in_training: If counted rows are joined with the training data, which rows are of that.
    """

    values: NDArray[np.float32]
    features: tuple[Feature, ...]
    are_pixels: bool
    ignored: dict[str, NDArray[np.float32]]
    y: np.ndarray
    regression: bool
    groups: NDArray[np.intp] | None
    group_name: str | None
    in_training: NDArray[np.bool_] | None = None

    def __len__(self) -> int:
        return len(self.y)

    def only(self, chosen: np.ndarray) -> Rows:
        """The rows at some positions."""
        return dataclasses.replace(
            self,
            values=self.values.take(chosen, axis=1),
            ignored={name: column[chosen] for name, column in self.ignored.items()},
            y=self.y[chosen],
            groups=None if self.groups is None else self.groups[chosen],
            in_training=None if self.in_training is None else self.in_training[chosen],
        )

    def lacks_training_labels(self) -> bool:
        """Whether there is training data whose labels could not be read, and so are all zero."""
        return self.in_training is not None and not self.y[self.in_training].any()

    def units(self) -> NDArray[np.intp]:
        """Numbers what the certificate will take for independent: groups, or else rows."""
        return np.arange(len(self)) if self.groups is None else self.groups

    def targets(self) -> NDArray[np.float32]:
        """The labels as vectors, whose squared distance says how far two disagree."""
        if self.regression:
            # Outliers would leave a comparison to a few rows.
            clipped = np.clip(self.y, *np.quantile(self.y.astype(np.float64), [0.01, 0.99]))
            return standardise(clipped[None]).T
        classes = dense_ranks(self.y) % _MOST_TARGETS
        return np.eye(classes.max() + 1, dtype=np.float32)[classes]


def is_like_a_name(name: str) -> bool:
    """Whether a column is called as those are that name a person or a thing."""
    return bool(_LIKE_A_NAME.search(name))


def named_among(names: Sequence[str], given: Sequence[str], option: str | None = None) -> set[str]:
    """The columns that the user means, in any letter case. With an `option`, all must exist."""
    matches = match_names(given, names)
    for wanted, positions in zip(given, matches, strict=True):
        if option and not positions:
            raise CertificationError(
                f"The model has no input column {quote(wanted)}, for {option}. Its named columns "
                f"are: {quote_all(dict.fromkeys(names))}."
            )
    return {names[position] for positions in matches for position in positions}


def dense_ranks(values: np.ndarray) -> NDArray[np.intp]:
    """Numbers the distinct values in their order, from 0. All NaN are one value, the last."""
    return np.unique(values, return_inverse=True)[1]


def standardise(values: np.ndarray) -> NDArray[np.float32]:
    """Gives each of [columns, rows] mean 0 and variance 1. Missing values take the mean."""
    result = np.zeros(values.shape, np.float32)
    for column, scaled in zip(values, result, strict=True):
        known = ~np.isnan(column)
        present = column[known].astype(np.float64)
        if len(present) and present.min() < present.max():
            scaled[known] = (present - present.mean()) / present.std()
    return result


class ColumnKinds(NamedTuple):
    """For each column, whether it is of each kind.

    Attributes:
        unique: Nearly every row has a value of its own.
        ordered: It has many values, and rises or falls from row to row, as a clock does.
        whole: It holds only integers or categories.
        continuous: It holds numbers with many values.
    """

    unique: NDArray[np.bool_]
    ordered: NDArray[np.bool_]
    whole: NDArray[np.bool_]
    continuous: NDArray[np.bool_]

    def identifiers(self) -> NDArray[np.bool_]:
        """The columns that look like numbers or names given to the rows."""
        return self.ordered | (self.unique & self.whole)


def kinds_of(rows: Rows) -> ColumnKinds:
    """Looks at each column alone."""
    kinds = ColumnKinds(*np.zeros((4, len(rows.features)), bool))
    if rows.are_pixels:
        kinds.continuous[:] = True
        return kinds
    for index, (feature, column) in enumerate(zip(rows.features, rows.values, strict=True)):
        present = column[~np.isnan(column)]
        distinct = len(np.unique(present))
        rises, falls = (present[1:] > present[:-1]).sum(), (present[1:] < present[:-1]).sum()
        kinds.unique[index] = distinct > _OWN_VALUES * len(rows)
        kinds.whole[index] = (present == np.rint(present)).all()
        if distinct >= _MANY_VALUES and not feature.categorical:
            kinds.continuous[index] = True
            kinds.ordered[index] = max(rises, falls) >= _IN_ORDER * (rises + falls)
    return kinds
