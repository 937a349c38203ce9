"""Moves the slab's width during training."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import SupportsFloat

import tf_keras

from tfpacbayes.bounds import lattice
from tfpacbayes.bounds.priors import SpikeAndSlab
from tfpacbayes.checks import check_count
from tfpacbayes.layers.bayesian_layer import BayesianLayer

_SHAPES = ("step", "smooth")


class SlabSchedule(tf_keras.callbacks.Callback):
    """Starts with a narrow slab, which pulls weights onto the spike, and ends with a wide one.

    Widths are in the units of `SpikeAndSlab.slab_stddev`, and the defaults are MacAulay's.
    Only the last width defines the certified prior, so the schedule costs the bound nothing.
    `fit` logs the width as `slab_stddev`.

    Example:
        model = convert(net, prior=SpikeAndSlab())
        model.compile(optimizer="adam", loss=PacBayesLoss())
        model.fit(x, y, epochs=20, callbacks=[SlabSchedule()])
        model.fit(x, y, epochs=20, callbacks=[SlabSchedule(lambda step: min(0.5 + step / 500, 4))])

    Args:
        schedule: In place of the other arguments: any function from the optimiser's step to the
            width, such as a schedule of either Keras. It may end at any width.
        start: The width at first.
        end: The final width; by default that of the model's prior.
        switch_step: The optimiser's step at which `end` is reached; by default, half-way
            through the epochs. Under `steps_per_execution` the width moves between executions.
        shape: "step" jumps at the switch. "smooth" moves along a cosine, in the logarithm.
    """

    def __init__(
        self,
        schedule: Callable[[int], SupportsFloat] | None = None,
        *,
        start: float = 0.5,
        end: float | None = None,
        switch_step: int | None = None,
        shape: str = "step",
    ) -> None:
        super().__init__()
        if schedule is not None and not callable(schedule):
            raise TypeError(
                f"Expected a function of the step or a Keras schedule, received {schedule!r}. "
                "For a first width, pass start=."
            )
        if schedule is not None and (start, end, switch_step, shape) != (0.5, None, None, "step"):
            raise ValueError("Expected a schedule, or start, end, switch_step and shape. Keep one.")
        if shape not in _SHAPES:
            raise ValueError(f"Expected a shape in {list(_SHAPES)}, received {shape!r}.")
        if switch_step is not None:
            check_count("switch_step", switch_step, minimum=1)
        self.schedule = schedule
        self.start = lattice.snap(start, "start")
        self.end = None if end is None else lattice.snap(end, "end")
        self.switch_step = switch_step
        self.shape = shape
        self._supports_tf_logs = True  # Otherwise Keras copies the logs to the host each batch.

    def get_config(self) -> dict[str, object]:
        """Returns the arguments."""
        if self.schedule is not None:
            return {"schedule": self.schedule}
        return {name: getattr(self, name) for name in ("start", "end", "switch_step", "shape")}

    def on_train_begin(self, logs: object = None) -> None:
        """Finds the layers that have a slab."""
        self._layers: list[tf_keras.layers.Layer] = [
            layer
            for layer in self.model.submodules
            if isinstance(layer, BayesianLayer) and isinstance(layer.prior, SpikeAndSlab)
        ]
        if not self._layers:
            raise ValueError(
                "SlabSchedule found no slab. Convert with prior=SpikeAndSlab(), or leave it out."
            )
        if any(layer.learns_prior for layer in self._layers):
            raise ValueError(
                "SlabSchedule would overrule the scales that the prior learns. Leave out the "
                "schedule, or learn_scales=True."
            )
        self._progress: float | None = None

    def on_epoch_begin(self, epoch: int, logs: object = None) -> None:
        """Reads the optimiser's step, so that a resumed run goes on where it was."""
        self._epoch = epoch
        self._first_step = int(self.model.optimizer.iterations)

    def on_train_batch_begin(self, batch: int, logs: object = None) -> None:
        """Sets the width for the coming step."""
        if self.schedule is not None:
            step = self._first_step + batch
            width = lattice.snap(float(self.schedule(step)), f"the slab's width at step {step}")
            for layer in self._layers:
                layer.slab_stddev.assign(width)
            return
        if self.switch_step is not None:
            progress = (self._first_step + batch) / self.switch_step
        else:
            within_epoch = batch / (self.params["steps"] or math.inf)
            progress = 2 * (self._epoch + within_epoch) / self.params["epochs"]
        if progress >= 1:
            progress = 1.0
        elif self.shape == "step":
            progress = 0.0
        else:
            progress = (1 - math.cos(math.pi * progress)) / 2
        if progress != self._progress:
            self._progress = progress
            for layer in self._layers:
                end = self.end or layer.prior.slab_stddev
                layer.slab_stddev.assign(self.start ** (1 - progress) * end**progress)

    def on_epoch_end(self, epoch: int, logs: dict[str, float] | None = None) -> None:
        """Logs the width."""
        if logs is not None:
            logs["slab_stddev"] = float(self._layers[0].slab_stddev.numpy())
