"""The geometry of the report's charts, which templates/charts.html draws as tables and SVG."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

_MOST_TICKS = 6

Point = tuple[float, float]


class Bar(NamedTuple):
    """A row of a bar chart: its name, its printed figure, and where its bar ends and starts."""

    name: str
    figure: str
    end: float
    start: float = 0.0
    is_guaranteed: bool = False


@dataclasses.dataclass(frozen=True)
class Axis:
    """From `start` to `end`. A "log" axis is given exponents of ten, and a "count" whole ticks."""

    title: str
    start: float
    end: float
    kind: Literal["number", "share", "count", "log"] = "number"

    @classmethod
    def spanning(
        cls,
        title: str,
        values: Iterable[float],
        kind: Literal["number", "share", "count", "log"] = "number",
    ) -> Axis:
        """With a little room beyond the values, but none below a 0."""
        finite = [value for value in values if math.isfinite(value)] or [0.0]
        low, high = min(finite), max(finite)
        room = 0.04 * (high - low) or 0.04 * abs(high) or 1.0
        end = min(high + room, 1.0) if kind == "share" else high + room
        return cls(title, low - room if low else 0.0, end, kind)

    def position(self, value: float) -> float:
        """From 0 at the start to 1 at the end. What lies outside is put on the edge."""
        return min(1.0, max(0.0, (value - self.start) / (self.end - self.start)))

    def ticks(self) -> list[tuple[float, str]]:
        """Round values, and their labels."""
        low, high = sorted([self.start, self.end])
        least = (high - low) / (_MOST_TICKS - 1)
        if self.kind in ("count", "log"):
            least = max(least, 1)
        power = 10.0 ** math.floor(math.log10(least))
        step = next(power * m for m in (1, 2, 5, 10) if power * m >= least * (1 - 1e-9))
        multiples = range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)
        return [(step * multiple, self._label(step * multiple)) for multiple in multiples]

    def _label(self, value: float) -> str:
        if self.kind == "share":
            return f"{100 * value:g}%"
        if self.kind == "log":
            return f"{10**value:g}" if abs(value) < 4 else f"1e{value:g}"
        for unit, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
            if 10 * unit <= max(abs(self.start), abs(self.end)) < 1e13 and value:
                return f"{value / unit:g}{suffix}"
        return f"{value:g}"


class Mark(NamedTuple):
    """An SVG path, its classes in report.css, and its entry in the legend, if any."""

    path: str
    style: str
    legend: str


class Plot:
    """Marks between two axes. `description` is for readers who cannot see it."""

    WIDTH, HEIGHT = 400, 300
    LEFT, RIGHT, TOP, BOTTOM = 62, 380, 10, 254

    def __init__(self, description: str, x: Axis, y: Axis) -> None:
        self.description, self.x, self.y = description, x, y
        self.marks: list[Mark] = []

    def across(self, value: float) -> float:
        """The horizontal coordinate of a value."""
        return round(self.LEFT + self.x.position(value) * (self.RIGHT - self.LEFT), 1)

    def down(self, value: float) -> float:
        """The vertical coordinate of a value."""
        return round(self.BOTTOM - self.y.position(value) * (self.BOTTOM - self.TOP), 1)

    def line(self, points: Iterable[Point], style: str, legend: str = "") -> None:
        """Joins points."""
        self._add("L".join(self._places(points)), f"line {style}", legend)

    def dots(self, points: Iterable[Point], style: str, legend: str = "") -> None:
        """Each is a stroke of no length, with round ends."""
        self._add("M".join(f"{place}h0" for place in self._places(points)), f"dot {style}", legend)

    def areas(self, outlines: Iterable[Sequence[Point]], style: str, legend: str = "") -> None:
        """Fills polygons."""
        shapes = ("L".join(self._places(outline)) + "Z" for outline in outlines)
        self._add("M".join(shapes), f"area {style}", legend)

    def _places(self, points: Iterable[Point]) -> list[str]:
        return [f"{self.across(x):g} {self.down(y):g}" for x, y in points if math.isfinite(x + y)]

    def _add(self, path: str, style: str, legend: str) -> None:
        if path:
            self.marks.append(Mark(f"M{path}", style, legend))


def box(corner: Point, opposite: Point) -> list[Point]:
    """A rectangle's outline."""
    return [corner, (corner[0], opposite[1]), opposite, (opposite[0], corner[1])]
