"""A frozen copy of an audited model: what is measured, hashed, exported and verified."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tfpacbayes.bounds import lattice
from tfpacbayes.bounds.certificate import Hashes
from tfpacbayes.bounds.outcomes import Decision
from tfpacbayes.certification.posterior import RandomTensor, random_tensors
from tfpacbayes.data.given import GivenInputs, GivenLabels
from tfpacbayes.data.packing import as_sample
from tfpacbayes.data.sample import Sample
from tfpacbayes.data.schema import Schema
from tfpacbayes.data.split import PriorSplit
from tfpacbayes.digests import json_digest
from tfpacbayes.errors import CertificationError
from tfpacbayes.graph import allow_list
from tfpacbayes.graph.blueprint import Blueprint, Weights
from tfpacbayes.graph.provenance import Provenance, weights_digest
from tfpacbayes.graph.readout import Readout

# Far above the error of float64 sums, and of float32's exp on another processor.
KL_MARGIN = 1e-6


class RandomLayer(NamedTuple):
    """A Bayesian layer: its place in the blueprint, its name, and its posterior."""

    position: int
    name: str
    tensors: dict[str, RandomTensor]


@dataclasses.dataclass(frozen=True)
class Network:
    """A blueprint with the values of its variables. `audit` makes one."""

    blueprint: Blueprint
    weights: Weights
    provenance: Provenance | None
    classes: int
    scales_moved: bool  # Whether the prior's scales were learned, searched for or rescheduled.
    candidates: int = 1  # How many designs it is known to be chosen from.
    class_names: tuple[str, ...] | None = None
    frame_columns: tuple[str, ...] | None = None
    decision: Decision = Decision()  # noqa: RUF009 (it is frozen)
    reads_cache: bool = False  # For an encoder's features. `with_features` sets it.

    @property
    def readout(self) -> Readout:
        """How its outputs become answers."""
        return Readout(self.blueprint.head, self.decision)

    @property
    def split(self) -> PriorSplit | None:
        """The examples that the prior has seen, if it was learned."""
        return self.provenance.split if self.provenance else None

    @property
    def has_given_centre(self) -> bool:
        """Whether the prior is centred on trained or public weights."""
        return any(spec.settings.get("given_centre") for spec in self.blueprint.layers)

    @property
    def schema(self) -> Schema:
        """What the network takes and returns."""
        return self.blueprint.schema(self.class_names, self.frame_columns)

    def sample(self, x: GivenInputs, y: GivenLabels) -> Sample:
        """Examples as this network takes them."""
        return as_sample(x, y, self.schema, self.classes)

    def random_layers(self) -> Iterator[RandomLayer]:
        """Each Bayesian layer, once however often it is used."""
        for position, spec in enumerate(self.blueprint.layers):
            if allow_list.is_bayesian(spec.kind):
                yield RandomLayer(position, spec.name, random_tensors(spec, self.weights[position]))

    def means_of(self, value: Callable[[RandomTensor], Any]) -> list[dict[str, Any]]:
        """For each layer, what stands in for the means of its random tensors."""
        found = {layer.position: layer.tensors for layer in self.random_layers()}
        layers = (found.get(position, {}) for position in range(len(self.weights)))
        return [{f"{name}_mean": value(one) for name, one in part.items()} for part in layers]

    def kept_places(self) -> list[dict[str, dict[str, list[int]]]]:
        """For each layer, the shape of each pruned tensor and the flat places of what it keeps."""
        return [
            {
                role: {"shape": list(mask.shape), "places": np.flatnonzero(mask).tolist()}
                for role, mask in values.items()
                if role.endswith("_mask")
            }
            for values in self.weights
        ]

    def kl_by_layer(self) -> dict[str, float]:
        """Each Bayesian layer's KL, rounded up."""
        return {
            layer.name: sum(tensor.kl() * (1 + KL_MARGIN) for tensor in layer.tensors.values())
            for layer in self.random_layers()
        }

    def price_of_the_prior(self, candidates: int, prior_fixed: bool) -> float:
        """The nats for the `candidates`, and for the prior's scales unless `prior_fixed`."""
        learned, stated = 0, []
        for layer in self.random_layers():
            prior = layer.tensors["kernel"].prior
            learned += len(layer.tensors) * prior.fitted_numbers
            if prior.stated_numbers:
                stated.append(prior)
        if prior_fixed:
            if learned:
                raise CertificationError(
                    "prior_fixed=True cannot hold, because Gaussian() learns its scales from the "
                    "data, and so do Laplace() and pruning. Leave the declaration out, or give "
                    "the scale, as in Gaussian(stddev=...)."
                )
            if self.scales_moved:
                raise CertificationError(
                    "prior_fixed=True cannot hold, because the mixture learns its scales, a search "
                    "chose them, or a schedule left the slab at another width than the prior's. "
                    "Leave the declaration out, or end at the prior's own scales."
                )
            return lattice.selection_nats(scales=0, candidates=candidates)
        if len(stated) > 1:
            # One bit says whether the layers share their scales or each has its own.
            candidates *= 2
            stated = stated[:1] if len(set(stated)) == 1 else stated
        candidates *= math.prod(prior.forms for prior in stated)
        scales = sum(prior.stated_numbers for prior in stated)
        return lattice.selection_nats(scales=learned + scales, candidates=candidates)

    def hashes(self, data: str) -> Hashes:
        """Digests of everything that the bound depends on. Layers' names are left out."""
        config = self.blueprint.config_without_names()
        priors = []
        for layer in config["layers"]:
            priors.append(
                [layer["settings"].pop(k, None) for k in ("prior", "seed", "given_centre")]
            )
        if self.class_names:
            config["class_names"] = self.class_names
        provenance = self.provenance and {
            "digest": self.provenance.digest,
            "public_weights": self.provenance.public_weights,
            "split": self.split and self.split.to_config(),
        }
        prior = json_digest([priors, provenance, weights_digest(self.weights, posterior=False)])
        return Hashes(
            architecture=json_digest(config),
            prior=self.split.prior_hashes.get(prior, prior) if self.split else prior,
            posterior=weights_digest(self.weights, posterior=True),
            data=data,
        )

    def with_split(self, **changes: Any) -> Network:
        """The same network, with those fields of its prior's split changed."""
        assert self.provenance is not None
        assert self.split is not None
        split = dataclasses.replace(self.split, **changes)
        provenance = dataclasses.replace(self.provenance, split=split)
        return dataclasses.replace(self, provenance=provenance)
