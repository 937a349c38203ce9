"""The prior that `prune` gives a layer: a spike of width zero, and a Gaussian slab."""

from __future__ import annotations

import dataclasses
import math
from types import ModuleType
from typing import Any

from tfpacbayes.bounds import lattice
from tfpacbayes.bounds.priors.gaussian import Gaussian
from tfpacbayes.bounds.priors.prior import Prior, Tensor

_MOST_SLAB_WEIGHT = 1 - 0.001
INPUTS, UNITS = -2, -1  # The axes of a kernel.


@dataclasses.dataclass(frozen=True)
class ZeroSpike(Prior):
    """Whole units are zero. In the others, each weight is zero, or else Gaussian around zero.

    Its KL is finite only from a posterior with a mask, `PrunedGaussian`, which computes it. Each
    kernel and each bias takes the slab's weight and scale that minimise that KL.

    Args:
        shape: The kernel's before pruning.
        narrowed: The kernel's axes on which the prior draws a width, uniformly, and has only zeros
            beyond it. The posterior's tensors end there. On any other axis, the weights that they
            leave out are single zeros like the rest.
    """

    shape: tuple[int, ...]
    narrowed: tuple[int, ...] = ()

    family = "zero_spike"
    lattice_fields = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(map(int, self.shape)))
        object.__setattr__(
            self, "narrowed", tuple(a for a in (INPUTS, UNITS) if a in self.narrowed)
        )

    @property
    def fitted_numbers(self) -> int:
        return 2

    def design(self) -> list[object]:
        return super().design()[:3]  # The architecture gives its fields.

    def nats_for_places(self, shape: tuple[int, ...], kept: int) -> float:
        """Minus the log of the probability that just these `kept` weights of a tensor are not 0."""
        axes = range(-len(shape), 0)
        size = math.prod((shape if axis in self.narrowed else self.shape)[axis] for axis in axes)
        nats = self._nats_for_widths(len(shape))
        if kept == size:
            return nats
        slab_weight = min(lattice.nearest(kept / size), _MOST_SLAB_WEIGHT)
        return nats - kept * math.log(slab_weight) - (size - kept) * math.log1p(-slab_weight)

    def initial_stddev(self, fan_in: int) -> float:
        return Gaussian().initial_stddev(fan_in)

    def masked_kl(
        self, tf: ModuleType, mean: Tensor, log_stddev: Tensor, mask: Tensor, kernel_mask: Tensor
    ) -> Tensor:
        """The differentiable KL, in place of `kl_sums`, as if dead units were left out already."""
        kept, size, rank = tf.reduce_sum(mask), 1.0, mask.shape.rank
        for axis in range(-rank, 0):
            others = [other for other in range(-len(self.shape), 0) if other != axis]
            living = tf.maximum(tf.reduce_sum(tf.reduce_max(kernel_mask, others)), 1)
            size *= living if axis in self.narrowed else self.shape[axis]
        size = tf.maximum(size, kept)  # A unit without an input may keep its bias.
        squares = tf.reduce_sum(mask * (tf.square(mean) + tf.exp(2 * log_stddev)))
        values = tf.math.xlogy(kept / 2, squares / tf.maximum(kept, 1))
        places = tf.math.xlogy(kept, kept / size) + tf.math.xlog1py(size - kept, -kept / size)
        return values - tf.reduce_sum(mask * log_stddev) - places + self._nats_for_widths(rank)

    def to_config(self) -> dict[str, Any]:
        # The hashes of earlier releases have no key for `narrowed`.
        return {key: value for key, value in super().to_config().items() if value}

    def _nats_for_widths(self, rank: int) -> float:
        """The kernel pays for them, and its bias has the same number of units."""
        is_kernel = rank == len(self.shape)
        return math.fsum(math.log(self.shape[axis]) for axis in self.narrowed) if is_kernel else 0.0
