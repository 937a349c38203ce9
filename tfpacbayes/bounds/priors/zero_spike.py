"""The prior that `prune` gives a layer: a spike of width zero, and a Gaussian slab."""

from __future__ import annotations

import dataclasses
import math
from types import ModuleType

from tfpacbayes.bounds import lattice
from tfpacbayes.bounds.priors.gaussian import Gaussian
from tfpacbayes.bounds.priors.prior import Prior, Tensor

_MOST_SLAB_WEIGHT = 1 - 0.001


@dataclasses.dataclass(frozen=True)
class ZeroSpike(Prior):
    """Each weight is exactly zero, or else Gaussian around zero.

    Its KL is finite only from a posterior with a mask, `PrunedGaussian`, which computes it. Each
    kernel and each bias takes the slab's weight and scale that minimise that KL.

    Args:
        shape: The kernel's before pruning. The weights of units that were left out are zeros too.
    """

    shape: tuple[int, ...]

    family = "zero_spike"
    lattice_fields = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(map(int, self.shape)))

    @property
    def fitted_numbers(self) -> int:
        return 2

    def design(self) -> list[object]:
        return super().design()[:-1]  # Stored searches know it without its shape.

    def size_of(self, part: str) -> int:
        """How many weights the prior of the "kernel" or the "bias" is over."""
        return math.prod(self.shape) if part == "kernel" else self.shape[-1]

    def nats_for_places(self, part: str, kept: int) -> float:
        """Minus the log of the probability that exactly these `kept` weights are not zero."""
        zeros = self.size_of(part) - kept
        if not zeros:
            return 0.0
        slab_weight = min(lattice.nearest(kept / (kept + zeros)), _MOST_SLAB_WEIGHT)
        return -kept * math.log(slab_weight) - zeros * math.log1p(-slab_weight)

    def initial_stddev(self, fan_in: int) -> float:
        return Gaussian().initial_stddev(fan_in)

    def masked_kl(
        self, tf: ModuleType, part: str, mean: Tensor, log_stddev: Tensor, mask: Tensor
    ) -> Tensor:
        """The differentiable KL, in place of `kl_sums`."""
        kept, size = tf.reduce_sum(mask), self.size_of(part)
        squares = tf.reduce_sum(mask * (tf.square(mean) + tf.exp(2 * log_stddev)))
        values = tf.math.xlogy(kept / 2, squares / tf.maximum(kept, 1))
        places = tf.math.xlogy(kept, kept / size) + tf.math.xlog1py(size - kept, -kept / size)
        return values - tf.reduce_sum(mask * log_stddev) - places
