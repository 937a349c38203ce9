"""Starts a posterior at an ordinarily trained network, as MacAulay does."""

from __future__ import annotations

import dataclasses
import math
from pathlib import Path

import tf_keras

from tfpacbayes.data.sample import Inputs, Labels
from tfpacbayes.digests import json_digest
from tfpacbayes.graph import allow_list, building
from tfpacbayes.graph.blueprint import LayerSpec
from tfpacbayes.graph.feature_cache import reading_cache
from tfpacbayes.graph.provenance import weights_digest
from tfpacbayes.graph.tracing import trace
from tfpacbayes.layers.bayesian_layer import BayesianLayer
from tfpacbayes.seeds import derive_seed
from tfpacbayes.training import feeding
from tfpacbayes.training.checkpoints import resumable_fit
from tfpacbayes.training.fit.weighting import ClassWeight
from tfpacbayes.training.fit.weighting import weights_of_classes as resolved
from tfpacbayes.training.front_ends import compute_features
from tfpacbayes.training.model import BayesianModel
from tfpacbayes.training.priors.plain_training import plain_loss
from tfpacbayes.training.stem import Stem


def warm_start(
    model: BayesianModel,
    x: Inputs,
    y: Labels,
    *,
    epochs: int,
    batch_size: int,
    learning_rate: float,
    checkpoints: Path,
    seed: int,
    class_weight: ClassWeight = None,
    verbose: int = 0,
) -> None:
    """Moves the posterior's means to where plain training takes them.

    A posterior may see all the data. So a copy is trained, and nothing but the means is taken
    from it: the prior's centre and the frozen layers cannot change.

    ```python
    model = convert(net, prior=SpikeAndSlab())
    warm_start(model, x, y, epochs=10, batch_size=32, learning_rate=3e-3, checkpoints=path, seed=0)
    ```

    Args:
        model: A converted model, which is changed in place.
        x: The training inputs.
        y: Their class numbers, or a regression's values.
        epochs: Passes of Adam.
        batch_size: Examples in each step.
        learning_rate: Adam's first rate, which decays to zero along a cosine.
        checkpoints: A folder to resume from. Models that differ only in their prior may share it.
        seed: Fixes the order of the batches.
        class_weight: As for `fit`, with the classes by number.
        verbose: As for Keras's `fit`.
    """
    copy = learner = mean_network(model)
    source = trace(copy, regression=model.regression)
    x = x.reshape(-1, *source.blueprint.input_shape)
    with reading_cache(source.layers):
        compute_features(source, x)
        stem = Stem(source)
        features = stem.features(x)
        if features is not None:
            x, inputs = features, tf_keras.Input(features.shape[1:])
            learner = tf_keras.Model(inputs, stem.finish(inputs))
        steps = epochs * math.ceil(len(y) / batch_size)
        rate = tf_keras.optimizers.schedules.CosineDecay(learning_rate, steps)
        weights = resolved(class_weight, source.classes, y)
        loss = plain_loss(source, y, weights)
        learner.compile(tf_keras.optimizers.Adam(rate), loss, steps_per_execution=16)
        start = weights_digest(source.weights(), posterior=False)
        identity = json_digest(
            [start, len(y), epochs, batch_size, learning_rate, seed, *(weights or ())]
        )
        batches = feeding.batches(x, y, batch_size, derive_seed(seed, "warm start"))
        resumable_fit(learner, checkpoints, identity, batches, epochs=epochs, verbose=verbose)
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
