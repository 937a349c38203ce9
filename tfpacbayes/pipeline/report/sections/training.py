"""The training that made the exported model."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Literal, cast

import numpy as np

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.pipeline.artifacts import Findings
from tfpacbayes.pipeline.report.plots import Axis, Bar, Plot, box
from tfpacbayes.pipeline.report.records import Histogram, Inspection, Scan, Trial

_MOST_EPOCHS_WITH_DOTS = 30


def learner(findings: Findings, certificate: Certificate) -> dict[str, object] | None:
    """How a default learner found the network, on the training side."""
    found = findings.trained.learner if findings.trained else None
    if found is None:
        return None
    groups, history = findings.examples.arrays().groups, found["history"]
    unit = "examples" if groups is None else "groups"
    curve = zip(history.get("rows", ()), history.get("validation_error", ()), strict=True)
    losses = history.get("loss")
    return {
        "size": found["size"],
        "total": findings.examples.record["count"] if groups is None else len(np.unique(groups)),
        "unit": unit,
        "curve": [Bar(f"{size:,.0f} {unit}", f"{error:.2%}", error) for size, error in curve],
        "curve_is_balanced": groups is None and certificate.decision.rule == "threshold",
        "losses": _by_epoch("training loss", {"observed": ("", losses)}) if losses else None,
        "trials": trials(found["trials"], "error"),
    }


def posterior(findings: Findings, certificate: Certificate) -> dict[str, object] | None:
    """The sections about a posterior, if the certificate is about one."""
    if findings.analysis is None or findings.trained is None:
        return None
    inspection = cast(Inspection, findings.analysis.record)
    history, scan = findings.trained.record["history"], inspection["scan"]
    # After a default learner, the posterior hardly leaves the network that was learned.
    has_moved = bool(history) and findings.trained.learner is None
    return {
        "curves": _curves(history) if has_moved else [],
        "divergences": [Bar(name, f"{kl:,.2f} nats", kl) for name, kl in certificate.kl_by_layer],
        "is_one_draw": certificate.deterministic,
        "histograms": {
            layer: [
                _histogram("mean", found["means"]),
                _histogram("log₁₀ standard deviation", found["log10_stddevs"]),
            ]
            for layer, found in inspection["histograms"].items()
        },
        "scan": scan,
        "scan_plot": None if "unavailable" in scan else _scan(scan),
    }


def pruning(findings: Findings, certificate: Certificate) -> Plot | None:
    """The bound against the weights kept, if the exported model is pruned."""
    tried = findings.trained and findings.trained.record.get("bound_by_weights")
    if not tried or not certificate.classes:  # A regression's estimate is fixed by its target.
        return None
    sizes, bounds = zip(*tried, strict=True)
    plot = Plot(
        "The bound against the number of weights kept",
        Axis.spanning("weights and biases kept", [0, *sizes], "count"),
        Axis.spanning("error bound", [*bounds, certificate.error_bound], "share"),
    )
    plot.line(tried, "observed", "Estimated, after each stage of pruning")
    plot.dots(tried, "small observed")
    plot.line(
        [(0, certificate.error_bound), (max(sizes), certificate.error_bound)], "target", "Certified"
    )
    return plot


def trials(tried: Sequence[Trial], score: Literal["bound", "error"]) -> list[dict[str, object]]:
    """The best first, each with its settings in words."""
    # Each trial of a regression finds its own tolerance, for the same bound.
    ranked = sorted(tried, key=lambda t: (t.get("tolerance") or 0, t.get(score, math.inf)))
    ranked.sort(key=lambda trial: trial["failure"] is not None)
    return [
        {**trial, "settings": [_setting(*pair) for pair in trial["values"].items()]}
        for trial in ranked
    ]


def _setting(name: str, value: float | str) -> str:
    name = name.removeprefix("training/").removeprefix("prior_scales/")
    return f"{name} {value:.3g}" if isinstance(value, float) else f"{name} {value}"


def _curves(history: Mapping[str, list[float]]) -> list[Plot]:
    errors = {
        "chosen": ("Estimated bound", history["bound_estimate"]),
        "observed": ("Training error", history["error"]),
    }
    return [_by_epoch("error", errors), _by_epoch("KL/n", {"observed": ("", history["kl_over_n"])})]


def _by_epoch(title: str, lines: Mapping[str, tuple[str, list[float]]]) -> Plot:
    """`lines` has a legend and values for each style."""
    every = [value for _, values in lines.values() for value in values]
    epochs = Axis.spanning("epoch", [0, len(every) // len(lines)], "count")
    plot = Plot(f"The {title} after each epoch", epochs, Axis.spanning(title, [0, *every]))
    for style, (legend, values) in lines.items():
        plot.line(enumerate(values, 1), style, legend)
        if len(values) <= _MOST_EPOCHS_WITH_DOTS:
            plot.dots(enumerate(values, 1), f"small {style}")
    return plot


def _histogram(title: str, histogram: Histogram) -> Plot:
    heights = [math.log10(count) if count else -math.inf for count in histogram["counts"]]
    edges, floor = histogram["edges"], -0.2
    plot = Plot(
        f"A histogram of the posterior's {title}",
        Axis.spanning(title, edges),
        Axis("weights", floor, max(1, max(heights) + 0.2), "log"),
    )
    bins = zip(itertools.pairwise(edges), heights, strict=True)
    plot.areas([box((a, floor), (b, top)) for (a, b), top in bins if top > floor], "observed")
    return plot


def _scan(scan: Scan) -> Plot:
    pairs = zip(scan["stddevs"], scan["sensitivities"], strict=True)
    points = [(math.log10(stddev), math.log10(found)) for stddev, found in pairs if found]
    low, high = map(math.log10, scan["usable"])
    x = Axis.spanning("prior standard deviation", map(math.log10, scan["stddevs"]), "log")
    y = Axis.spanning("sensitivity to the input", [low, high, *(y for _, y in points)], "log")
    plot = Plot("Sensitivity to the input against the prior's standard deviation", x, y)
    plot.areas([box((x.start, low), (x.end, high))], "usable", "Neither vanishing nor exploding")
    plot.line(points, "observed")
    plot.dots(points, "small")
    return plot
