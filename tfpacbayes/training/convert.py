"""Turns an ordinary Keras network into a Bayesian one."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Mapping, Sequence

import numpy as np

from tfpacbayes.bounds.priors import (
    Prior,
    Priors,
    all_priors,
    check_prior,
    priors_by_layer,
)
from tfpacbayes.checks import checked_declaration, checked_public_weights
from tfpacbayes.data.conventions import conventions_of
from tfpacbayes.data.split import PriorSplit
from tfpacbayes.graph import allow_list, stock_layers
from tfpacbayes.graph.blueprint import LayerSpec
from tfpacbayes.graph.either_keras import KerasLayer, KerasModel
from tfpacbayes.graph.provenance import (
    Provenance,
    PublicWeights,
    selection_behind,
    weights_digest,
)
from tfpacbayes.graph.traced.open_weights import ADAPTERS_B
from tfpacbayes.graph.tracing import Trace, trace
from tfpacbayes.layers.full_covariance import MOST_INPUTS, check_prior_for_full_covariance
from tfpacbayes.seeds import derive_seed, resolve_seed
from tfpacbayes.training import stock_models
from tfpacbayes.training.convertible import RandomLayers, becomes_random, checked_trace
from tfpacbayes.training.model import BayesianModel, build_model
from tfpacbayes.training.public_weights import declare_fitted_elsewhere, refuse_fitted

_ESTIMATORS = {
    "local": "LocalReparameterization",
    "flipout": "Flipout",
    "reparameterization": "Reparameterization",
}


def convert(
    net: KerasModel,
    *,
    regression: bool = False,
    prior: Priors | None = None,
    random_layers: RandomLayers = None,
    covariance: str = "diagonal",
    estimator: str = "local",
    public_weights: PublicWeights = False,
    fitted_elsewhere: bool = False,
    class_names: Sequence[str] | None = None,
    seed: int | None = None,
) -> BayesianModel:
    """Returns a copy of `net` whose weights are Gaussians.

    A model with TensorFlow Probability's own dense or convolutional layers keeps its posterior,
    and so its error. It can be certified at once.

    Example:
        model = convert(net, prior=SpikeAndSlab())
        model.compile(optimizer="adam", loss=PacBayesLoss())
        model.fit(x, y, epochs=20)

    Args:
        net: A Sequential or functional classifier from Keras 3 or tf_keras, of any layers that
            treat each example alone. It ends in logits, a softmax, or one sigmoid unit. It is left
            unchanged.
        regression: Says that the network has one output, which is a number and names no class.
            Nothing here may see the labels, so if they are far from 0 or large, end it in a
            `Rescaling` that you know beforehand, or use `learn_prior`.
        prior: With `Gaussian()`, the default, the posterior starts at a fresh initialisation.
            With any prior around zero it starts at the weights of `net`. A dict gives each layer
            its own by the layer's name; those that it leaves out get the default. That of a stock
            layer is its own prior, and in a model with one every prior is centred on zero.
        random_layers: The names of the layers that become random, or a function that says so of a
            layer. By default all trainable ones do, except normalisation layers that are public.
            Of a layer with `enable_lora`, only the adapter does. All other weights must be public.
        covariance: With "full", the weights that feed a Dense unit are correlated, along the
            principal axes of its inputs. That lowers the KL where the inputs are correlated. It
            needs a Gaussian prior. Layers of more than 4,096 inputs stay "diagonal".
        estimator: How training draws noise: "local", "flipout" or "reparameterization".
            Where "local" would describe another classifier, "reparameterization" is used. A
            stock layer keeps its own.
        public_weights: Declares that the weights of `net` owe nothing to the data that will be
            certified. They become the prior's centre (unless `zero_mean`), and frozen and
            normalisation layers stay as they are. "frozen" declares it of the frozen layers alone,
            and treats the others as if nothing were declared. The certificate lists either.
        fitted_elsewhere: Public weights that show signs of a fit are refused, unless this declares
            that the fit was on other data. The certificate lists that too.
        class_names: The labels, in the order of the outputs, for an export to return. By default,
            labels that are text are sorted at the first `fit`.
        seed: Fixes the prior's centre, the weights' noise and Dropout. By default it comes from
            Python's generator, which `keras.utils.set_random_seed` fixes.

    Returns:
        A `tf_keras` model.

    Raises:
        CertificationError: The result could never be certified. It lists every reason.
    """
    prior = check_options(prior, estimator, covariance)
    public_weights = checked_public_weights(public_weights)
    source = checked_trace(
        net,
        public_weights,
        learns_prior=False,
        regression=bool(regression),
        random_layers=random_layers,
    )
    if not checked_declaration("fitted_elsewhere", fitted_elsewhere):
        refuse_fitted(net, source, public_weights)
    seed = resolve_seed(seed)
    model = make_bayesian(
        source, prior, estimator, seed, public_weights, None, covariance=covariance
    )
    if fitted_elsewhere:
        declare_fitted_elsewhere(model)
    model.class_names, model.conventions = class_names, conventions_of(net)
    return model


def check_options(prior: Priors | None, estimator: str, covariance: str) -> Priors:
    """Checks what `convert` and `learn_prior` share, and returns the priors that are given."""
    if estimator not in _ESTIMATORS:
        raise ValueError(f"Expected an estimator in {list(_ESTIMATORS)}, received {estimator!r}.")
    prior = {} if prior is None else prior
    if covariance not in ("diagonal", "full"):
        raise ValueError(f'Expected covariance="diagonal" or "full", received {covariance!r}.')
    for one in all_priors(prior):
        check_prior(one)
        if covariance == "full":
            check_prior_for_full_covariance(one)
    return prior


def make_bayesian(
    source: Trace,
    priors: Priors,
    estimator: str,
    seed: int,
    public_weights: PublicWeights,
    split: PriorSplit | None,
    *,
    trained_on_split: bool = True,
    covariance: str = "diagonal",
) -> BayesianModel:
    """Converts a checked network. Its weights centre the prior if something vouches for them.

    Without `trained_on_split`, the split vouches for the deterministic layers alone.
    """
    vouched = public_weights or split is not None
    has_centre = public_weights is True or (split is not None and trained_on_split)
    is_stock = any(map(stock_layers.is_stock, source.layers))
    random = {
        spec.name: source.layers[index]
        for index, spec in enumerate(source.blueprint.layers)
        if becomes_random(source, index)
    }
    kept = {
        name: layer
        for name, layer in random.items()
        if stock_layers.is_stock(layer) and isinstance(priors, Mapping) and name not in priors
    }
    by_layer = priors_by_layer(priors, list(random))
    by_layer |= {name: stock_models.prior_of(layer) for name, layer in kept.items()}
    specs, weights = [], []
    for index, (spec, values) in enumerate(
        zip(source.blueprint.layers, source.weights(), strict=True)
    ):
        if spec.name not in random:
            specs.append(_still_learning(spec, source.layers[index]))
            weights.append(values)
            continue
        prior = by_layer[spec.name]
        centred = has_centre and prior.takes_centre
        if is_stock and not centred:
            prior = stock_models.around_zero(prior)
        settings = {
            **spec.settings,
            "prior": prior.to_config(),
            "seed": derive_seed(seed, "layer", index),
            "given_centre": centred,
        }
        kind, roles = _bayesian_kind(source, index, estimator), _roles_to_copy(prior, centred)
        copied = {f"{part}_{role}": values[part] for part in values for role in roles}
        if centred and split is None and ADAPTERS_B.search(spec.name):
            copied["kernel_centre"] = np.zeros_like(
                values["kernel"]
            )  # So it is the public network.
        if is_stock:
            copied |= stock_models.log_stddevs(random[spec.name], values)
        if covariance == "full" and spec.kind == "Dense" and _is_narrow(spec, values):
            kind = f"Full{kind}"  # Until `fit` chooses a basis, the coordinates are the means.
            copied = {r.replace("kernel_mean", "kernel_coordinates"): v for r, v in copied.items()}
        specs.append(LayerSpec(spec.name, kind, settings))
        weights.append(copied)
    model = build_model(dataclasses.replace(source.blueprint, layers=tuple(specs)), weights)
    model.candidates, model.scales_moved = selection_behind(source.layers)
    model.scales_moved |= any(map(stock_models.prior_can_move, kept.values()))
    if vouched:
        digest = weights_digest(trace(model).weights(), posterior=False)
        model.provenance = Provenance(digest, public_weights, split)
    return model


def _bayesian_kind(source: Trace, index: int, estimator: str) -> str:
    """The class that stands for a layer. Every kind has a plain reparameterisation."""
    wanted = stock_layers.kind_and_estimator(source.layers[index])[1] or _ESTIMATORS[estimator]
    name = source.blueprint.layers[index].kind.replace("Conv", "Convolution")
    is_other_classifier = wanted == _ESTIMATORS["local"] and source.reuses_weights(index)
    if is_other_classifier or not allow_list.is_bayesian(name + wanted):
        return f"{name}Reparameterization"
    return name + wanted


def _is_narrow(spec: LayerSpec, values: Mapping[str, np.ndarray]) -> bool:
    """Whether a Dense layer can afford a square matrix of its inputs. It warns if not."""
    inputs = len(values["kernel"])
    if inputs > MOST_INPUTS:
        warnings.warn(
            f"The layer {spec.name!r} has {inputs:,} inputs, above the limit of {MOST_INPUTS:,} "
            "for a full covariance, so it keeps a diagonal one.",
            stacklevel=4,
        )
    return inputs <= MOST_INPUTS


def _roles_to_copy(prior: Prior, centred: bool) -> list[str]:
    """Which variables of a Bayesian layer start at the weights of the plain one."""
    if centred:
        return ["mean", "centre"]
    return [] if prior.is_seeded else ["mean"]


def _still_learning(spec: LayerSpec, layer: KerasLayer) -> LayerSpec:
    """A trace freezes a prior's learned numbers, but the copy must go on learning them."""
    if not (allow_list.is_bayesian(spec.kind) and layer.learns_prior):
        return spec
    prior = {**spec.settings["prior"], "learn_scales": True}
    return dataclasses.replace(spec, settings={**spec.settings, "prior": prior})
