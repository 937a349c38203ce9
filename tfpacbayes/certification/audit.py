"""Accounts for every layer and variable of a model, or refuses it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.bounds.priors import (
    Gaussian,
    Prior,
    ZeroSpike,
    prior_from_config,
)
from tfpacbayes.certification.network import Network
from tfpacbayes.certification.posterior import random_tensors
from tfpacbayes.errors import CertificationError, DivergedError
from tfpacbayes.graph import allow_list, stock_layers
from tfpacbayes.graph.blueprint import LayerSpec
from tfpacbayes.graph.either_keras import KerasLayer, KerasModel
from tfpacbayes.graph.provenance import (
    Converted,
    Provenance,
    selection_behind,
    unvouched_variables,
    weights_digest,
)
from tfpacbayes.graph.tracing import Trace, label, trace
from tfpacbayes.seeds import seeded_centre

# Within this, a variance is a normal float32, so the sampler draws what the KL describes.
_MAX_LOG_STDDEV = 40
_MOST_SKEW = 0.5  # The eigenvalues of a basis's Gram matrix are then within this of 1.
_LARGEST = np.finfo(np.float32).max


def audit(model: KerasModel) -> Network:
    """Returns a frozen copy of a model that can be certified.

    Raises:
        CertificationError: With every violation found, and its remedy.
    """
    source = trace(model)
    if stock := list(filter(stock_layers.is_stock, source.layers)):
        raise CertificationError(
            f"{label(stock[0])}: a stock TensorFlow Probability layer has a prior that cannot be "
            "checked, and by default a bias outside the KL. Certify and export "
            "tfpacbayes.convert(model), which keeps the trained posterior and needs no more fit.",
            *source.violations,
        )
    if not any(_is_bayesian(layer) for layer in source.layers):
        raise CertificationError(
            "The model has no tfpacbayes layer, so all its variables are outside the KL. "
            "Pass it to tfpacbayes.convert, and train and certify the result.",
            *source.violations,
        )
    weights = source.weights()
    provenance = model.provenance if isinstance(model, Converted) else None
    violations = [
        *source.violations,
        *_stray_variables(model, source),
        *_other_sampling(model, source),
    ]
    specs = source.blueprint.layers
    for layer, spec, values in zip(source.layers, specs, weights, strict=True):
        if values:
            violations += _layer_violations(layer, spec, values, provenance)
    if provenance and weights_digest(weights, posterior=False) != provenance.digest:
        violations.append(
            "The prior's centre or a frozen layer has changed since the prior was made, so it "
            "may have seen the certification data. Make the model again, and do not unfreeze, "
            "adapt or assign those layers."
        )
    if violations:
        raise (DivergedError if _has_diverged(model) else CertificationError)(*violations)
    candidates, scales_moved = selection_behind([model, *source.layers])
    scales_moved |= any(
        _is_bayesian(layer) and spec.settings["prior"] != layer.prior.to_config()
        for layer, spec in zip(source.layers, specs, strict=True)
    )
    network = Network(
        source.blueprint, weights, provenance, source.classes, scales_moved, candidates
    )
    if not isinstance(model, Converted):
        return network
    return dataclasses.replace(
        network, class_names=model.class_names, frame_columns=model.frame_columns
    )


def _is_bayesian(layer: KerasLayer) -> bool:
    return allow_list.is_bayesian(allow_list.kind_of(layer))


def _has_diverged(model: KerasModel) -> bool:
    return any(
        not np.abs(weight.numpy()).max()
        <= (_MAX_LOG_STDDEV if "log_stddev" in weight.name else _LARGEST)
        for weight in model.trainable_weights
    )


def _stray_variables(model: KerasModel, source: Trace) -> Iterator[str]:
    accounted = {id(v) for variables in source.variables() for v in variables.values()}
    for layer in source.layers:
        if not allow_list.knows(layer):  # Already refused, variables and all.
            accounted.update(map(id, getattr(layer, "weights", ())))
        elif _is_bayesian(layer):  # These are rounded to the lattice, and paid for.
            accounted.update(map(id, layer.prior_variables.values()))
    for variable in model.trainable_weights:
        if id(variable) not in accounted:
            yield (
                f"The variable {variable.name!r} is trainable and outside the KL, which makes the "
                "KL infinite. Remove it, or make it a constant."
            )


def _other_sampling(model: KerasModel, source: Trace) -> Iterator[str]:
    """Finds layers through which the model's own predictions are not the certified classifier."""
    for index, layer in enumerate(source.layers):
        is_local = allow_list.kind_of(layer).endswith("LocalReparameterization")
        if is_local and source.reuses_weights(index):
            yield (
                f"{label(layer)}: it is shared or its input is not flat, so drawing its outputs is "
                "not drawing its weights. Use DenseReparameterization or DenseFlipout."
            )
        elif (
            _is_bayesian(layer)
            and source.blueprint.uses(index) > 1
            and not isinstance(model, Converted)
        ):
            yield (
                f"{label(layer)}: it is shared, and a plain Keras model draws new weights for each "
                "use. Pass the model through tfpacbayes.convert."
            )


def _layer_violations(
    layer: KerasLayer,
    spec: LayerSpec,
    values: Mapping[str, NDArray[np.float32]],
    provenance: Provenance | None,
) -> Iterator[str]:
    if not all(np.isfinite(value).all() for value in values.values()):
        yield (
            f"{label(layer)}: its weights hold NaN or infinity, so training has diverged. "
            "Train again with a smaller learning rate, and scale the inputs."
        )
    elif _is_bayesian(layer):
        yield from _bayesian_violations(layer, spec, values, provenance)
    elif layer.trainable_weights:
        yield (
            f"{label(layer)}: its variables are trainable and outside the KL, which makes the KL "
            "infinite. Let convert make it random, or let learn_prior fit it and leave it frozen."
        )
    elif provenance is None:
        yield unvouched_variables(label(layer), list(values))


def _misfit(prior: Prior, values: Mapping[str, NDArray[np.float32]]) -> str | None:
    """Why a posterior's basis or masks would make its KL wrong, if they would."""
    if "kernel_basis" in values:
        if not isinstance(prior, Gaussian):
            return "a full covariance needs a Gaussian prior"
        basis = values["kernel_basis"]
        if not np.abs(basis.T @ basis - np.eye(len(basis))).sum(axis=0).max() <= _MOST_SKEW:
            return "its basis is so far from orthonormal that rounding would change its draws"
    masks = {role: mask for role, mask in values.items() if role.endswith("_mask")}
    if not isinstance(prior, ZeroSpike):
        return "it is pruned, but its prior has no spike of width zero" if masks else None
    shape = values["kernel_log_stddev"].shape
    fits = len(shape) == len(prior.shape) and all(np.less_equal(shape, prior.shape))
    if not (masks and fits) or "kernel_centre" in values:
        return "its prior is not the one that pruning gave it"
    for role, mask in masks.items():
        if not np.isin(mask, (0, 1)).all() or values[role.replace("mask", "mean")][mask == 0].any():
            return "a weight that pruning fixed at zero has been changed"
    return None


def _bayesian_violations(
    layer: KerasLayer,
    spec: LayerSpec,
    values: Mapping[str, NDArray[np.float32]],
    provenance: Provenance | None,
) -> Iterator[str]:
    misfit = _misfit(prior_from_config(spec.settings["prior"]), values)
    if misfit:
        yield f"{label(layer)}: {misfit}. Convert the network again."
        return
    tensors, given_centre = random_tensors(spec, values), spec.settings["given_centre"]
    has_centre = given_centre or tensors["kernel"].prior.is_seeded
    if any(np.abs(tensor.log_stddev).max() > _MAX_LOG_STDDEV for tensor in tensors.values()):
        yield (
            f"{label(layer)}: a standard deviation has collapsed or exploded beyond float32. "
            "Train again with PacBayesLoss and a smaller learning rate."
        )
    if has_centre != ("kernel_centre" in values):
        yield f"{label(layer)}: its prior was replaced by one with another centre. Convert again."
    elif given_centre:
        if provenance is None:
            yield (
                f"{label(layer)}: nothing records which data its prior's centre has seen. Certify "
                "the very model that learn_prior, convert or load returned."
            )
    elif has_centre and not all(
        np.array_equal(
            values[f"{name}_centre"],
            seeded_centre(
                spec.settings["seed"],
                name,
                values["kernel_log_stddev"].shape,
                spec.settings.get("fill"),
            ),
        )
        for name in tensors
    ):
        yield (
            f"{label(layer)}: its prior's centre is not the initialisation that its seed gives, so "
            "it may have seen the data. Load weights only into a model converted with the same "
            "seed; for a centre of your own, use learn_prior or public_weights=True."
        )
