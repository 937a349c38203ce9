"""Counts the priors that a search could have chosen.

`build` alone makes the prior, so only its hyperparameters count. The product of the sizes of those
that one build asks for is a valid price even in a space that branches: over all branches, the
reciprocals sum to at most 1. Paying for every hyperparameter that any build asked for is no less.
"""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

import keras_tuner as kt
from keras_tuner.engine.hyperparameters import HyperParameter

from tfpacbayes.bounds.priors import prior_from_config
from tfpacbayes.certification.network import Network
from tfpacbayes.digests import json_digest
from tfpacbayes.errors import CertificationError
from tfpacbayes.tuning.oracles import Value
from tfpacbayes.tuning.spaces import SCALES

Result = TypeVar("Result")
_TRAINING = "training"
_HYPERBAND = "tuner"


def design_of(network: Network) -> str:
    """A digest of all that defines the prior, except the scales that the lattice pays for."""
    layers = []
    for spec in network.blueprint.layers:
        # The training side fixes the spellings, and a search of release 0.1.0 has none.
        settings = {name: value for name, value in spec.settings.items() if name != "spellings"}
        if "prior" in settings:
            settings["prior"] = prior_from_config(settings["prior"]).design()
        layers.append(dataclasses.replace(spec, settings=settings))
    blueprint = dataclasses.replace(network.blueprint, layers=tuple(layers))
    hashes = dataclasses.replace(network, blueprint=blueprint, class_names=None).hashes(data="")
    return json_digest([hashes.architecture, hashes.prior])


@dataclasses.dataclass(frozen=True)
class Choices:
    """What one call of `build` chose, and from what.

    Attributes:
        values: The value of each hyperparameter that is paid for.
        domains: For each of them, by its name and conditions: its definition and its size.
    """

    values: dict[str, Value]
    domains: dict[str, tuple[str, int]]

    @classmethod
    def of(cls, asked: kt.HyperParameters) -> Choices:
        """From what `ask_build` returns. It refuses a hyperparameter that cannot be counted."""
        paid = [entry for entry in asked.space if not is_scale(entry.name)]
        return cls(
            {entry.name: asked.values.get(entry.name) for entry in paid},
            {_identity(entry): (_definition(entry), count_values(entry)) for entry in paid},
        )


def ask_build(
    build: Callable[[kt.HyperParameters], Result], hp: kt.HyperParameters
) -> tuple[Result, kt.HyperParameters]:
    """Calls `build` without the values that only training may see. Adds its space to `hp`.

    Returns its result, and the hyperparameters that it asked for.
    """
    view = hyperparameters({k: v for k, v in hp.values.items() if not _is_reserved(k)})
    result = build(view)
    taken = [entry.name for entry in view.space if _is_reserved(entry.name)]
    if taken:
        raise CertificationError(f"`build` uses the reserved names {taken}. Use another scope.")
    hp.merge(view, overwrite=False)
    return result, view


def is_scale(name: str) -> bool:
    """Whether a hyperparameter is a scale of the prior, which the lattice pays for."""
    return SCALES in name.split("/")[:-1] and not _is_reserved(name)


class _ForTraining(kt.HyperParameters):
    def get(self, name: str) -> Value:
        """Also finds what `build` chose, which lies outside the scope."""
        ours = f"{_TRAINING}/{name}" in self.values
        return self.values[name] if name in self.values and not ours else super().get(name)


def ask_training(
    training: Callable[[kt.HyperParameters], Result], hp: kt.HyperParameters
) -> Result:
    """Calls `training`, whose hyperparameters get a scope of their own. Adds its space to `hp`."""
    view = _ForTraining()
    view.values = dict(hp.values)
    with view.name_scope(_TRAINING):
        result = training(view)
    hp.merge(view, overwrite=False)
    return result


def count_values(entry: HyperParameter) -> int:
    """The number of values that a hyperparameter can take.

    Raises:
        CertificationError: They cannot be counted.
    """
    kind = type(entry).__name__
    if kind in ("Choice", "Boolean", "Fixed"):
        return len(entry.values)
    if kind == "Int" and entry.step is None:
        count = entry.max_value - entry.min_value + 2  # keras-tuner can overshoot by one.
    elif kind not in ("Int", "Float") or entry.step is None:
        raise CertificationError(
            f"The search space cannot be counted, because {entry.name!r} in `build` is continuous. "
            "Give it a step. If it is a scale of the prior, use a space of tfpacbayes.tuning; if "
            "it concerns only the posterior, ask for it in `training`, where it is free."
        )
    elif entry.sampling == "linear":
        count = math.floor((entry.max_value - entry.min_value) / entry.step + 1e-7) + 1
    else:
        count = math.floor(math.log(entry.max_value / entry.min_value, entry.step) + 1e-7) + 1
    on_grid = entry.prob_to_value(entry.value_to_prob(entry.default)) == entry.default
    return int(count if on_grid else count + 1)


def count_priors(trials: Iterable[tuple[Choices, str | None]]) -> int:
    """The size of the space, from each build's choices and the design that it gave.

    Raises:
        CertificationError: The builds show that the priors cannot be counted.
    """
    domains: dict[str, tuple[str, int]] = {}
    designs: dict[str, str] = {}
    for choices, design in trials:
        for identity, domain in choices.domains.items():
            if tuple(domains.setdefault(identity, domain)) != tuple(domain):
                raise CertificationError(
                    f"The search space cannot be counted, because the range of {identity} differs "
                    "between trials. Give each range its own name, or use hp.conditional_scope."
                )
        point = json.dumps(choices.values, sort_keys=True)
        if design and designs.setdefault(point, design) != design:
            raise CertificationError(
                f"`build` gave two different priors for the hyperparameters {point}, so they "
                "cannot be counted. Let the architecture and the seeds depend on nothing else, not "
                "even on the prior's scales, and give learn_prior a folder for its checkpoints."
            )
    return math.prod(count for _, count in domains.values())


def hyperparameters(values: Mapping[str, Value]) -> kt.HyperParameters:
    """Hyperparameters that answer with these values, and otherwise with their defaults."""
    hp = kt.HyperParameters()
    hp.values = dict(values)
    return hp


def _is_reserved(name: str) -> bool:
    return name.startswith((f"{_TRAINING}/", f"{_HYPERBAND}/"))


def _identity(entry: HyperParameter) -> str:
    conditions = (f" if {c.name} in {list(c.values)}" for c in entry.conditions)
    return repr(entry.name) + "".join(conditions)


def _definition(entry: HyperParameter) -> str:
    config = {k: v for k, v in entry.get_config().items() if k not in ("name", "conditions")}
    return json.dumps(config, sort_keys=True)
