"""A frozen copy of an audited model: what is measured, hashed, exported and verified."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfpacbayes.bounds import lattice
from tfpacbayes.bounds.priors import Prior, SpikeAndSlab, learns_scales, prior_from_config
from tfpacbayes.bounds.records import Hashes
from tfpacbayes.data.packing import as_sample
from tfpacbayes.data.sample import Sample
from tfpacbayes.data.schema import Schema
from tfpacbayes.data.split import PriorSplit
from tfpacbayes.digests import json_digest
from tfpacbayes.errors import CertificationError
from tfpacbayes.graph import allow_list
from tfpacbayes.graph.blueprint import Blueprint, Weights
from tfpacbayes.graph.provenance import Provenance, weights_digest

# Far above the error of float64 sums, and of float32's exp on another processor.
KL_MARGIN = 1e-6
_SCALES_PER_MIXTURE = 3  # The spike's weight and both standard deviations.


@dataclasses.dataclass(frozen=True)
class RandomTensor:
    """One kernel or bias in float64, with its means measured from the prior's centre."""

    layer: str
    prior: Prior
    offset: NDArray[np.float64]
    stddev: NDArray[np.float64]
    fan_in: int


@dataclasses.dataclass(frozen=True)
class Network:
    """A blueprint with the values of its variables. `audit` makes one."""

    blueprint: Blueprint
    weights: Weights
    provenance: Provenance | None
    classes: int
    scales_moved: bool  # Whether a mixture's scales were learned, or left changed by a schedule.
    class_names: tuple[str, ...] | None = None

    @property
    def split(self) -> PriorSplit | None:
        """The examples that the prior has seen, if it was learned."""
        return self.provenance.split if self.provenance else None

    @property
    def schema(self) -> Schema:
        """What the network takes and returns."""
        return self.blueprint.schema(self.class_names)

    def sample(self, x: Any, y: Any) -> Sample:
        """Examples as this network takes them."""
        return as_sample(x, y, self.schema, self.classes)

    def random_tensors(self) -> Iterator[RandomTensor]:
        """Every tensor of the posterior, with the very scales that the sampler uses."""
        for spec, values in zip(self.blueprint.layers, self.weights, strict=True):
            if not allow_list.is_bayesian(spec.kind):
                continue
            for part in ("kernel", "bias") if spec.settings.get("use_bias") else ("kernel",):
                yield RandomTensor(
                    spec.name,
                    prior_from_config(spec.settings["prior"]),
                    values[f"{part}_mean"].astype(np.float64) - values.get(f"{part}_centre", 0),
                    tf.exp(values[f"{part}_log_stddev"]).numpy().astype(np.float64),
                    math.prod(values["kernel_mean"].shape[:-1]),
                )

    def kl_by_layer(self) -> dict[str, float]:
        """Each Bayesian layer's KL, counted once however often the layer is used."""
        totals: dict[str, float] = {}
        for tensor in self.random_tensors():
            kl = tensor.prior.kl(tensor.offset, tensor.stddev, tensor.fan_in) * (1 + KL_MARGIN)
            totals[tensor.layer] = totals.get(tensor.layer, 0.0) + kl
        return totals

    def selection_nats(self, candidates: int, prior_fixed: bool) -> float:
        """The price of the prior's scales, and of the declared candidates."""
        tensors = list(self.random_tensors())
        learned = sum(learns_scales(tensor.prior) for tensor in tensors)
        if prior_fixed:
            if learned:
                raise CertificationError(
                    "prior_fixed=True cannot hold, because Gaussian() learns its scales from the "
                    "data. Leave the declaration out, or use Gaussian(stddev=...)."
                )
            if self.scales_moved:
                raise CertificationError(
                    "prior_fixed=True cannot hold, because the mixture learns its scales, or a "
                    "schedule left the slab at another width than the prior's. Leave the "
                    "declaration out, or end at the prior's own scales."
                )
            return lattice.selection_nats(scales=0, candidates=candidates)
        stated = list({t.layer: t.prior for t in tensors if not learns_scales(t.prior)}.values())
        if len(stated) > 1:
            # One bit says whether the layers share their scales or each has its own.
            candidates *= 2
            stated = stated[:1] if len(set(stated)) == 1 else stated
        scales = sum(_SCALES_PER_MIXTURE if isinstance(p, SpikeAndSlab) else 1 for p in stated)
        return lattice.selection_nats(scales=learned + scales, candidates=candidates)

    def forfeit_nats(self, forfeits: int) -> float:
        """The price of counting copies of the prior's examples as mistakes; see `Census`."""
        return math.log(4 * self.split.rest_size) if forfeits and self.split else 0.0

    def hashes(self, data: str) -> Hashes:
        """Digests of everything that the bound depends on. Layers' names are left out."""
        config = self.blueprint.unnamed()
        priors = []
        for layer in config["layers"]:
            priors.append(
                [layer["settings"].pop(k, None) for k in ("prior", "seed", "given_centre")]
            )
        if self.class_names:
            config["class_names"] = self.class_names
        provenance = self.provenance and self.provenance.to_config()
        return Hashes(
            architecture=json_digest(config),
            prior=json_digest([priors, provenance, weights_digest(self.weights, posterior=False)]),
            posterior=weights_digest(self.weights, posterior=True),
            data=data,
        )

    def design(self) -> str:
        """A digest of all that defines the prior, except the scales that the lattice pays for."""
        layers = tuple(
            dataclasses.replace(
                spec, settings={**spec.settings, "prior": _family(spec.settings["prior"])}
            )
            if allow_list.is_bayesian(spec.kind)
            else spec
            for spec in self.blueprint.layers
        )
        blueprint = dataclasses.replace(self.blueprint, layers=layers)
        hashes = dataclasses.replace(self, blueprint=blueprint, class_names=None).hashes(data="")
        return json_digest([hashes.architecture, hashes.prior])


def _family(config: Mapping[str, Any]) -> list[Any]:
    return [config["family"], config.get("zero_mean"), learns_scales(prior_from_config(config))]
