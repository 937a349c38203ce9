"""The shape of the Observer's record. Its size does not grow with the number of examples."""

from __future__ import annotations

from typing import TypedDict

ABSTAINED = -1  # In place of a predicted class.


class OfAClass(TypedDict):
    """The counts are rows. With groups, the shares are means over groups, as the bounds are.

    All but `abstained` are about the best guess, whether or not it was given as an answer.
    """

    name: str
    count: int
    found: int
    abstained: int
    recall: float | None
    precision: float | None


class Series(TypedDict):
    """A measure at each threshold of a curve, and the number of units that it rests on there."""

    measure: str
    setting: int | None
    values: list[float | None]
    counts: list[float]


class Curve(TypedDict):
    """What other thresholds would give. The first two series are the trade-off.

    `of` is the class that the threshold is about, or None if it is one for abstaining. `chosen`
    has those two measures for the exported predictor.
    """

    of: int | None
    thresholds: list[float]
    series: list[Series]
    chosen: list[float | None]


class Group(TypedDict):
    """One counted group."""

    name: str
    count: int
    error: float


class Groups(TypedDict):
    """How many groups there are, the worst ones, and how many have each twentieth of error."""

    count: int
    worst: list[Group]
    histogram: list[int]


class Values(TypedDict):
    """A regression's misses on all the examples, and a random few of its predictions."""

    mean_miss: float
    median_miss: float
    true: list[float]
    predicted: list[float]


class Observed(TypedDict, total=False):
    """Each part is there only where it applies.

    `confusion` has the fullest cells, each as the true class, the answer and the count of rows.
    """

    rows: int
    classes: list[OfAClass]
    confusion: list[list[int]]
    curve: Curve
    groups: Groups
    values: Values
