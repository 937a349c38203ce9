"""Draws the picture in docs/first-certificate.md: python -m pipelines.concepts_picture."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

from tfpacbayes import bounds
from tfpacbayes.bounds.statement import percent_up
from tfpacbayes.bounds.theorems.binomial import clopper_pearson

PICTURE = Path(__file__).parents[1] / "docs" / "images" / "concepts.png"
_EXAMPLES, _MISTAKES, _DELTA = 1000, 30, 0.05
_PRIOR, _POSTERIOR = stats.norm(0, 1), stats.norm(1.5, 0.5)
_GREY, _BLUE, _PALE_BLUE = "#6b7280", "#1d5fa8", "#b5d0ee"


def draw_one_weight(axes: Axes) -> None:
    """A prior and a posterior, with the KL between them."""
    values = np.linspace(-3.2, 3.6, 400)
    for name, curve, colour in (("Prior", _PRIOR, _GREY), ("Posterior", _POSTERIOR, _BLUE)):
        axes.plot(values, curve.pdf(values), color=colour)
        axes.fill_between(values, curve.pdf(values), color=colour, alpha=0.2)
        axes.text(curve.mean(), curve.pdf(curve.mean()) + 0.03, name, color=colour, ha="center")
    kl = _POSTERIOR.expect(lambda w: _POSTERIOR.logpdf(w) - _PRIOR.logpdf(w))
    axes.set(
        title=f"Training moves one weight: KL = {kl:.1f} nats",
        xlabel="The weight's value",
        ylim=(0, 0.95),
        yticks=[],
    )


def draw_bounds(axes: Axes) -> None:
    """What each theorem makes of the same observed error."""
    observed = _MISTAKES / _EXAMPLES
    found = {
        "Hold-out": clopper_pearson(_MISTAKES, _EXAMPLES, _DELTA),
        "PAC-Bayes, KL = 0": bounds.maurer(observed, 0, _EXAMPLES, _DELTA),
        "PAC-Bayes, KL = 50": bounds.maurer(observed, 50, _EXAMPLES, _DELTA),
    }
    margins = [bound - observed for bound in found.values()]
    axes.barh(list(found), observed, height=0.6, color=_BLUE, label="Observed error")
    bars = axes.barh(list(found), margins, 0.6, left=observed, color=_PALE_BLUE, label="Margin")
    axes.bar_label(bars, [percent_up(bound) for bound in found.values()], padding=4)
    axes.set(
        title=f"{_MISTAKES} mistakes in {_EXAMPLES:,} counted examples",
        xlabel=f"The error bound at δ = {_DELTA}",
        xlim=(0, 1.2 * max(found.values())),
        xticks=[],
    )
    axes.invert_yaxis()
    axes.tick_params(left=False)
    axes.legend(frameon=False, loc="upper right")


def main() -> None:
    """Writes the picture."""
    figure = Figure(figsize=(9.5, 2.9), layout="constrained")
    left, right = figure.subplots(1, 2, gridspec_kw={"wspace": 0.08})
    draw_one_weight(left)
    draw_bounds(right)
    for axes in (left, right):
        axes.spines[["top", "right", "left"]].set_visible(False)
    figure.savefig(PICTURE, dpi=110)


if __name__ == "__main__":
    main()
