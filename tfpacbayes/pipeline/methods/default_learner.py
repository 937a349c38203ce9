"""Chooses the learner that suits a data set, by its format alone."""

from __future__ import annotations

import tf_keras

from tfpacbayes.bounds.lattice import WAVELET_DESIGNS
from tfpacbayes.data.design_data import recognise
from tfpacbayes.data.sample import NO_CLASSES
from tfpacbayes.data.schema import NamedShapes
from tfpacbayes.data.source import Source
from tfpacbayes.graph.blueprint import Blueprint
from tfpacbayes.learners.images import learn_images
from tfpacbayes.learners.learned import Learned
from tfpacbayes.learners.own_network import learn_own_network
from tfpacbayes.learners.tables.encoded import Encoded
from tfpacbayes.learners.tables.learn import learn_table
from tfpacbayes.pipeline.methods.label_free import gets_wavelets
from tfpacbayes.pipeline.methods.own_model import OwnModel
from tfpacbayes.pipeline.methods.recipe import Job
from tfpacbayes.training.priors.training_side import TrainingSide

_EXAMPLES_TO_RECOGNISE = 1000
# The default convolutions were tried on the same data as the wavelets, in fewer forms than this.
_CONVOLUTION_DESIGNS = 16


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
            regression=source.classes == NO_CLASSES,
            aim=job.aim,
            delta=delta,
            trials=trials,
            seed=job.seed,
            folder=job.folder / "learner",
            verbose=job.verbose,
        )
    encoded = Encoded(job.encoder, source.columns) if job.encoder else None
    if encoded:
        side.add_features(encoded.values(source.train.x), keeps_inputs=bool(source.columns))
    elif source.image_shape and gets_wavelets(source):
        return learn_images(
            side,
            input_shape=shape,
            image_shape=source.image_shape,
            value_range=source.value_range,
            classes=source.classes,
            wavelets_are_free=not _is_design_data(side, source),
            delta=delta,
            aim=job.aim,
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
        aim=job.aim,
        trials=trials,
        seed=job.seed,
        encoded=encoded,
    )
    if source.inputs is None:
        return learned
    return Learned(_with_inputs(learned.network, source.inputs), learned.trials, learned.history)


def designs_of(built: Blueprint, source: Source, *, is_own: bool) -> int:
    """How many candidates a learned network costs, for what was designed on this data.

    The learner was chosen by a look at the training side, and this looks at all rows. If only one
    of the two recognises design data, it is believed.
    """
    kinds = {spec.kind for spec in built.layers}
    recognised = recognise(source.train.x, source.image_shape) is not None
    if recognised and "Wavelets" in kinds:
        return WAVELET_DESIGNS
    # A default learner has convolutions only if it recognised the training side.
    return _CONVOLUTION_DESIGNS if not is_own and (recognised or "Conv2D" in kinds) else 1


def _is_design_data(side: TrainingSide, source: Source) -> bool:
    """This chooses the learner, so it too may look only at the training side."""
    count = min(side.total // 4, side.largest, _EXAMPLES_TO_RECOGNISE)
    return recognise(side.take(max(1, count))[0], source.image_shape) is not None


def _with_inputs(network: tf_keras.Model, shapes: NamedShapes) -> tf_keras.Model:
    """A network on joined rows, as one that takes each input by its name."""
    inputs = [tf_keras.Input(shape or (1,), name=name) for name, shape in shapes]
    joined = tf_keras.layers.Concatenate()([tf_keras.layers.Flatten()(x) for x in inputs])
    return tf_keras.Model(inputs, network(joined))
