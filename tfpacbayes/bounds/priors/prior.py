"""What every prior offers: its numbers and their price, its KL, its density and its JSON."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfpacbayes.bounds import lattice

Array = NDArray[np.float64]
Tensor: TypeAlias = Any  # One of TensorFlow's, which this package does not import.


class PriorVariable(NamedTuple):
    """Where a layer's variable for some of its prior's numbers starts."""

    value: ArrayLike
    trainable: bool


class Spike(NamedTuple):
    """Which weights of a tensor the spike `holds`, and how wide it and the slab are."""

    holds: NDArray[np.bool_]
    stddev: float
    slab_stddev: float


@dataclasses.dataclass(frozen=True)
class Prior:
    """A distribution over one kernel or bias, around a centre.

    A subclass is a frozen dataclass of plain numbers, and is listed in `PRIORS`. It must define
    `family`, `lattice_fields`, `kl`, `log_ratio`, `initial_stddev` and `kl_sums`.

    Throughout, `offset` holds the posterior's means, measured from the centre, and `stddev` its
    standard deviations. `fan_in` is how many inputs feed each unit of the layer.
    """

    family: ClassVar[str]  # Its name in JSON.
    # The fields that are rounded to the lattice. A certificate pays for each that is not None.
    lattice_fields: ClassVar[tuple[str, ...]]

    def __post_init__(self) -> None:
        for name in self.lattice_fields:
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, lattice.snap(value, name))

    # The centre. It is zero, unless it is seeded or trained weights are given for it.

    @property
    def is_seeded(self) -> bool:
        """Whether it is centred on a seeded initialisation, where no centre is given."""
        return False

    @property
    def takes_centre(self) -> bool:
        """Whether learned or public weights may become its centre."""
        return True

    # The price.

    @property
    def stated_numbers(self) -> int:
        """How many points of the lattice its fields hold. Layers that share them pay once."""
        return sum(getattr(self, name) is not None for name in self.lattice_fields)

    @property
    def forms(self) -> int:
        """How many forms its other fields could give it. A certificate pays the log of that."""
        return 1

    @property
    def fitted_numbers(self) -> int:
        """How many more points of the lattice `kl` chooses for each tensor, to suit it."""
        return 0

    def design(self) -> list[object]:
        """All that defines it, other than points of the lattice. A search counts these."""
        others = self.to_config()
        for name in ("family", "learn_scales", *self.lattice_fields):
            others.pop(name, None)
        zero_mean = others.pop("zero_mean", None)
        return [self.family, zero_mean, bool(self.fitted_numbers), *others.values()]

    # Certifying, in float64.

    def kl(self, offset: Array, stddev: Array, fan_in: int) -> float:
        """KL(posterior || prior) for one tensor, or an upper bound on it."""
        raise NotImplementedError

    def log_ratio(self, offset: Array, stddev: Array, noise: Array, fan_in: int) -> float:
        """The log of posterior over prior density, exactly, at `offset + stddev * noise`."""
        raise NotImplementedError

    # Training, in float32, with TensorFlow handed in as `tf`. No certificate trusts any of this.

    def initial_stddev(self, fan_in: int) -> float:
        """Where the posterior's standard deviations start."""
        raise NotImplementedError

    def kl_sums(
        self, tf: ModuleType, offset: Tensor, stddev: Tensor, log_stddev: Tensor, numbers: Tensor
    ) -> tuple[Tensor, ...]:
        """The sums over a tensor's weights that its KL needs: by default, the KL alone.

        A training step compiles this into one kernel. As a static method that reads only
        `numbers`, the result of `training_numbers`, it is compiled once for all models.
        """
        raise NotImplementedError

    def kl_from_sums(self, tf: ModuleType, sums: Sequence[Tensor], size: int) -> Tensor:
        """The differentiable KL of a tensor of `size` weights."""
        return sums[0]

    def variables(self) -> dict[str, PriorVariable]:
        """What each layer must hold, by name, for numbers that move during training.

        A prior with a trainable one has the field `learn_scales`, which `after_training` clears.
        """
        return {}

    def training_numbers(
        self, tf: ModuleType, variables: Mapping[str, Tensor], fan_in: int
    ) -> Tensor | None:
        """One vector for `kl_sums`, made of a layer's `variables`."""
        return None

    def after_training(self, variables: Mapping[str, Array]) -> Prior:
        """The prior to certify: its numbers are where a layer's `variables` have ended."""
        return self

    # The rest.

    def spike(self, offset: Array, stddev: Array, fan_in: int) -> Spike | None:
        """For the report, if it can switch weights off. No certificate needs it."""
        return None

    def fitted_to(self, offset: Array, stddev: Array) -> Prior:
        """For `draw`: with its `fitted_numbers` as `kl` would choose them."""
        return self

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], fan_in: int | None) -> Array:
        """Offsets from the centre, for the estimates of `complexity`. No certificate needs it."""
        raise ValueError(f"{self!r} cannot be drawn from. Use Gaussian(stddev).")

    def to_config(self) -> dict[str, Any]:
        """Describes the prior in plain JSON."""
        config = {"family": self.family, **json.loads(json.dumps(dataclasses.asdict(self)))}
        if not config.get("learn_scales", True):
            del config["learn_scales"]  # The hash of a certified prior does not cover this key.
        return config


def learned_scales(logs: ArrayLike) -> Array:
    """For `after_training`: the positive numbers whose logarithms a layer has trained."""
    if np.isnan(logs).any():
        raise ValueError("its prior's scales are NaN. Train with a smaller learning rate.")
    return np.asarray(np.exp(np.clip(logs, -50, 50)))
