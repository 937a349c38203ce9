"""Learns a prior on one part of the data, so that a certificate can count the rest."""

from __future__ import annotations

import dataclasses
import math
import numbers
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import tensorflow as tf

from tfpacbayes.bounds.priors import Priors, all_priors, priors_by_layer
from tfpacbayes.checks import check_count, checked_public_weights
from tfpacbayes.data import packing
from tfpacbayes.data.class_order import check_class_names, names_among
from tfpacbayes.data.conventions import conventions_of
from tfpacbayes.data.given import GivenGroups, GivenInputs, GivenLabels
from tfpacbayes.declarations import Declarations
from tfpacbayes.graph.either_keras import KerasModel
from tfpacbayes.graph.provenance import PublicWeights
from tfpacbayes.graph.traced.cache_files import kept_in
from tfpacbayes.graph.tracing import trace
from tfpacbayes.readers.tables import frames
from tfpacbayes.seeds import resolve_seed
from tfpacbayes.training.convert import check_options, make_bayesian
from tfpacbayes.training.convertible import RandomLayers, checked_trace, trace_with_parts
from tfpacbayes.training.fit.weighting import ClassWeight, by_number, separate_groups
from tfpacbayes.training.model import BayesianModel
from tfpacbayes.training.priors.plain_training import PlainTraining
from tfpacbayes.training.priors.training_side import split_off
from tfpacbayes.training.public_weights import declare_fitted_elsewhere, refuse_fitted


def learn_prior(
    net: KerasModel,
    x: GivenInputs,
    y: GivenLabels = None,
    *,
    groups: GivenGroups = None,
    regression: bool = False,
    fraction: float = 0.5,
    prior: Priors | None = None,
    random_layers: RandomLayers = None,
    covariance: str = "diagonal",
    epochs: int = 30,
    batch_size: int = 32,
    learning_rate: float = 3e-3,
    augment: Callable[[tf.Tensor], tf.Tensor] | None = None,
    class_weight: ClassWeight = None,
    estimator: str = "local",
    public_weights: PublicWeights = False,
    fitted_elsewhere: bool = False,
    natural_duplicates: bool = False,
    class_names: Sequence[str] | None = None,
    checkpoints: str | os.PathLike[str] | None = None,
    seed: int | None = None,
    verbose: int | str = "auto",
) -> BayesianModel:
    """Like `convert`, with the prior centred on a copy of `net` trained on part of the data.

    The model remembers that part. Train and certify it on all of the data: the certificate
    counts only the rest. `Columns` and normalisation layers are fitted on the prior's part alone.

    Example:
        model = pb.learn_prior(net, x, y, prior=pb.Gaussian(stddev=0.02))
        model.compile(optimizer="adam", loss=pb.PacBayesLoss())
        model.fit(x, y, epochs=10)
        certificate = pb.certify(model, x, y)

    Args:
        net: As for `convert`. Its weights are ignored, unless they are declared public.
        x: All the training inputs, or a finite `tf.data.Dataset` of (inputs, labels). A large
            prior's part is kept in a temporary file.
        y: Integer, one-hot or text labels, or a regression's numbers, unless `x` is a dataset.
        groups: Each example's group, or the name of the DataFrame's column that holds it, which
            is then no feature. The prior takes whole groups. Pass the same to `fit` and `certify`.
        regression: As for `convert`, but the labels may have any size: the model gets a fixed
            last layer with the mean and the spread of those in the prior's part.
        fraction: The prior's share of the examples or groups, chosen by a seeded shuffle.
        prior: The distribution around the learned weights; by default `Gaussian()`.
        random_layers: As for `convert`. The other trainable layers keep what they learn on the
            prior's part, as normalisation layers do by default.
        covariance: As for `convert`.
        epochs: Passes of Adam over the prior's part, on cross-entropy or else Huber's loss.
        batch_size: Examples in each step.
        learning_rate: Adam's first rate, which decays to zero along a cosine.
        augment: Changes each batch of the prior's inputs, with TensorFlow operations or Keras
            layers. It must bring in nothing from the other examples.
        class_weight: What each class weighs in the prior's training, by its number or name; or
            "balanced", from the counts in the prior's part. The certificate weighs nothing.
        estimator: As for `convert`.
        public_weights: Declares that the weights of `net` owe nothing to this data. Training
            then starts from them, and frozen layers keep them. "frozen" declares it of the frozen
            layers alone, and the others start afresh.
        fitted_elsewhere: As for `convert`.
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
    prior = check_options(prior, estimator, covariance)
    if not all(one.takes_centre for one in all_priors(prior)):
        raise ValueError("A prior with zero_mean=True has no centre to learn. Use convert.")
    check_count("epochs", epochs, minimum=1)
    check_count("batch_size", batch_size, minimum=1)
    if not isinstance(fraction, numbers.Real) or not 0 < fraction < 1:
        raise ValueError(f"Expected a fraction strictly between 0 and 1, received {fraction!r}.")
    if not isinstance(learning_rate, numbers.Real) or not 0 < learning_rate < math.inf:
        raise ValueError(f"Expected a positive learning_rate, received {learning_rate!r}.")
    declared = Declarations(
        natural_duplicates=natural_duplicates, fitted_elsewhere=fitted_elsewhere
    )
    seed = resolve_seed(seed)
    public_weights = checked_public_weights(public_weights)
    source = checked_trace(
        net,
        public_weights,
        learns_prior=True,
        regression=bool(regression),
        random_layers=random_layers,
    )
    priors_by_layer(prior, [layer.name for layer in source.layers if layer.weights])  # Fail early.
    if not declared.fitted_elsewhere:
        refuse_fitted(net, source, public_weights)
    names = check_class_names(class_names, source.classes)
    names = names or names_among(x, y, source.classes)
    schema = dataclasses.replace(source.blueprint.schema(names), conventions=conventions_of(net))
    class_weight = by_number(class_weight, source.classes, names)
    x, ids = separate_groups(x, groups, schema)
    schema = dataclasses.replace(schema, conventions=frames.learn_conventions(schema, x, y, groups))
    sample = packing.as_sample(frames.encode_inputs(x, schema), y, schema, source.classes, ids)
    split, rows = split_off(sample, fraction, seed, declared.natural_duplicates)
    folder = None if checkpoints is None else Path(checkpoints)
    training = PlainTraining(
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        augment=augment,
        class_weight=class_weight,
        checkpoints=folder,
        verbose=verbose,
    )
    with kept_in(folder and folder / "features"):
        copy = training.fit_fresh_copy(
            source, public_weights, rows, split.to_config(), seed, frames.spellings_in(x, schema)
        )
    chosen = source.chosen
    if chosen is None:
        trained = trace(copy, regression=bool(regression))
    else:  # A chosen normalisation layer is traced only now, so that it has trained as one.
        trained = trace_with_parts(
            copy, public_weights, False, bool(regression), lambda layer: layer.name in chosen
        )
    model = make_bayesian(
        trained, prior, estimator, seed, public_weights, split, covariance=covariance
    )
    if declared.fitted_elsewhere:
        declare_fitted_elsewhere(model)
    model.class_names, model.conventions = names, schema.conventions
    model.frame_columns = packing.frame_columns_of(x, schema)
    return model
