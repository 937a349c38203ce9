"""Learns a prior on one part of the data, so that a certificate can count the rest."""

from __future__ import annotations

import functools
import math
import numbers
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tf_keras

from tfpacbayes import code_identity
from tfpacbayes.bounds.priors import Gaussian, Prior
from tfpacbayes.bounds.theorems.evidence import MIN_SAMPLE_SIZE
from tfpacbayes.certification.census import refuse_many_copies, take_census
from tfpacbayes.checks import check_count
from tfpacbayes.data import packing
from tfpacbayes.data.class_order import checked_names, names_among
from tfpacbayes.data.fingerprints import fingerprints
from tfpacbayes.data.sample import Inputs, Labels, Sample
from tfpacbayes.data.split import PriorSplit, random_mask
from tfpacbayes.data.spool import Spool
from tfpacbayes.digests import json_digest
from tfpacbayes.errors import CertificationError, DivergedError
from tfpacbayes.graph import allow_list, building, heads
from tfpacbayes.graph.provenance import weights_digest
from tfpacbayes.graph.tracing import Trace, trace
from tfpacbayes.readers.tables import frames
from tfpacbayes.seeds import derive_seed, resolve_seed, seeded_initialisation
from tfpacbayes.training import feeding
from tfpacbayes.training.checkpoints import resumable_fit
from tfpacbayes.training.convert import check_options, checked_trace, make_bayesian
from tfpacbayes.training.model import BayesianModel
from tfpacbayes.training.stem import Stem

# Of a larger split, evenly spaced rows are enough for means and vocabularies.
_VALUES_FOR_STATISTICS = 2**26


def learn_prior(
    net: Any,
    x: Any,
    y: Any = None,
    *,
    fraction: float = 0.5,
    prior: Prior | None = None,
    epochs: int = 30,
    batch_size: int = 32,
    learning_rate: float = 3e-3,
    augment: Callable[[tf.Tensor], tf.Tensor] | None = None,
    estimator: str = "local",
    public_weights: bool = False,
    natural_duplicates: bool = False,
    class_names: Sequence[str] | None = None,
    checkpoints: str | os.PathLike[str] | None = None,
    seed: int | None = None,
    verbose: int | str = "auto",
) -> BayesianModel:
    """Like `convert`, with the prior centred on a copy of `net` trained on part of the data.

    The model remembers that part. Train and certify it on all of the data: the certificate
    counts only the rest. `Columns` and normalisation layers are fitted on the prior's part alone.

    ```python
    model = learn_prior(net, x, y, prior=Gaussian(stddev=0.02))
    model.compile(optimizer="adam", loss=PacBayesLoss())
    model.fit(x, y, epochs=10)
    certificate = certify(model, x, y)
    ```

    Args:
        net: As for `convert`. Its weights are ignored, unless they are declared public.
        x: All the training inputs, or a finite `tf.data.Dataset` of (inputs, labels). A large
            prior's part is kept in a temporary file.
        y: Integer, one-hot or text labels, unless `x` is a dataset.
        fraction: The prior's share of the examples, chosen by a seeded shuffle.
        prior: The distribution around the learned weights; by default `Gaussian()`.
        epochs: Passes of Adam over the prior's part, on cross-entropy.
        batch_size: Examples in each step.
        learning_rate: Adam's first rate, which decays to zero along a cosine.
        augment: Changes each batch of the prior's inputs, with TensorFlow operations or Keras
            layers. It must bring in nothing from the other examples.
        estimator: As for `convert`.
        public_weights: Declares that the weights of `net` owe nothing to this data. Training
            then starts from them, and frozen layers keep them.
        natural_duplicates: Declares that equal examples arose independently. Without it, many
            are refused, and one that lies on both sides of the split counts as a mistake.
        class_names: As for `convert`.
        checkpoints: A folder for the state after each epoch, and for TensorBoard's logs. The same
            call, with the same `seed`, resumes from it. Other data or arguments are refused.
        seed: Fixes the split, the initialisation, the order of the batches and the weights'
            noise. Dropout follows `keras.utils.set_random_seed`, which also fixes the default.
        verbose: As for Keras's `fit`.

    Raises:
        CertificationError: The result could never be certified. It lists every reason.
    """
    prior = check_options(prior, estimator)
    if isinstance(prior, Gaussian) and prior.zero_mean:
        raise ValueError("A prior with zero_mean=True has no centre to learn. Use convert.")
    check_count("epochs", epochs, minimum=1)
    check_count("batch_size", batch_size, minimum=1)
    if not isinstance(fraction, numbers.Real) or not 0 < fraction < 1:
        raise ValueError(f"Expected a fraction strictly between 0 and 1, received {fraction!r}.")
    if not isinstance(learning_rate, numbers.Real) or not 0 < learning_rate < math.inf:
        raise ValueError(f"Expected a positive learning_rate, received {learning_rate!r}.")
    seed = resolve_seed(seed)
    source = checked_trace(net, public_weights, learns_prior=True)
    names = checked_names(class_names, source.classes)
    names = names or names_among(x, y, source.classes)
    schema = source.blueprint.schema(names)
    sample = packing.as_sample(frames.encoded(x, schema), y, schema, source.classes)
    split, prior_x, prior_y = _split(
        sample, fraction, derive_seed(seed, "split"), bool(natural_duplicates)
    )
    copy = _fresh_copy(source, prior_x, public_weights, seed)
    steps = epochs * math.ceil(len(prior_y) / batch_size)
    described_augment = code_identity.identity(augment)
    learner, stem = copy, Stem(trace(copy))
    if augment is None and (features := stem.features(prior_x)) is not None:
        prior_x, inputs = features, tf_keras.Input(features.shape[1:])
        learner = tf_keras.Model(inputs, stem.finish(inputs))
    learner.compile(
        tf_keras.optimizers.Adam(tf_keras.optimizers.schedules.CosineDecay(learning_rate, steps)),
        loss=_cross_entropy(source),
    )
    batches = feeding.batches(prior_x, prior_y, batch_size, derive_seed(seed, "order"))
    if augment is not None:
        if isinstance(augment, keras.Layer | tf_keras.layers.Layer):
            augment = functools.partial(augment, training=True)  # Or noise layers do nothing.
        batches = batches.map(lambda x, y: (augment(x), y)).prefetch(1)
    if checkpoints is None:
        learner.fit(batches, epochs=epochs, verbose=verbose)
    else:
        # Weights from another split could have seen the examples that this one leaves to certify.
        settings = [epochs, batch_size, float(learning_rate), described_augment, seed]
        settings += [layer.trainable for layer in source.layers]
        start = public_weights and weights_digest(source.weights(), posterior=False)
        identity = json_digest([split.to_config(), source.blueprint.unnamed(), start, settings])
        resumable_fit(learner, Path(checkpoints), identity, batches, epochs=epochs, verbose=verbose)
    trained = trace(copy)
    if not all(np.isfinite(v).all() for values in trained.weights() for v in values.values()):
        raise DivergedError(
            "The prior's training diverged to NaN. Lower learning_rate, and scale the inputs."
        )
    model = make_bayesian(trained, prior, estimator, seed, public_weights, split)
    model.class_names = names
    return model


def _split(
    sample: Sample, fraction: float, seed: int, natural_duplicates: bool
) -> tuple[PriorSplit, Inputs, Labels]:
    census = take_census(sample, None, natural_duplicates=True)
    prior_size = round(census.rows * fraction)
    if prior_size < 1 or census.rows - prior_size < MIN_SAMPLE_SIZE:
        raise CertificationError(
            f"Too few examples: fraction={fraction} leaves {prior_size} for the prior and "
            f"{census.rows - prior_size} for the certificate, which needs {MIN_SAMPLE_SIZE}. "
            "Change the fraction, or use more data."
        )
    if not natural_duplicates:
        refuse_many_copies(census.rows, census.rows - census.copies)
    for_prior = random_mask(census.rows, prior_size, seed)
    prints, inputs, labels = [], Spool(sample.input_shape, np.float32), []
    start = 0
    for x, y in census.batches():
        chosen = for_prior[start : start + len(y)]
        start += len(y)
        prints.append(fingerprints(x, y))
        inputs.append(x[chosen])
        labels.append(y[chosen])
    split = PriorSplit.of(np.concatenate(prints), for_prior, natural_duplicates)
    return split, inputs.array(), np.concatenate(labels)


def _fresh_copy(source: Trace, x: Inputs, public_weights: bool, seed: int) -> tf_keras.Model:
    copy = building.build(source.blueprint)
    if public_weights:
        building.assign(source.blueprint, copy, source.weights())
    x = x[:: math.ceil(x.size / _VALUES_FOR_STATISTICS)]
    for index, (spec, original) in enumerate(
        zip(source.blueprint.layers, source.layers, strict=True)
    ):
        layer = copy.get_layer(spec.name)
        layer.trainable = original.trainable
        if spec.kind == "Columns" and not layer.is_fitted:
            layer.adapt(x)
        elif public_weights:
            continue
        elif (kernel := allow_list.variables_of(layer).get("kernel")) is not None:
            kernel.assign(seeded_initialisation(kernel.shape, derive_seed(seed, "start", index)))
        elif spec.kind == "Normalization" and layer.input_mean is None:
            before = tf_keras.Model(copy.input, layer.get_input_at(0))
            layer.adapt(before.predict(x, batch_size=1024, verbose=0), batch_size=1024)
    return copy


def _cross_entropy(source: Trace) -> Any:
    def cross_entropy(labels: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        log_probabilities = heads.log_probabilities(outputs, source.blueprint.head)
        targets = tf.one_hot(tf.cast(tf.reshape(labels, [-1]), tf.int32), source.classes)
        return -tf.reduce_sum(targets * log_probabilities, axis=1)

    return cross_entropy
