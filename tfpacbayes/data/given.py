"""Types for the examples that users pass."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, TypeAlias, TypeGuard

if TYPE_CHECKING:
    import pandas
    import tensorflow as tf
    from numpy.typing import ArrayLike

# A list or a dict holds several inputs. A dataset holds the labels too.
GivenInputs: TypeAlias = "ArrayLike | Mapping[str, ArrayLike] | pandas.DataFrame | tf.data.Dataset"
# Class numbers, one-hot rows or names.
GivenLabels: TypeAlias = "ArrayLike | None"
# Each example's group, or the name of the DataFrame's column that holds it.
GivenGroups: TypeAlias = "ArrayLike | str | None"


def is_frame(x: object) -> TypeGuard[pandas.DataFrame]:
    """Whether `x` is a DataFrame."""
    return all(hasattr(type(x), name) for name in ("columns", "iloc", "isna"))
