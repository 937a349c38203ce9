"""The network and the training that `tfpacbayes run` uses."""

from __future__ import annotations

import math
from collections.abc import Callable

import tf_keras
from tf_keras import layers

from tfpacbayes.bounds.priors import Gaussian
from tfpacbayes.certification.learned_prior import learn_prior
from tfpacbayes.data.sources import Source
from tfpacbayes.modeling.loss import PacBayesLoss
from tfpacbayes.modeling.model import BayesianModel

# The recipe was chosen with public data sets in view, so every run pays for its family: 16 or 32
# filters, a hidden layer or none, dropout or none, a fraction of 0.5 or 0.7, 30 or 60 epochs,
# and batch normalisation or none.
CANDIDATES = 2**6
_FILTERS = 16
_HIDDEN_UNITS = 64
_PRIOR_FRACTION = 0.5
_MAX_EPOCHS = 30
# Large data sets get fewer epochs and larger batches.
_EXAMPLES_PER_STAGE = 300_000
_SMALL_DATA = 10_000
_SMALL_IMAGE = 12


def default_network(source: Source) -> tf_keras.Model:
    """A small CNN for images and an MLP for the rest. It takes the inputs as they are stored."""
    stack = [tf_keras.Input(source.train.x.shape[1:])]
    if source.value_range:
        stack.append(layers.Rescaling(1 / source.value_range))
    if source.image_shape:
        stack.append(layers.Reshape(source.image_shape))
        if not source.value_range:
            stack.append(layers.Normalization())
        side, filters = min(source.image_shape[:2]), _FILTERS
        while side > _SMALL_IMAGE:
            stack += [layers.Conv2D(filters, 3, activation="relu"), layers.MaxPooling2D()]
            side, filters = (side - 2) // 2, 2 * _FILTERS
        if filters == _FILTERS:
            stack.append(layers.Conv2D(filters, 3, padding="same", activation="relu"))
        stack.append(layers.Flatten())
    else:
        stack += [layers.Flatten(), layers.Normalization()]
    hidden = layers.Dense(_HIDDEN_UNITS, activation="relu")
    return tf_keras.Sequential([*stack, hidden, layers.Dense(source.classes)])


def train(
    source: Source, announce: Callable[[str], None], *, natural_duplicates: bool, verbose: int
) -> BayesianModel:
    """Learns a prior on half of the training examples, then a posterior on all of them."""
    x, y = source.train.x, source.train.y
    batch_size = 32 if len(y) < _SMALL_DATA else 128
    announce("Learning the prior on half of the examples")
    model = learn_prior(
        default_network(source),
        x,
        y,
        fraction=_PRIOR_FRACTION,
        prior=Gaussian(0.01),
        epochs=_epochs(len(y) * _PRIOR_FRACTION),
        batch_size=batch_size,
        natural_duplicates=natural_duplicates,
        verbose=verbose,
    )
    announce("Training the posterior")
    epochs = _epochs(len(y))
    rate = tf_keras.optimizers.schedules.CosineDecay(3e-4, epochs * math.ceil(len(y) / batch_size))
    model.compile(tf_keras.optimizers.Adam(rate), PacBayesLoss(), steps_per_execution=16)
    model.fit(x, y, epochs=epochs, batch_size=batch_size, verbose=verbose)
    return model


def _epochs(examples: float) -> int:
    return min(_MAX_EPOCHS, math.ceil(_EXAMPLES_PER_STAGE / examples))
