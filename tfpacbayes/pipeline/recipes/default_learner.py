"""Chooses the learner that suits a data set, by its format alone."""

from __future__ import annotations

import dataclasses

import tf_keras

from tfpacbayes.data.schema import NamedShapes
from tfpacbayes.data.source import Examples, Source
from tfpacbayes.pipeline.recipes.design_data import recognise
from tfpacbayes.pipeline.recipes.label_free import gets_wavelets
from tfpacbayes.pipeline.recipes.own_model import OwnModel
from tfpacbayes.pipeline.recipes.recipe import Job
from tfpacbayes.training.learners.images import learn_images
from tfpacbayes.training.learners.learned import Learned
from tfpacbayes.training.learners.own_network import learn_own_network
from tfpacbayes.training.learners.tables.learn import learn_table
from tfpacbayes.training.priors.training_side import TrainingSide

_EXAMPLES_TO_RECOGNISE = 1000


def learn(
    side: TrainingSide, job: Job, own: OwnModel | None, *, trials: int, delta: float
) -> Learned:
    """Trains an ordinary network. The examples reach it through `side` alone."""
    source, shape = job.source, job.source.train.x.shape[1:]
    if own:
        return learn_own_network(
            side,
            own.network(source),
            public_weights=own.public_weights,
            trials=trials,
            seed=job.seed,
            folder=job.folder / "learner",
            verbose=job.verbose,
        )
    if source.image_shape and gets_wavelets(source):
        return learn_images(
            side,
            input_shape=shape,
            image_shape=source.image_shape,
            value_range=source.value_range,
            classes=source.classes,
            wavelets_are_free=not _is_design_data(side, source),
            delta=delta,
            trials=trials,
            seed=job.seed,
            folder=job.folder / "learner",
            verbose=job.verbose,
        )
    learned = learn_table(
        side,
        input_shape=shape,
        columns=source.columns,
        classes=source.classes,
        delta=delta,
        trials=trials,
        seed=job.seed,
    )
    if source.inputs is None:
        return learned
    return Learned(_with_inputs(learned.network, source.inputs), learned.trials, learned.history)


def _is_design_data(side: TrainingSide, source: Source) -> bool:
    """This chooses the learner, so it too may look only at the training side."""
    count = min(side.total // 4, side.largest, _EXAMPLES_TO_RECOGNISE)
    taken = Examples(*side.take(max(1, count)))
    return recognise(dataclasses.replace(source, train=taken)) is not None


def _with_inputs(network: tf_keras.Model, shapes: NamedShapes) -> tf_keras.Model:
    """A network on joined rows, as one that takes each input by its name."""
    inputs = [tf_keras.Input(shape or (1,), name=name) for name, shape in shapes]
    joined = tf_keras.layers.Concatenate()([tf_keras.layers.Flatten()(x) for x in inputs])
    return tf_keras.Model(inputs, network(joined))
