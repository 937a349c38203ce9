"""The charts of what the Observer has recorded."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.pipeline.observing.records import ABSTAINED, Curve, Groups, OfAClass, Values
from tfpacbayes.pipeline.report.plots import Axis, Bar, Plot, Point, box

_MOST_CLASSES_IN_A_TABLE = 12
_MOST_CLASSES_IN_A_MAP = 100
_COMMONEST_MISTAKES = 12
# A cell's shade is the number of these that its share of the true class reaches.
_SHADES = (0.0, 0.05, 0.2, 0.5, 0.8)


class Cell(NamedTuple):
    """Of the confusion matrix."""

    rows: int
    shade: int
    kind: str


def confusion(
    cells: Sequence[Sequence[int]], classes: Sequence[OfAClass], abstains: bool
) -> dict[str, object]:
    """A table for few classes. For more, the commonest mistakes, and a map while one is legible."""
    counts = {(true, answer): count for true, answer, count in cells}
    names = [one["name"] for one in classes]

    def cell(true: int, answer: int) -> Cell:
        rows = counts.get((true, answer), 0)
        shade = sum(rows >= least * classes[true]["count"] for least in _SHADES) if rows else 0
        return Cell(rows, shade, {true: "right", ABSTAINED: "abstained"}.get(answer, "wrong"))

    found: dict[str, object] = {"names": names, "abstains": abstains, "table": None, "map": None}
    if len(classes) <= _MOST_CLASSES_IN_A_TABLE:
        answers = [*range(len(classes)), *[ABSTAINED] * abstains]
        table = [[cell(true, answer) for answer in answers] for true in range(len(classes))]
        return {**found, "table": table, "mistakes": []}
    if len(classes) <= _MOST_CLASSES_IN_A_MAP:
        found["map"] = _map({place: cell(*place) for place in counts}, len(classes), abstains)
    mistakes = [
        (names[true], names[answer], count, classes[true]["count"])
        for true, answer, count in cells
        if answer not in (true, ABSTAINED)
    ]
    return {**found, "mistakes": mistakes[:_COMMONEST_MISTAKES]}


def _map(cells: dict[tuple[int, int], Cell], classes: int, abstains: bool) -> Plot:
    title = "answer, by number" + ("; the last is none" if abstains else "")
    plot = Plot(
        "The confusion matrix as a map",
        Axis(title, -0.5, classes + abstains - 0.5, "count"),
        Axis("true class, by number", classes - 0.5, -0.5, "count"),
    )
    squares: dict[str, list[list[Point]]] = {}
    for (true, answer), cell in cells.items():
        column = classes if answer == ABSTAINED else answer
        square = box((column - 0.5, true - 0.5), (column + 0.5, true + 0.5))
        squares.setdefault(f"{cell.kind} shade-{cell.shade}", []).append(square)
    for style, outlines in squares.items():
        plot.areas(outlines, style)
    return plot


def trade_off(certificate: Certificate, curve: Curve, classes: Sequence[OfAClass]) -> Plot:
    """The curve, the exported model's point on it, and the corner that is certified."""
    across, up = curve["series"][:2]
    pairs = zip(across["values"], up["values"], strict=True)
    points = list(dict.fromkeys((x, y) for x, y in pairs if x is not None and y is not None))
    drawn = (across["measure"], up["measure"])
    stated = {(g.measure, g.setting): g for g in certificate.guarantees if g.measure in drawn}
    first, second = (stated.get((one["measure"], one["setting"])) for one in (across, up))
    if curve["of"] is None:
        marked = [second.bound, second.target or 0] if second else []
        errors = Axis.spanning(
            "error on its answers", [0, *marked, *(y for _, y in points)], "share"
        )
        plot = Plot(
            "Error against the share answered", Axis("share answered", 0, 1, "share"), errors
        )
    else:
        plot = Plot(
            f"Precision against recall of {classes[curve['of']]['name']}",
            Axis("recall", 0, 1, "share"),
            Axis("precision", 0, 1, "share"),
        )
    if first and second:
        corner, ideal = (first.bound, second.bound), (1.0, float(second.at_least))
        plot.areas([box(corner, ideal)], "guaranteed", "Guaranteed: new data lies in here")
        plot.dots([corner], "guaranteed")
    if first and first.target:
        plot.line([(first.target, 0), (first.target, 1)], "target", "Target")
    if second and second.target:
        legend = "" if first and first.target else "Target"
        plot.line([(0, second.target), (1, second.target)], "target", legend)
    plot.line(points, "observed", "Observed at other thresholds")
    x, y = curve["chosen"]
    if x is not None:
        # Without a single prediction there is no precision, and the point lies on the axis.
        plot.dots([(x, y or 0)], "chosen", "Observed for this model")
    return plot


def predictions(values: Values, tolerance: float) -> Plot:
    """Predicted against true values, with the band of the tolerance."""
    points = list(zip(values["true"], values["predicted"], strict=True))
    # One wild prediction must not squeeze all others into a corner.
    reach = max(values["true"]) - min(values["true"])
    near = [y for x, y in points if abs(y - x) <= reach]
    x = Axis.spanning("true value", [*values["true"], *near])
    plot = Plot("Predicted against true values", x, Axis("predicted value", x.start, x.end))
    low, high = x.start, x.end
    above = [(low, low), (low, low + tolerance), (high - tolerance, high), (high, high)]
    band = [*above, (high, high - tolerance), (low + tolerance, low)]
    plot.areas([band], "guaranteed", f"The tolerance of {tolerance:g}")
    plot.dots([(a, b) for a, b in points if abs(a - b) <= tolerance], "small", "Observed within it")
    plot.dots([(a, b) for a, b in points if abs(a - b) > tolerance], "small missed", "Beyond it")
    return plot


def groups(seen: Groups, bound: float) -> dict[str, object]:
    """The worst groups, and if they are not all, how the error is spread over the groups."""
    bars = [
        Bar(f"{one['name']} ({one['count']:,})", f"{one['error']:.1%}", one["error"])
        for one in seen["worst"]
    ]
    if seen["count"] == len(bars):
        return {"count": seen["count"], "bars": bars, "plot": None}
    counts, width = seen["histogram"], 1 / len(seen["histogram"])
    plot = Plot(
        "How many groups have each error",
        Axis("a group's error", 0, 1, "share"),
        Axis.spanning("groups", [0, *counts], "count"),
    )
    columns = [box((i * width, 0), ((i + 1) * width, count)) for i, count in enumerate(counts)]
    plot.areas(columns, "observed", "Observed")
    top = math.ceil(plot.y.end)
    plot.line([(bound, 0), (bound, top)], "guaranteed", "Guaranteed: their mean is left of this")
    return {"count": seen["count"], "bars": bars, "plot": plot}
