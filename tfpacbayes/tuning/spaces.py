"""Search spaces over a prior's scales and the slab's schedule.

Each argument is a number, which fixes it; a list, which is searched; or a (low, high) tuple,
which is searched in steps of a factor of sqrt(2).
"""

from __future__ import annotations

import math
import numbers

import keras_tuner as kt

from tfpacbayes.bounds.priors import Gaussian, SpikeAndSlab
from tfpacbayes.checks import check_count
from tfpacbayes.training.schedules import SlabSchedule

# Every certificate pays for the scales on the lattice, so a search does not pay for these again.
SCALES = "prior_scales"
Range = float | list[float] | tuple[float, float]


def gaussian(hp: kt.HyperParameters, *, stddev: Range = (0.0025, 0.16)) -> Gaussian:
    """For `build`: a Gaussian prior with one standard deviation for all weights.

    Example:
        def build(hp):
            return pb.convert(make_net(), prior=pb.tuning.gaussian(hp, stddev=(0.01, 0.08)))

    Args:
        hp: The hyperparameters.
        stddev: The values to search.
    """
    with hp.name_scope(SCALES):
        return Gaussian(_search(hp, "stddev", stddev))


def spike_and_slab(
    hp: kt.HyperParameters,
    *,
    slab_weight: Range = (0.0025, 0.16),
    spike_stddev: Range = (0.01, 0.08),
    slab_stddev: Range = (2, 16),
) -> SpikeAndSlab:
    """For `build`: a spike-and-slab prior.

    Example:
        def build(hp):
            prior = pb.tuning.spike_and_slab(hp, slab_stddev=[4, 8])
            return pb.convert(make_net(), prior=prior)

    Args:
        hp: The hyperparameters.
        slab_weight: The values to search for 1 - `spike_weight`.
        spike_stddev: Those for the spike's standard deviation.
        slab_stddev: Those for the slab's width, in the units of `SpikeAndSlab`.
    """
    with hp.name_scope(SCALES):
        return SpikeAndSlab(
            spike_weight=1 - _search(hp, "slab_weight", slab_weight),
            spike_stddev=_search(hp, "spike_stddev", spike_stddev),
            slab_stddev=_search(hp, "slab_stddev", slab_stddev),
        )


def slab_schedule(
    hp: kt.HyperParameters,
    *,
    steps: int,
    start: Range = (0.25, 4),
    end: Range | None = None,
    switch: Range = (0.1, 0.8),
    shape: str | list[str] | None = None,
) -> SlabSchedule:
    """For `training`: a `SlabSchedule`.

    Example:
        def training(hp):
            return {"callbacks": [pb.tuning.slab_schedule(hp, steps=2000)]}

    Args:
        hp: The hyperparameters.
        steps: The number of steps that training will take.
        start: The slab's first width.
        end: Its last width; by default the prior's, which `spike_and_slab` searches.
        switch: The step at which the last width is reached, as a share of `steps`.
        shape: "step", "smooth", or by default both.
    """
    check_count("steps", steps, minimum=1)
    return SlabSchedule(
        start=_search(hp, "slab_start", start),
        end=None if end is None else _search(hp, "slab_end", end),
        switch_step=max(1, round(steps * _search(hp, "slab_switch", switch))),
        shape=shape
        if isinstance(shape, str)
        else hp.Choice("slab_shape", shape or ["step", "smooth"]),
    )


def _search(hp: kt.HyperParameters, name: str, values: Range) -> float:
    if isinstance(values, numbers.Real):
        return float(values)
    if isinstance(values, list) and values:
        return float(hp.Choice(name, [float(value) for value in values]))
    if not (isinstance(values, tuple) and len(values) == 2 and 0 < values[0] <= values[1]):
        raise ValueError(
            f"Expected {name} to be a number, a list, or a tuple (low, high) with 0 < low <= high; "
            f"received {values!r}."
        )
    low, high = values
    steps = math.floor(2 * math.log2(high / low) + 1e-9)
    grid = [float(f"{low * 2 ** (step / 2):.3g}") for step in range(steps + 1)]
    return float(hp.Choice(name, grid, ordered=True, default=grid[steps // 2]))
