"""The page's charts, as inline SVG. They use no pyplot, so they need no display."""

from __future__ import annotations

import functools
import io
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Concatenate, NamedTuple, ParamSpec

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.report import history
from tfpacbayes.report.records import ClassTally, Curve, GradientScan, Histogram, Misses

# The first three are those of report.css.
_GUARANTEED, _OBSERVED, _MISSED, _FILL, _INK = "#1a5fb4", "#5b6573", "#c05621", "#98a1ad", "#445060"
_STYLE = {
    "svg.fonttype": "none",  # Text stays text, which can be searched and read aloud.
    "svg.hashsalt": "tfpacbayes",  # The same run gives the same page.
    "text.parse_math": False,
    "font.size": 9.5,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8a93a0",
    "axes.formatter.useoffset": False,
    "grid.color": "#e4e8ed",
    "legend.frameon": False,
    "lines.markersize": 3.5,
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], _INK),
}
_NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])
_MOST_EPOCHS_WITH_DOTS = _MOST_LINES = 30

Data = ParamSpec("Data")


class Chart(NamedTuple):
    """An <svg> element, and a `description` for readers who cannot see it."""

    description: str
    svg: str


def _chart(draw: Callable[Concatenate[Axes, Data], str]) -> Callable[Data, Chart]:
    """Gives fresh axes to a function that draws on them and returns a description."""

    @functools.wraps(draw)
    def chart(*args: Data.args, **kwargs: Data.kwargs) -> Chart:
        with style.context(["default", _STYLE]):  # Whatever style the user has set.
            figure = Figure(layout="constrained")
            axes = figure.subplots()
            axes.locator_params(nbins=5)
            description = draw(axes, *args, **kwargs)
            entries = len(axes.get_legend_handles_labels()[1])
            if entries:
                figure.legend(loc="outside lower center")
            figure.set_size_inches(4.4, 3.2 + 0.2 * entries)  # So that the axes keep their size.
            file = io.StringIO()
            figure.savefig(file, format="svg", transparent=True, metadata=_NO_METADATA)
        svg = file.getvalue()
        return Chart(description, svg[svg.index("<svg") :])

    return chart


bound_terms, kl_by_layer = _chart(history.bound_terms), _chart(history.kl_by_layer)


@_chart
def trade_off(
    axes: Axes, certificate: Certificate, curve: Curve, classes: Sequence[ClassTally]
) -> str:
    """The curve, the exported model's point on it, and the corner that is certified."""
    stated = {g.measure: g for g in certificate.guarantees if g.setting == curve.favoured}
    across, up = (stated.get(measure) for measure in curve.measures)
    if across and up:
        axes.fill_between(
            [across.bound, 1],
            up.bound,
            float(up.at_least),
            facecolor=(_GUARANTEED, 0.15),
            edgecolor=_GUARANTEED,
            label="Guaranteed: new data lies in here",
        )
        axes.plot(across.bound, up.bound, "o", color=_GUARANTEED, markersize=8, clip_on=False)
    label = "Target"
    for guarantee, line in ((across, axes.axvline), (up, axes.axhline)):
        if guarantee and guarantee.target:
            line(guarantee.target, color="black", linestyle="--", linewidth=0.8, label=label)
            label = ""
    points = np.reshape(curve.points(), (-1, 2)).T
    axes.plot(*points, color=_OBSERVED, clip_on=False, label="Observed at other thresholds")
    x, y = curve.chosen
    if x is not None:
        # Without a single prediction there is no precision, and the point lies on the axis.
        label = "Observed for this model"
        axes.plot(x, y or 0, "o", color=_MISSED, markersize=8, clip_on=False, label=label)
    axes.xaxis.set_major_formatter(_percent)
    axes.yaxis.set_major_formatter(_percent)
    if curve.favoured is None:
        axes.set(
            xlim=(0, 1), ylim=(0, None), xlabel="share answered", ylabel="error on its answers"
        )
        return "Error against the share answered"
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="recall", ylabel="precision")
    return f"Precision against recall of {classes[curve.favoured].name}"


@_chart
def predictions(axes: Axes, misses: Misses, tolerance: float) -> str:
    """Predicted against true values, with the band of the tolerance."""
    true, predicted = np.array(misses.true), np.array(misses.predicted)
    missed = np.abs(true - predicted)
    # One wild prediction must not squeeze all others into a corner, so it is put on the edge.
    shown = np.append(true, predicted[missed <= np.ptp(true)])
    room = 0.04 * np.ptp(shown) or 1.0
    ends = np.array([shown.min() - room, shown.max() + room])
    axes.fill_between(
        ends,
        ends - tolerance,
        ends + tolerance,
        facecolor=(_GUARANTEED, 0.15),
        edgecolor=_GUARANTEED,
        label=f"The tolerance of {tolerance:g}",
    )
    for rows, colour, label in (
        (missed <= tolerance, _OBSERVED, "Observed within it"),
        (missed > tolerance, _MISSED, "Beyond it"),
    ):
        axes.plot(true[rows], predicted[rows].clip(*ends), ".", color=colour, label=label)
    axes.set(xlim=ends, ylim=ends, xlabel="true value", ylabel="predicted value")
    axes.ticklabel_format(scilimits=(-3, 4))
    return "Predicted against true values"


@_chart
def group_errors(axes: Axes, counts: Sequence[int], bound: float) -> str:
    """How the error is spread over the groups."""
    axes.stairs(
        counts, np.linspace(0, 1, len(counts) + 1), fill=True, color=_FILL, label="Observed"
    )
    axes.axvline(bound, color=_GUARANTEED, label="Guaranteed: their mean is left of this")
    axes.set(xlim=(0, 1), xlabel="a group's error", ylabel="groups")
    axes.xaxis.set_major_formatter(_percent)
    axes.locator_params("y", integer=True)
    return "How many groups have each error"


@_chart
def by_epoch(axes: Axes, title: str, values: Sequence[float]) -> str:
    """One line."""
    marker = "o" if len(values) <= _MOST_EPOCHS_WITH_DOTS else ""
    axes.plot(range(1, len(values) + 1), values, marker=marker, color=_OBSERVED)
    axes.update_datalim([(0, 0)])
    axes.autoscale_view()
    axes.set(xlim=(0, None), xlabel="epoch", ylabel=title)
    axes.locator_params("x", integer=True)
    return f"The {title} after each epoch"


@_chart
def pruning(axes: Axes, tried: Sequence[tuple[int, float]], certified: float) -> str:
    """The bound against the weights kept."""
    label = "Estimated, after each stage of pruning"
    axes.plot(*zip(*tried, strict=True), "o-", color=_OBSERVED, label=label)
    axes.axhline(certified, color=_GUARANTEED, label="Certified")
    axes.set(xlim=(0, None), xlabel="weights and biases kept", ylabel="error bound")
    axes.locator_params("x", integer=True)
    axes.yaxis.set_major_formatter(_percent)
    return "The bound against the number of weights kept"


@_chart
def weights(axes: Axes, histogram: Histogram) -> str:
    """On a logarithmic scale, so that a few large weights show."""
    axes.stairs(histogram.counts, histogram.edges, fill=True, color=_FILL)
    axes.set(yscale="log", ylim=(0.6, max(10, 1.6 * max(histogram.counts))))
    axes.set(xlabel=histogram.of, ylabel="weights")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    return f"A histogram of the posterior's {histogram.of}"


@_chart
def gradient_scan(axes: Axes, scan: GradientScan) -> str:
    """The sensitivity at each scale of the prior."""
    axes.axhspan(*scan.usable, color=_FILL, alpha=0.25, label="Neither vanishing nor exploding")
    axes.loglog(scan.stddevs, [s or np.nan for s in scan.sensitivities], "o-", color=_OBSERVED)
    axes.set(xlabel="prior standard deviation", ylabel="sensitivity to the input")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    return "Sensitivity to the input against the prior's standard deviation"


@_chart
def evidence(axes: Axes, names: Iterable[str], batches: Sequence[Mapping[str, float]]) -> str:
    """A monitor's evidence after each batch, where 1 raises the alarm. The strongest are named."""
    lines = {name: [0, *(batch.get(name, 0) for batch in batches)] for name in names}
    colours = [_MISSED, _GUARANTEED, "#23804a", "#813d9c"]
    for name in sorted(lines, key=lambda name: -max(lines[name]))[:_MOST_LINES]:
        is_named = colours and (any(lines[name]) or len(lines) == 1)
        label, colour = (textwrap.fill(name, 55), colours.pop(0)) if is_named else ("", _FILL)
        shown = np.minimum(lines[name], 2)
        axes.plot(shown, color=colour, label=label, clip_on=False, zorder=3 if label else 2)
    axes.axhline(1, color="black", linestyle="--", linewidth=0.8)
    axes.set_yticks([0, 1, 2], ["none", "alarm", "twice that\nor more"])
    axes.set(xlim=(0, len(batches)), ylim=(0, 2), xlabel="batch", ylabel="evidence")
    axes.locator_params("x", integer=True)
    return "The evidence after each batch"


def _percent(value: float, _: float) -> str:
    return f"{100 * value:g}%"
