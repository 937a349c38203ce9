"""The searches that both releases stored. Their digests cover this code, so never change it."""

import functools

import tf_keras

import tfpacbayes as pb
from release.inputs import points
from tfpacbayes.tuning import gaussian, slab_schedule


def network(units):
    layers = tf_keras.layers
    return tf_keras.Sequential([layers.Input((2,)), layers.Dense(units, "tanh"), layers.Dense(2)])


def build(hp):
    return pb.convert(network(hp.Choice("units", [2, 3])), prior=pb.Gaussian(0.1))


def build_sparse(hp):
    return pb.convert(network(3), prior=pb.tuning.spike_and_slab(hp))


def training(hp):
    optimizer = tf_keras.optimizers.Adam(hp.Choice("rate", [0.01, 0.03]))
    callbacks = [slab_schedule(hp, steps=4)]
    return {"optimizer": optimizer, "loss": pb.PacBayesLoss(), "callbacks": callbacks}


PRIORS = (pb.Gaussian(0.2), pb.SpikeAndSlab())
LOSS = pb.PacBayesLoss()


def build_from_ours(hp, space, convert=pb.convert, loss=LOSS):
    model = convert(network(3), prior=PRIORS[0] if hp.Boolean("fixed") else space(hp))
    model.compile("adam", loss)
    return model


def build_regression(hp):
    return pb.convert(
        tf_keras.Sequential([tf_keras.Input((2,)), tf_keras.layers.Dense(1)]),
        regression=True,
        prior=gaussian(hp),
    )


def search(name, directory, max_trials=1, **changes):
    """Returns the tuner, and its certificate."""
    arguments = {
        "without_training": {"build": build},
        "with_training": {"build": build_sparse, "training": training},
        "with_our_functions": {"build": functools.partial(build_from_ours, space=gaussian)},
        "regression": {"build": build_regression},  # Only the later release has it.
    }[name]
    x, y = changes.pop("data", points())
    options = {"epochs": changes.pop("epochs", 2), "batch_size": 100, "verbose": 0}
    if name == "regression":
        y, options["measures"] = x[:, 0] / 10, [pb.Within(0.5)]
    tuner = pb.Tuner(**{**arguments, **changes}, directory=directory, max_trials=max_trials)
    return tuner, tuner.search(x, y, **options)
