"""A model whose prior is never trained: the scaling of its inputs, and its posterior's start."""

from __future__ import annotations

import dataclasses

import tf_keras

from tfpacbayes.bounds.priors import Prior
from tfpacbayes.data import packing
from tfpacbayes.data.groups import GroupIds
from tfpacbayes.data.sample import Inputs, Labels
from tfpacbayes.data.split import PriorSplit
from tfpacbayes.digests import json_digest
from tfpacbayes.graph import allow_list, building
from tfpacbayes.graph.blueprint import LayerSpec
from tfpacbayes.graph.either_keras import KerasModel
from tfpacbayes.graph.provenance import PublicWeights, weights_digest
from tfpacbayes.graph.tracing import trace
from tfpacbayes.layers.bayesian_layer import BayesianLayer
from tfpacbayes.seeds import derive_seed
from tfpacbayes.training.convert import make_bayesian
from tfpacbayes.training.convertible import checked_trace
from tfpacbayes.training.model import BayesianModel
from tfpacbayes.training.priors import preprocessing
from tfpacbayes.training.priors.plain_training import PlainTraining
from tfpacbayes.training.priors.training_side import TrainingRows, split_off

_SHARE_FOR_SCALING = 0.1


def convert_with_scaling(
    net: KerasModel,
    x: Inputs,
    y: Labels,
    *,
    prior: Prior,
    covariance: str = "diagonal",
    groups: GroupIds | None = None,
    regression: bool = False,
    output_unit: float = 1.0,
    principal_axes: str | None = None,
    public_weights: PublicWeights = False,
    natural_duplicates: bool = False,
    seed: int = 0,
) -> BayesianModel:
    """Like `convert`, for a network that may hold `Columns` and normalisation layers.

    If it does, a seeded tenth of the rows fits them, and a certificate does not count those rows.
    The prior's centre is never trained: it is seeded, zero or public, as for `convert`.

    Args:
        net: As for `learn_prior`. Its weights are ignored, unless they are declared public.
        x: All the training inputs.
        y: Their labels. A classifier's only help to record which rows were set aside.
        prior: The prior of the layers that become Bayesian.
        covariance: As for `convert`.
        groups: Each row's group. A tenth of the groups is then set aside.
        regression: As for `learn_prior`. The labels of the tenth scale the output.
        output_unit: What an output of 1 then adds to their mean, in their standard deviations.
        principal_axes: The name of a Dense layer with one unit more than it has inputs. It is
            fitted and frozen too: it centres its inputs, turns them to their principal axes, and
            adds a constant. A diagonal posterior follows such uncorrelated features at less KL.
        public_weights: As for `convert`.
        natural_duplicates: As for `learn_prior`.
        seed: Fixes the split, the prior's centre and the weights' noise.
    """

    def bayesian(plain: tf_keras.Model, split: PriorSplit | None = None) -> BayesianModel:
        return make_bayesian(
            trace(plain, regression=regression),
            prior,
            "local",
            seed,
            public_weights,
            split,
            trained_on_split=False,
            covariance=covariance,
        )

    source = checked_trace(net, public_weights, learns_prior=True, regression=regression)
    to_fit = [
        name
        for name, kind in preprocessing.unfitted_layers(source, public_weights).items()
        if kind not in allow_list.PLAIN_KINDS.values() or name == principal_axes
    ]
    scales_output = preprocessing.needs_output_scaling(source, public_weights)
    copy = preprocessing.fresh_copy(source, public_weights, seed, by_role=True)
    if not (to_fit or scales_output):
        return bayesian(copy)

    sample = packing.as_sample(x, y, source.blueprint.schema(), source.classes, groups)
    split, rows = split_off(sample, _SHARE_FOR_SCALING, seed, natural_duplicates)
    for name in to_fit:
        copy.get_layer(name).trainable = False
    # Statistics further in must be those of the network that the posterior starts from.
    copy = mean_network(bayesian(copy))
    preprocessing.fit_layers(copy, source, to_fit, rows, preprocessing.ROWS_FOR_MOMENTS)
    if scales_output:
        copy = preprocessing.with_output_scaling(copy, source, rows.y, rows.groups, output_unit)
    return bayesian(copy, split)


def warm_start(
    model: BayesianModel, x: Inputs, y: Labels, training: PlainTraining, seed: int
) -> None:
    """Moves the posterior's means to where plain training takes them, as MacAulay does.

    A posterior may see all the data. So a copy is trained, and nothing but the means is taken
    from it: the prior's centre and the frozen layers cannot change. Models that differ only in
    their prior may share the checkpoints of `training`.
    """
    copy = mean_network(model)
    start = weights_digest(trace(copy).weights(), posterior=False)
    settings = [training.epochs, training.batch_size, training.learning_rate, seed]
    training.fit_rows(
        copy,
        TrainingRows(x.reshape(-1, *copy.input_shape[1:]), y),
        json_digest([start, len(y), settings, training.class_weight]),
        regression=model.regression,
        shuffle_seed=derive_seed(seed, "warm start"),
    )
    for layer in model.layers:
        if isinstance(layer, BayesianLayer):
            for part, trained in allow_list.variables_of(copy.get_layer(layer.name)).items():
                getattr(layer, f"{part}_mean").assign(trained)


def mean_network(model: BayesianModel) -> tf_keras.Model:
    """An ordinary copy at the posterior's means, whose other variables are frozen."""
    source = trace(model)
    specs, weights = [], []
    for spec, values in zip(source.blueprint.layers, source.weights(), strict=True):
        if allow_list.is_bayesian(spec.kind):
            kind = allow_list.PLAIN_KINDS[spec.kind]
            settings = {name: spec.settings[name] for name in allow_list.settings_of(kind)}
            specs.append(LayerSpec(spec.name, kind, settings))
            layer = model.get_layer(spec.name)
            weights.append({part: getattr(layer, f"{part}_mean").numpy() for part in layer.parts})
        else:
            specs.append(spec)
            weights.append(dict(values))
    blueprint = dataclasses.replace(source.blueprint, layers=tuple(specs))
    copy = building.build(blueprint)
    building.assign(blueprint, copy, weights)
    for spec, values in zip(source.blueprint.layers, weights, strict=True):
        if values and not allow_list.is_bayesian(spec.kind):
            copy.get_layer(spec.name).trainable = False
    return copy
