"""The shapes of the stages' JSON records that the report reads."""

from __future__ import annotations

from typing import TypedDict


class Histogram(TypedDict):
    """As from `numpy.histogram`."""

    counts: list[int]
    edges: list[float]


class Histograms(TypedDict):
    """One kernel's posterior."""

    means: Histogram
    log10_stddevs: Histogram


class LayerSparsity(TypedDict):
    """One kernel under a spike-and-slab prior. The slab's scale is after division by √fan-in."""

    weights: int
    on_spike: int
    spike_stddev: float
    slab_stddev: float


class Scan(TypedDict):
    """The sensitivity to the input at each scale of the prior; None where it overflowed."""

    stddevs: list[float]
    sensitivities: list[float | None]
    usable: list[float]
    examples: int
    draws: int


class Unavailable(TypedDict):
    """Why there is no scan."""

    unavailable: str


class Inspection(TypedDict):
    """The Analyzer's record. Layers go by their names."""

    histograms: dict[str, Histograms]
    scan: Scan | Unavailable


class TestError(TypedDict):
    """The Tester's record."""

    error: float
    count: int


class _Scores(TypedDict, total=False):
    bound: float
    error: float
    kl_over_n: float
    tolerance: float


class Trial(_Scores):
    """One trial of a search. It has scores unless it failed."""

    id: str
    values: dict[str, float | int | str | bool]
    failure: str | None
