"""No trial inherits the state of another's callbacks."""

import keras
import keras_tuner as kt
import pytest
import tf_keras

import tfpacbayes as pb
from helpers import mlp
from tfpacbayes.tuning.experiment import Experiment


def callbacks_of_a_trial(shared, own=None):
    experiment = Experiment(lambda hp: pb.convert(mlp()), lambda hp: {"callbacks": own}, seed=0)
    return experiment.build_model(kt.HyperParameters(), {"callbacks": shared}).options["callbacks"]


@pytest.mark.slow
@pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras", "tf_keras"])
def test_each_trial_gets_its_own_copy_even_of_a_single_callback(library):
    shared, own = library.callbacks.History(), library.callbacks.History()
    shared.epoch = []
    copy, same = callbacks_of_a_trial(shared, own)
    copy.epoch.append(0)
    assert callbacks_of_a_trial([shared])[0].epoch == []
    assert same is own


def test_a_callback_with_an_open_file_keeps_the_file_and_gets_its_own_counts(tmp_path):
    shared = keras.callbacks.EarlyStopping()
    with open(tmp_path / "log", "w") as shared.file:
        (copy,) = callbacks_of_a_trial([shared])
    copy.wait = 3
    assert (shared.wait, copy.file) == (0, shared.file)
