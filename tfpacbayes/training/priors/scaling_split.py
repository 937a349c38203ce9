"""Fits a network's scaling on a tenth of the rows, for a prior that is never trained."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import tensorflow as tf
import tf_keras
from numpy.typing import NDArray

from tfpacbayes.bounds.priors import Prior
from tfpacbayes.data import packing
from tfpacbayes.data.anonymity import basis_after, owners_of, pooled, reined_in
from tfpacbayes.data.groups import GroupIds
from tfpacbayes.data.sample import Inputs, Labels
from tfpacbayes.data.split import PriorSplit
from tfpacbayes.graph import allow_list
from tfpacbayes.graph.feature_cache import reading_cache
from tfpacbayes.graph.keras_types import KerasModel
from tfpacbayes.graph.provenance import PublicWeights
from tfpacbayes.graph.tracing import Trace, trace
from tfpacbayes.layers.columns import TfKerasColumns
from tfpacbayes.layers.ngrams import TfKerasNGrams
from tfpacbayes.seeds import derive_seed, seeded_initialisation
from tfpacbayes.training.convert import checked_trace, make_bayesian
from tfpacbayes.training.front_ends import compute_features
from tfpacbayes.training.model import BayesianModel
from tfpacbayes.training.priors import output_scaling
from tfpacbayes.training.priors.moments import assign_moments, fit_normalization
from tfpacbayes.training.priors.splitting import split_off
from tfpacbayes.training.priors.text_axes import fit_text_axes
from tfpacbayes.training.priors.warm_start import mean_network
from tfpacbayes.training.public_weights import is_public, public_copy

FRACTION = 0.1
_MOST_ROWS = 4096  # Enough for means, variances and the commoner categories.
_ROWS_PER_CALL = 64
# The length of a typical row after `principal_axes`, and of its constant. Noise of this size in
# the logits makes the training loss a close stand-in for the error.
_LENGTH = 8.0
_CONSTANT = 2.0
_RANDOM_KINDS = ("Dense", "Conv1D", "Conv2D", "Embedding")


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

    ```python
    model = convert_with_scaling(net, x, y, prior=Gaussian())
    ```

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
    source = checked_trace(net, public_weights, learns_prior=True, regression=regression)
    to_fit = _layers_to_fit(source, principal_axes, public_weights)
    scales_output = output_scaling.is_needed(source, public_weights)
    copy = _initialised_copy(source, public_weights, seed)

    def bayesian(plain: tf_keras.Model, split: PriorSplit | None = None) -> BayesianModel:
        traced = trace(plain, regression=regression)
        return make_bayesian(
            traced,
            prior,
            "local",
            seed,
            public_weights,
            split,
            trained_on_split=False,
            covariance=covariance,
        )

    if not (to_fit or scales_output):
        return bayesian(copy)

    sample = packing.as_sample(x, y, source.blueprint.schema(), source.classes, groups)
    split_seed = derive_seed(seed, "split")
    split, rows, labels = split_off(sample, FRACTION, split_seed, natural_duplicates)
    step = math.ceil(len(rows) / _MOST_ROWS)
    rows = np.asarray(rows[::step])
    groups = None if groups is None else groups[np.isin(groups, split.groups)]
    of_rows = None if groups is None else groups[::step]
    for name in to_fit:
        copy.get_layer(name).trainable = False
    # Statistics further in must be those of the network that the posterior starts from.
    copy = mean_network(bayesian(copy))
    originals = dict(
        zip((spec.name for spec in source.blueprint.layers), source.layers, strict=True)
    )
    with reading_cache(source.layers):
        for name in to_fit:
            layer = copy.get_layer(name)
            if isinstance(layer, TfKerasColumns):  # It precedes any front end.
                layer.other_spellings = originals[name].other_spellings
            else:
                compute_features(trace(copy), rows)
            _fit(
                layer,
                _inputs_of(copy, layer, rows),
                of_rows,
                is_principal_axes=name == principal_axes,
            )
        if scales_output:
            copy = output_scaling.scaled_to(copy, source, labels, groups, output_unit)
    return bayesian(copy, split)


def _layers_to_fit(
    source: Trace, principal_axes: str | None, public_weights: PublicWeights
) -> list[str]:
    """The deterministic layers whose variables nothing vouches for yet, from the input on."""
    names = []
    for spec, layer in zip(source.blueprint.layers, source.layers, strict=True):
        is_deterministic = spec.kind not in _RANDOM_KINDS or spec.name == principal_axes
        is_kept = is_public(layer, public_weights) and (spec.kind != "Columns" or layer.is_fitted)
        if is_deterministic and allow_list.variables_of(layer) and not is_kept:
            names.append(spec.name)
    return names


def _initialised_copy(source: Trace, public_weights: PublicWeights, seed: int) -> tf_keras.Model:
    copy = public_copy(source, public_weights)
    for index, spec in enumerate(source.blueprint.layers):
        layer = copy.get_layer(spec.name)
        for role, variable in allow_list.variables_of(layer).items():
            if role.endswith("kernel") and not is_public(layer, public_weights):
                start_seed = derive_seed(seed, "start", index, role)
                variable.assign(seeded_initialisation(variable.shape, start_seed))
    return copy


def _inputs_of(
    model: tf_keras.Model, layer: tf_keras.layers.Layer, rows: Inputs
) -> Iterator[NDArray[np.float32]]:
    """What the layer receives, in batches, since all of a convolution's maps may not fit."""
    before = tf_keras.Model(model.input, layer.get_input_at(0))
    for start in range(0, len(rows), _ROWS_PER_CALL):
        yield before(tf.constant(rows[start : start + _ROWS_PER_CALL])).numpy()


def _fit(
    layer: tf_keras.layers.Layer,
    batches: Iterator[NDArray[np.float32]],
    groups: GroupIds | None,
    *,
    is_principal_axes: bool,
) -> None:
    """A layer without statistics, such as LayerNormalization, keeps its initial values."""
    if is_principal_axes:
        layer.set_weights(_principal_axes(np.concatenate(list(batches)), groups))
    elif isinstance(layer, TfKerasColumns):
        layer.adapt(np.concatenate(list(batches)), groups)
    elif isinstance(layer, TfKerasNGrams):
        fit_text_axes(layer, np.concatenate(list(batches)), groups)
    elif isinstance(layer, tf_keras.layers.BatchNormalization):
        assign_moments(layer.moving_mean, layer.moving_variance, batches, layer.axis)
    elif isinstance(layer, tf_keras.layers.Normalization):
        fit_normalization(layer, np.concatenate(list(batches)), groups)


def _principal_axes(
    inputs: NDArray[np.float32], groups: GroupIds | None
) -> list[NDArray[np.float64]]:
    """The kernel and the bias of a Dense layer."""
    features = np.nan_to_num(pooled(inputs, owners_of(inputs, groups)))
    middle = np.median(features, axis=0)
    offsets = reined_in(features - middle)
    mean, centred = middle + offsets.mean(axis=0), offsets - offsets.mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    axes = basis_after(axes[:, ::-1], len(np.unique(owners_of(inputs))), len(axes))
    axes *= _LENGTH / (math.sqrt(variances.sum()) or 1)
    return [np.pad(axes, [(0, 0), (0, 1)]), np.append(-mean @ axes, _CONSTANT)]
