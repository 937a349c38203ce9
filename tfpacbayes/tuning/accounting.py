"""Counts the priors that a search could have chosen.

`build` alone makes the prior, so only its hyperparameters count. The product of the sizes of those
that one build asks for is a valid price even in a space that branches: over all branches, the
reciprocals sum to at most 1. Paying for every hyperparameter that any build asked for is no less.
That needs two things, which this file enforces: `build` sees no value that it has not asked for,
and each answer lies in the range that is paid for.
"""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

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
# A continuous range is rounded to so many steps. Its default, and the 10 values that a grid search
# takes from it, stay as they are.
_ROUNDED_STEPS, _ROUNDED_VALUES = 1000, 1012
_ONE_RANGE = "Give each range its own name, or use hp.conditional_scope."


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
    def of(cls, asked: BuildView) -> Choices:
        """From what `ask_build` returns. It refuses a hyperparameter that cannot be counted."""
        values, domains = {}, {}
        for entry in asked.space:
            if is_scale(entry.name) or not asked.rules.tunes(entry.name):
                continue
            is_rounded = asked.rules.rounds(entry)
            count = _ROUNDED_VALUES if is_rounded else count_values(entry)
            values[entry.name] = value = asked.values.get(entry.name)
            domains[_identity(entry)] = (_definition(entry), count)
            if asked.is_active(entry) and not _is_counted(value, entry, is_rounded):
                raise CertificationError(
                    f"The search space cannot be counted, because the range of {_identity(entry)} "
                    f"differs between its uses: `build` got {value!r}, outside its own. "
                    f"{_ONE_RANGE}"
                )
        return cls(values, domains)


Build = tuple[Choices, str | None]  # With the design that it gave, if that is known.


@dataclasses.dataclass(frozen=True)
class SpaceRules:
    """What keras-tuner's stock arguments say about the space.

    Attributes:
        declared: Hyperparameters that are given beforehand. Their ranges overrule those in `build`,
            which can read them without asking, so all are paid for.
        tunes_new: Whether the others are searched too, or keep their defaults.
        rounds_continuous: Whether a continuous range is rounded and paid for, or refused.
    """

    declared: tuple[HyperParameter, ...] = ()
    tunes_new: bool = True
    rounds_continuous: bool = False

    def tunes(self, name: str) -> bool:
        """Whether `build` can get another value than the default."""
        return self.tunes_new or any(entry.name == name for entry in self.declared)

    def rounds(self, entry: HyperParameter) -> bool:
        """Whether `build` gets this hyperparameter rounded."""
        return self.rounds_continuous and type(entry).__name__ == "Float" and entry.step is None


class BuildView(kt.HyperParameters):
    """What `build` is given. It holds a trial's value only once that has been asked for."""

    def __init__(self, values: Mapping[str, Value], rules: SpaceRules) -> None:
        super().__init__()
        self._hidden, self.rules = dict(values), rules
        self.merge([entry for entry in rules.declared if not _is_reserved(entry.name)])

    def _register(self, entry: HyperParameter, overwrite: bool = False) -> Value | None:
        name = entry.name
        is_new = name in self._hidden and name not in self.values
        if is_new and self.rules.tunes(name) and self.is_active(entry):
            value = self._hidden[name]
            self.values[name] = _rounded(value, entry) if self.rules.rounds(entry) else value
        answer: Value | None = super()._register(entry)
        return answer


def ask_build(
    build: Callable[[kt.HyperParameters], Result],
    hp: kt.HyperParameters,
    rules: SpaceRules = SpaceRules(),
) -> tuple[Result, BuildView]:
    """Calls `build` without the values that only training may see. Adds its space to `hp`.

    Returns its result, and the hyperparameters that it asked for.
    """
    view = BuildView(hp.values, rules)
    result = build(view)
    taken = [entry.name for entry in view.space if _is_reserved(entry.name)]
    if taken:
        raise CertificationError(f"`build` uses the reserved names {taken}. Use another scope.")
    hp.merge(view, overwrite=False)
    hp.values.update(view.values)  # As they were rounded.
    return result, view


def _rounded(value: Value, entry: HyperParameter) -> Value:
    """The nearest of at most `_ROUNDED_VALUES` values."""
    if value == entry.default or value in entry.values:
        return value
    share = entry.value_to_prob(min(max(value, entry.min_value), entry.max_value))
    return float(entry.prob_to_value(round(share * _ROUNDED_STEPS) / _ROUNDED_STEPS))


def _is_counted(value: Any, entry: HyperParameter, is_rounded: bool) -> bool:
    """Whether a value is one of those that are paid for."""
    if is_rounded:
        return bool(value == _rounded(value, entry))
    if value == entry.default:
        return True
    if type(entry).__name__ == "Int" and (entry.step is None or entry.sampling == "linear"):
        last = entry.max_value + (entry.step is None)
        return isinstance(value, int) and value in range(entry.min_value, last + 1, entry.step or 1)
    return value in entry.values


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


def count_priors(trials: Iterable[Build]) -> int:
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
                    f"between trials. {_ONE_RANGE}"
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
