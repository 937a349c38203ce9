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
from tfpacbayes.certification.certify_draw import is_pruned
from tfpacbayes.checks import checked_declaration, checked_public_weights
from tfpacbayes.data.conventions import conventions_of
from tfpacbayes.data.split import PriorSplit
from tfpacbayes.errors import CertificationError
from tfpacbayes.graph import allow_list, stock_layers
from tfpacbayes.graph.blueprint import LayerSpec
from tfpacbayes.graph.either_keras import KerasLayer, KerasModel
from tfpacbayes.graph.provenance import (
    Provenance,
    PublicWeights,
    unvouched_variables,
    weights_digest,
)
from tfpacbayes.graph.traced.find_encoders import (
    how_to_refreeze,
    undeclared_backbone_refusal,
    with_encoders,
)
from tfpacbayes.graph.tracing import Trace, label, trace
from tfpacbayes.layers.full_covariance import MOST_INPUTS, check_prior_for_full_covariance
from tfpacbayes.seeds import derive_seed, resolve_seed
from tfpacbayes.training import stock_models
from tfpacbayes.training.model import BayesianModel, build_model
from tfpacbayes.training.public_weights import declare_fitted_elsewhere, is_public, refuse_fitted

_MOST_LISTED = 3  # A frozen backbone has a hundred such layers.
_PRUNED = (
    "The data chose this pruned network's widths, and a new prior would not pay for that. Go on "
    "training the model that prune returned, or convert the original."
)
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
        net: A Sequential or functional classifier from Keras 3 or tf_keras. It ends in logits,
            a softmax, or one sigmoid unit. It is left unchanged.
        regression: Says that the network has one output, which is a number and names no class.
            Nothing here may see the labels, so if they are far from 0 or large, end it in a
            `Rescaling` that you know beforehand, or use `learn_prior`.
        prior: With `Gaussian()`, the default, the posterior starts at a fresh initialisation.
            With any prior around zero it starts at the weights of `net`. A dict gives each layer
            its own by the layer's name; those that it leaves out get the default. That of a stock
            layer is its own prior, and in a model with one every prior is centred on zero.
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
            With either, frozen layers at the front may be of any kind; see `freeze`.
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
    source = checked_trace(net, public_weights, learns_prior=False, regression=bool(regression))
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


def checked_trace(
    net: KerasModel, public_weights: PublicWeights, *, learns_prior: bool, regression: bool = False
) -> Trace:
    """Traces a network that can be converted. A frozen part of it loses its training noise."""
    source = trace(net, regression=regression)
    if source.violations:
        source = with_encoders(net, source, declared=bool(public_weights))
    violations = source.violations + _unconvertible(net, source, public_weights, learns_prior)
    if violations:
        raise CertificationError(*violations)
    left_out = [
        layer.name for layer in source.layers if type(layer).__name__ in allow_list.LEFT_OUT
    ]
    if left_out:
        warnings.warn(
            f"The layers {', '.join(left_out)} act only in training, and are left out. To augment, "
            "pass augment= to learn_prior, or fit on an augmented dataset.",
            stacklevel=3,
        )
    specs = tuple(
        LayerSpec(spec.name, "Identity", {})
        if spec.kind in allow_list.TRAINING_NOISE and not layer.trainable
        else spec
        for spec, layer in zip(source.blueprint.layers, source.layers, strict=True)
    )
    return dataclasses.replace(
        source, blueprint=dataclasses.replace(source.blueprint, layers=specs)
    )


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


def _unconvertible(
    net: KerasModel, source: Trace, public_weights: PublicWeights, learns_prior: bool
) -> list[str]:
    """Lists the variables of `net` that could be neither random nor vouched for."""
    if isinstance(net, BayesianModel):
        return ["The model is already converted. Train it as it is, or convert the original."]
    if is_pruned(net):
        return [_PRUNED]
    found, unvouched = [], []
    random_layers = 0
    for spec, layer, values in zip(
        source.blueprint.layers, source.layers, source.weights(), strict=True
    ):
        if not values:
            continue
        if not all(np.isfinite(value).all() for value in values.values()):
            found.append(f"{label(layer)}: its weights hold NaN or infinity. Initialise it anew.")
        if allow_list.is_bayesian(spec.kind):
            random_layers += 1
            if public_weights or learns_prior or layer.given_centre:
                found.append(
                    f"{label(layer)}: a learned or public prior needs an ordinary network. "
                    "Pass one with plain layers."
                )
        elif _becomes_random(spec, layer):
            random_layers += 1
        elif spec.kind == "Frozen" and not public_weights:
            found.append(undeclared_backbone_refusal(layer.title))
        elif spec.kind == "Columns" and not (layer.is_fitted or (learns_prior and layer.trainable)):
            found.append(
                f"{label(layer)}: it is not fitted. Use learn_prior, and do not freeze it."
            )
        elif not is_public(layer, public_weights) and not (learns_prior and layer.trainable):
            unvouched.append(unvouched_variables(label(layer)))
    if public_weights == "frozen" and all(one.trainable for one in source.layers if one.weights):
        found.append(
            "Only the frozen layers are declared public, but none is frozen. Set trainable = False "
            f"on those that never saw this data, or declare nothing.{how_to_refreeze(net)}"
        )
    found += _misplaced_backbones(source)
    found += unvouched[:_MOST_LISTED]
    if len(unvouched) > _MOST_LISTED:
        found.append(f"The same holds for {len(unvouched) - _MOST_LISTED} more layers.")
    if not random_layers and not source.violations:
        found.append("The model has no trainable Dense, convolutional or Embedding layer. Add one.")
    return found


def _misplaced_backbones(source: Trace) -> list[str]:
    """No gradient passes through one, and its features are computed only once."""
    found, trained = [], set[int]()
    for made, node in enumerate(source.blueprint.nodes, start=1):
        spec, layer = source.blueprint.layers[node.layer], source.layers[node.layer]
        follows_training = bool(trained.intersection(node.inputs))
        is_trained = bool(getattr(layer, "trainable_weights", None))
        if follows_training or is_trained:
            trained.add(made)
        if follows_training and spec.kind == "Frozen":
            found.append(
                f"The frozen backbone {layer.title!r} follows a trainable layer. Put it first, or "
                "freeze all that precedes it."
            )
    return found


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
    pairs = zip(source.blueprint.layers, source.layers, strict=True)
    random = {spec.name: layer for spec, layer in pairs if _becomes_random(spec, layer)}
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
        if is_stock:
            copied |= stock_models.log_stddevs(random[spec.name], values)
        if covariance == "full" and spec.kind == "Dense" and _is_narrow(spec, values):
            kind = f"Full{kind}"  # Until `fit` chooses a basis, the coordinates are the means.
            copied = {r.replace("kernel_mean", "kernel_coordinates"): v for r, v in copied.items()}
        specs.append(LayerSpec(spec.name, kind, settings))
        weights.append(copied)
    model = build_model(dataclasses.replace(source.blueprint, layers=tuple(specs)), weights)
    model.scales_moved = any(map(stock_models.prior_can_move, kept.values()))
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


def _becomes_random(spec: LayerSpec, layer: KerasLayer) -> bool:
    is_thawed = bool(layer.trainable) or stock_layers.is_stock(layer)  # That is random anyway.
    return spec.kind in allow_list.PLAIN_KINDS.values() and is_thawed
