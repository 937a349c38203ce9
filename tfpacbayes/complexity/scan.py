"""A scan of prior scales: where input gradients vanish, and where they explode."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from tfpacbayes.bounds import lattice
from tfpacbayes.bounds.priors import Gaussian, Horseshoe, Laplace, Prior, SpikeAndSlab
from tfpacbayes.complexity.draws import PriorDraws
from tfpacbayes.complexity.gradient_norms import NonFiniteError
from tfpacbayes.complexity.sampling import PriorSampler
from tfpacbayes.graph.either_keras import KerasModel

# A rule of thumb: two decades either side of 0.1, about what the usual initialisers give.
VANISHING, EXPLODING = 1e-3, 10.0
# The field of each prior that is varied, and its usual size beside a weight's.
_SCANNED = {
    Gaussian: ("stddev", 1),
    SpikeAndSlab: ("slab_stddev", 100),
    Laplace: ("scale", 1),
    Horseshoe: ("scale", 1),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScaleScan:
    """The result of `scan_prior_scales`, with one entry per scale, in rising order.

    Attributes:
        stddevs: The scales: the values of the prior's field that was varied.
        draws: What was measured, ready for any estimate. None where the network overflowed.
        sensitivities: The mean squared gradient norm times the mean variance of a feature. To
            first order, it is the squared change of the loss under noise as large as the data's
            spread. Infinite where the network overflowed.
    """

    stddevs: tuple[float, ...]
    draws: tuple[PriorDraws | None, ...]
    sensitivities: tuple[float, ...]

    @property
    def regimes(self) -> tuple[str, ...]:
        """By sensitivity: "vanishing" below 0.001, "exploding" above 10, otherwise "usable"."""
        return tuple(map(_regime, self.sensitivities))

    @property
    def suggested_range(self) -> tuple[float, float] | None:
        """The scales between vanishing and exploding, interpolated; None if the scan met none."""
        x = np.log(self.stddevs)
        y = np.log(np.clip(self.sensitivities, 1e-300, 1e300))
        usable = [x[i] for i, regime in enumerate(self.regimes) if regime == "usable"]
        for level in np.log([VANISHING, EXPLODING]):
            # Wherever the sensitivity crosses this level between two scales.
            for i in np.flatnonzero((y[:-1] > level) != (y[1:] > level)):
                usable.append(x[i] + (x[i + 1] - x[i]) * (level - y[i]) / (y[i + 1] - y[i]))
        if not usable:
            return None
        return lattice.nearest(math.exp(min(usable))), lattice.nearest(math.exp(max(usable)))

    def __str__(self) -> str:
        lines = [f"{'stddev':>8}  {'mean loss':>10}  {'gradient^2':>10}  {'sensitivity':>11}"]
        for stddev, draws, sensitivity, regime in zip(
            self.stddevs, self.draws, self.sensitivities, self.regimes, strict=True
        ):
            if draws is None:
                numbers = f"{'overflow':>35}"
            else:
                loss, norm = draws.mean_losses.mean(), draws.mean_squared_gradient_norms.mean()
                numbers = f"{loss:10.3g}  {norm:10.3g}  {sensitivity:11.3g}"
            lines.append(f"{stddev:8g}  {numbers}  {regime}")
        return "\n".join([*lines, self._advice()])

    def _advice(self) -> str:
        if self.suggested_range is None:
            direction = "larger" if self.regimes[0] == "vanishing" else "smaller"
            return f"Gradients are {self.regimes[0]} at every scale: scan {direction} ones."
        low, high = self.suggested_range
        advice = f"Suggested range, by a rule of thumb: {low:g} to {high:g}."
        if "usable" in (self.regimes[0], self.regimes[-1]):
            advice += " It reaches the edge of the scan, and may go on beyond."
        return advice


def scan_prior_scales(
    net: KerasModel,
    x: ArrayLike,
    y: ArrayLike,
    *,
    prior: Prior | None = None,
    stddevs: Iterable[float] | None = None,
    draws: int = 20,
    sample_size: int | None = None,
    loss: str = "nll",
    centered: bool = False,
    batch_size: int = 256,
    seed: int = 0,
) -> ScaleScan:
    """Measures `net` under priors of several scales, and suggests a range to tune over.

    Each scale is measured as by `draw_from_prior` with `repaired=False`, and with the same noise.

    Example:
        scan = scan_prior_scales(net, x, y)
        print(scan)
        print(scan.suggested_range)

    Args:
        net: A Keras 3 or tf_keras classifier, which may be Bayesian.
        x: An array with one example a row.
        y: Integer or one-hot labels.
        prior: The family. A Gaussian, the default, has its `stddev` varied, a spike-and-slab its
            `slab_stddev`, and a Laplace or a horseshoe its `scale`.
        stddevs: By default four a decade, from 0.001 to 3.16, or from 0.1 to 316 for a slab.
        draws: The number of draws at each scale.
        sample_size: The size m of the training set, if `x` is only a sample of it.
        loss: "nll" or "hinge".
        centered: As for `draw_from_prior`.
        batch_size: How many examples are in memory at once.
        seed: Fixes the draws.
    """
    family = Gaussian() if prior is None else prior
    if type(family) not in _SCANNED:
        raise TypeError(
            f"Expected prior=Gaussian() or SpikeAndSlab(), Laplace() or Horseshoe(), got "
            f"{prior!r}. For any other, call draw_from_prior at each scale."
        )
    field, unit = _SCANNED[type(family)]
    if stddevs is None:
        stddevs = np.logspace(-3, 0.5, 15) * unit
    scales = tuple(sorted({lattice.snap(stddev, "each of stddevs") for stddev in stddevs}))
    if not scales:
        raise ValueError("Expected at least one scale in stddevs, received none.")
    sampler = PriorSampler(
        net,
        x,
        y,
        draws=draws,
        sample_size=sample_size,
        loss=loss,
        centered=centered,
        batch_size=batch_size,
        seed=seed,
    )
    variance = feature_variance(sampler.x)
    if variance == 0:
        raise ValueError("All examples in x are equal. Pass a random sample of the data.")
    results: list[PriorDraws | None] = []
    for stddev in scales:
        try:
            results.append(sampler.run(dataclasses.replace(family, **{field: stddev})))
        except NonFiniteError:
            if not results:  # Failing at the smallest scale too, the network itself is at fault.
                raise
            results.append(None)
    sensitivities = tuple(
        math.inf if r is None else variance * float(r.mean_squared_gradient_norms.mean())
        for r in results
    )
    return ScaleScan(stddevs=scales, draws=tuple(results), sensitivities=sensitivities)


def feature_variance(x: np.ndarray) -> float:
    """What turns a mean squared gradient norm into a sensitivity."""
    return float(x.var(axis=0, dtype=np.float64).mean())


def _regime(sensitivity: float) -> str:
    if sensitivity < VANISHING:
        return "vanishing"
    return "exploding" if sensitivity > EXPLODING else "usable"
