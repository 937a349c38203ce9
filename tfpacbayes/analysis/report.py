"""What analysis.json holds. The plots and the summary read the same records."""

from __future__ import annotations

from typing import Any, TypedDict

Estimate = dict[str, Any]  # As `ComplexityEstimate.to_json` writes it.


class _Measured(TypedDict, total=False):
    sensitivity: float
    mean_loss: float
    mean_squared_gradient_norm: float
    estimate: Estimate


class Scale(_Measured):
    """One prior scale. Where the network overflowed, nothing was measured."""

    stddev: float
    regime: str
    overflow: bool


class LambdaCurve(TypedDict):
    """The estimate of C against lambda at one scale, and the `v`, `c` and `slack` of its fit."""

    stddev: float
    estimates: list[Estimate]
    sub_gamma: dict[str, float]


class NetworkReport(TypedDict):
    """The scan of one network."""

    parameters: int
    suggested_range: tuple[float, float] | None
    scales: list[Scale]
    lambdas: LambdaCurve


class Report(TypedDict):
    """The settings of an analysis, and the scan of each network by its name."""

    format_version: int
    data: str
    sample_size: int
    examples: int
    input_divisor: float
    draws: int
    centered: bool
    seed: int
    networks: dict[str, NetworkReport]
