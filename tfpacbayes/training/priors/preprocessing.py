"""A fresh copy of a network, with its preprocessing fitted to the rows that a prior may see.

These statistics are exported, so they come from pooled values, which give no single row away.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np
import tensorflow as tf
import tf_keras
from numpy.typing import NDArray

from tfpacbayes.data.anonymity import basis_after, clip_lengths, owners_of, pool_values
from tfpacbayes.data.categories import Codes
from tfpacbayes.data.groups import Owners
from tfpacbayes.data.sample import Inputs, Labels
from tfpacbayes.graph import allow_list
from tfpacbayes.graph.blueprint import unused_name
from tfpacbayes.graph.provenance import PublicWeights
from tfpacbayes.graph.traced.feature_cache import reading_cache
from tfpacbayes.graph.tracing import Trace, trace
from tfpacbayes.layers.columns import TfKerasColumns
from tfpacbayes.layers.ngrams import TfKerasNGrams
from tfpacbayes.layers.vocabulary import Vocabulary
from tfpacbayes.seeds import derive_seed, seeded_initialisation
from tfpacbayes.training.fit.fixed_layers import cache_features, output_batches, outputs_of
from tfpacbayes.training.priors.training_side import TrainingRows, part
from tfpacbayes.training.public_weights import is_public, public_copy, trained_head

ROWS_FOR_MOMENTS = 4096  # Enough for means, variances and the commoner categories.
_ROWS_PER_CALL = 64  # All of a convolution's maps may not fit in memory.
_ROUNDING = 1e-13  # The share of a mean square that float64 sums can get wrong.
# The length of a typical row on its principal axes, and of its constant. Noise of this size in the
# logits makes the training loss a close stand-in for the error.
_LENGTH = 8.0
_CONSTANT = 2.0
# Of a text's outputs. The leading ones are then about as large as a standardised column.
_MEAN_SQUARED_LENGTH = 32


def fresh_copy(
    source: Trace, public_weights: PublicWeights, seed: int, *, by_role: bool = False
) -> tf_keras.Model:
    """An ordinary copy that owes nothing to any data: its kernels are public, or else seeded.

    With `by_role`, a kernel's name enters its seed, and a layer may have several. Without, those of
    a separable convolution follow Keras's own seed, as they did in stored searches.
    """
    copy = public_copy(source, public_weights)
    for index, spec in enumerate(source.blueprint.layers):
        layer = copy.get_layer(spec.name)
        for role, variable in allow_list.variables_of(layer).items():
            is_seeded = role.endswith("kernel") if by_role else role == "kernel"
            is_seeded &= spec.settings.get("fill") is None
            if is_seeded and not is_public(layer, public_weights):
                keys = (index, role) if by_role else (index,)
                start = seeded_initialisation(variable.shape, derive_seed(seed, "start", *keys))
                variable.assign(start)
    return copy


def unfitted_layers(source: Trace, public_weights: PublicWeights) -> dict[str, str]:
    """By name, the kind of each layer whose variables nothing vouches for, from the input on."""
    return {
        spec.name: spec.kind
        for spec, layer in zip(source.blueprint.layers, source.layers, strict=True)
        if allow_list.variables_of(layer)
        and not (is_public(layer, public_weights) and (spec.kind != "Columns" or layer.is_fitted))
    }


def fit_layers(
    network: tf_keras.Model,
    source: Trace,
    names: Iterable[str],
    rows: TrainingRows,
    most_rows: int,
    other_spellings: Sequence[Codes] | None = None,
) -> None:
    """Fits each of these layers in turn to what it receives, for evenly spaced rows.

    A Dense layer is turned to the principal axes. A layer without statistics, such as
    LayerNormalization, keeps its initial values.

    Args:
        network: A copy of `source`, which is changed in place.
        source: The user's network.
        names: The layers, from the input on.
        rows: The rows that the prior may see.
        most_rows: How many of them are enough.
        other_spellings: For `Columns.adapt`; by default those of the layer in `source`.
    """
    some = slice(None, None, math.ceil(len(rows.y) / most_rows))
    x, groups = rows.x[some], part(rows.groups, some)
    originals = dict(
        zip((spec.name for spec in source.blueprint.layers), source.layers, strict=True)
    )
    for name in names:
        layer = network.get_layer(name)
        if isinstance(layer, TfKerasColumns):  # It precedes any encoder.
            layer.other_spellings = other_spellings or originals[name].other_spellings
        else:
            cache_features(trace(network), x)
        before = tf_keras.Model(network.input, layer.get_input_at(0))
        with reading_cache(network.layers):
            _fit_layer(layer, before, x, groups)


def needs_output_scaling(source: Trace, public_weights: PublicWeights) -> bool:
    """A regression does, unless it scales its own outputs, or keeps a trained last layer."""
    last = source.blueprint.last_layer
    if not source.blueprint.regression or last is None or last.kind == "Rescaling":
        return False
    layer = source.layers[source.blueprint.layers.index(last)]
    is_frozen = not layer.trainable and bool(allow_list.variables_of(layer))
    is_published = public_weights is True and trained_head(source) is not None
    return not (is_frozen or is_published)


def with_output_scaling(
    copy: tf_keras.Model, source: Trace, y: Labels, groups: Owners | None = None, unit: float = 1.0
) -> tf_keras.Model:
    """The same layers and one more, after which 0 is the labels' mean and 1 is `unit` spreads.

    An activation such as a sigmoid limits the outputs on purpose. Then 0 stays 0, and 1 becomes
    the largest pooled label, if that is more.
    """
    last = source.blueprint.last_layer
    assert last is not None
    shared = np.nan_to_num(pool_values(y, groups))
    if last.settings.get("activation", "linear") != "linear" or "LU" in last.kind:
        scale, offset = max(1.0, float(np.abs(shared).max())), 0.0
    else:
        scale, offset = unit * spread_of(shared), float(shared.mean())
    name = unused_name("output_scaling", {layer.name for layer in copy.layers})
    scaling = tf_keras.layers.Rescaling(scale, offset, name=name, dtype="float32")
    return tf_keras.Model(copy.input, scaling(copy.output))


def spread_of(y: np.ndarray) -> float:
    """The labels' standard deviation, or 1 if they are all equal."""
    return float(y.std(dtype=np.float64)) or 1.0


def _fit_layer(
    layer: tf_keras.layers.Layer, before: tf_keras.Model, x: Inputs, groups: Owners | None
) -> None:
    if isinstance(layer, TfKerasColumns):
        layer.adapt(outputs_of(before, x, rows_per_call=ROWS_FOR_MOMENTS), groups)
    elif isinstance(layer, TfKerasNGrams):
        _fit_text_axes(layer, outputs_of(before, x), groups)
    elif isinstance(layer, tf_keras.layers.Normalization):
        _fit_normalization(layer, outputs_of(before, x), groups)
    elif isinstance(layer, tf_keras.layers.BatchNormalization):
        batches = output_batches(before, x, _ROWS_PER_CALL)
        _assign_moments(layer.moving_mean, layer.moving_variance, batches, layer.axis)
    elif isinstance(layer, tf_keras.layers.Dense):
        _fit_principal_axes(layer, outputs_of(before, x), groups)


def _fit_normalization(
    layer: tf_keras.layers.Normalization, inputs: Inputs, groups: Owners | None
) -> None:
    """In place of `adapt`, whose mean and variance would give an extreme value away."""
    some = slice(None, None, math.ceil(len(inputs) / ROWS_FOR_MOMENTS))
    shared = np.nan_to_num(pool_values(inputs[some], owners_of(inputs, groups)[some]))
    _assign_moments(layer.adapt_mean, layer.adapt_variance, [shared], layer.axis)
    layer.finalize_state()


def _assign_moments(
    mean: tf.Variable,
    variance: tf.Variable,
    batches: Iterable[NDArray[np.floating]],
    kept_axes: Sequence[int],
) -> None:
    """Sets the variables to the moments over all but the kept axes."""
    count, total, squares = 0, np.zeros(()), np.zeros(())
    for batch in batches:
        kept = {axis % batch.ndim for axis in kept_axes}
        others = tuple(axis for axis in range(batch.ndim) if axis not in kept)
        count += math.prod(batch.shape[axis] for axis in others)
        total = total + batch.sum(axis=others, dtype=np.float64)
        squares = squares + np.square(batch, dtype=np.float64).sum(axis=others)
    spread = squares / count - (total / count) ** 2
    # A feature that is constant in these rows would make any other value of it enormous.
    spread = np.where(spread > _ROUNDING * squares / count, spread, 1)
    mean.assign(np.reshape(total / count, mean.shape))
    variance.assign(np.reshape(spread, variance.shape))


def _fit_principal_axes(
    layer: tf_keras.layers.Dense, inputs: Inputs, groups: Owners | None
) -> None:
    """Centres the inputs and turns them to their principal axes. One more unit is a constant."""
    features = np.nan_to_num(pool_values(inputs, owners_of(inputs, groups)))
    middle = np.median(features, axis=0)
    offsets = clip_lengths(features - middle)
    mean, centred = middle + offsets.mean(axis=0), offsets - offsets.mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    axes = basis_after(axes[:, ::-1], len(np.unique(owners_of(inputs))), len(axes))
    axes *= _LENGTH / (math.sqrt(variances.sum()) or 1)
    layer.set_weights([np.pad(axes, [(0, 0), (0, 1)]), np.append(-mean @ axes, _CONSTANT)])


def _fit_text_axes(layer: TfKerasNGrams, texts: Inputs, groups: Owners | None) -> None:
    """Projects the n-grams on their leading singular vectors: latent semantic analysis."""
    from sklearn.utils.extmath import randomized_svd  # Slow to import, and needed only here.

    vocabulary = Vocabulary.of(texts, layer.size, groups)
    rank = min(layer.units, *vocabulary.features.shape)
    axes = randomized_svd(vocabulary.features, rank, n_iter=3, random_state=0)[2].T
    axes = basis_after(axes, len(np.unique(texts, axis=0)), min(layer.units, len(axes)))
    squares = np.sum((vocabulary.features @ axes) ** 2) or 1
    axes = axes * math.sqrt(_MEAN_SQUARED_LENGTH * len(texts) / squares)
    projection = np.pad(axes, [(0, 0), (0, layer.units - axes.shape[1])])
    layer.set_weights(vocabulary.variables(projection, layer.size))
