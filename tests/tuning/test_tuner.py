import itertools
import json
import math
from unittest import mock

import numpy as np
import pytest
import tf_keras
from tf_keras import layers

import tfpacbayes as pb
from helpers import blobs, mean_outputs
from tfpacbayes.certification import inputs as case
from tfpacbayes.tuning.folder import SearchFolder
from tfpacbayes.tuning.tuner import SettingsTuner

pytestmark = pytest.mark.slow

X, Y = blobs(1000)


def read_history(checkpoints):
    return json.loads((checkpoints / "checkpoint.json").read_text())["history"]


def net(units=4):
    return tf_keras.Sequential([layers.Input((4,)), layers.Dense(units, "relu"), layers.Dense(3)])


def build(hp):
    prior = pb.tuning.gaussian(hp, stddev=[0.1, 0.2])
    return pb.convert(net(hp.Choice("units", [8, 1, 4])), prior=prior)


def fixed(hp):
    return pb.convert(net(), prior=pb.Gaussian(0.1))


def training(hp):
    return {"optimizer": tf_keras.optimizers.Adam(hp.Choice("rate", [0.05, 1e30]))}


def tuner(folder, build=build, **options):
    return pb.Tuner(build, directory=folder, **{"training": training, "oracle": "grid", **options})


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """Three trials, of which the second diverges."""
    folder = tmp_path_factory.mktemp("search")
    return folder, tuner(folder, max_trials=3, candidates=5).search(X, Y, epochs=2, verbose=0)


def test_the_winner_pays_for_the_space_and_is_measured_afresh(finished, tmp_path, capsys):
    folder, certificate = finished
    reopened = tuner(folder)
    assert certificate.candidates == 3 * 5
    assert certificate.selection_nats == pytest.approx(math.log(8100 * 2 * 15))
    assert certificate.draws == 150_000

    good, diverged, narrow = reopened.results()
    assert "diverged" in diverged["failure"]
    assert good["bound"] < narrow["bound"]
    assert good["error"] != certificate.empirical_error == pytest.approx(good["error"], abs=0.01)
    assert reopened.get_best_hyperparameters()[0]["units"] == 8
    reopened.results_summary(1)
    assert "Trial 1 failed" in capsys.readouterr().out

    best, _ = reopened.get_best_models(5)
    assert pb.certify(best, X, Y, draws=1).selection_nats == certificate.selection_nats
    rebuilt = reopened.build(reopened.get_best_hyperparameters()[0])
    assert pb.certify(rebuilt, X, Y, draws=1, candidates=2).candidates == 2 * 15
    pb.export(best, certificate, tmp_path)


def test_the_users_own_build_cannot_escape_the_price(finished):
    (best,) = tuner(finished[0]).get_best_hyperparameters()
    with pytest.raises(pb.CertificationError, match=r"tuner.build\(hp\)"):
        build(best)
    assert build(best.copy()).count_params() == tuner(finished[0]).build(best).count_params()


def test_a_model_that_is_made_of_the_winner_pays_too(finished):
    first, second = tuner(finished[0]).get_best_models(2)
    nested = tf_keras.Sequential([layers.Input((4,)), first, layers.Softmax()])
    rewired = tf_keras.Model(first.input, layers.Softmax()(first.output))
    for model in (nested, rewired, pb.convert(nested)):
        assert pb.certify(model, X, Y, draws=1).candidates == 15
        with pytest.raises(pb.CertificationError, match="a search chose them"):
            pb.certify(model, X, Y, draws=1, prior_fixed=True)
    x = layers.Input((4,))
    both = tf_keras.Model(x, layers.Average()([first(x), second(x)]))
    assert pb.certify(both, X, Y, draws=1).candidates == 15 * 15


def test_a_tuner_without_the_trials_still_charges_for_its_space(finished, tmp_path):
    (best,) = tuner(finished[0]).get_best_hyperparameters()
    assert tuner(tmp_path).hypermodel.build(best).candidates == 3


def test_doubted_data_stops_a_search_before_it_trains_and_is_checked_once(tmp_path, monkeypatch):
    rng = np.random.RandomState(0)
    x = np.repeat(rng.normal(size=(100, 4)), 6, axis=0) + rng.normal(0, 1e-3, (600, 4))
    y = np.repeat(rng.randint(3, size=100), 6)
    with pytest.raises(pb.CertificationError, match="independent=True"):
        tuner(tmp_path, training=None).search(x, y)
    assert not list(tmp_path.glob("trial_*"))

    checks = mock.Mock(wraps=case.diagnose_sample)
    monkeypatch.setattr(case, "diagnose_sample", checks)
    certificate = tuner(tmp_path, training=None, max_trials=2, independent=True).search(x, y)
    assert checks.call_count == 1
    assert certificate.independent
    assert any("independent, although" in text for text in certificate.assumptions)


def test_searched_scales_cannot_be_declared_fixed(finished):
    reopened = tuner(finished[0])
    rebuilt = reopened.build(reopened.get_best_hyperparameters()[0])
    for model in (reopened.get_best_models()[0], rebuilt):
        with pytest.raises(pb.CertificationError, match="a search chose them"):
            pb.certify(model, X, Y, draws=1, prior_fixed=True)


def test_a_finished_search_neither_trains_nor_measures_again(finished, monkeypatch):
    folder, certificate = finished
    monkeypatch.setattr("tfpacbayes.training.checkpoints.train_posterior", pytest.fail)
    monkeypatch.setattr("tfpacbayes.tuning.search_data.certify", pytest.fail)
    again = tuner(folder, max_trials=3, candidates=5).search(X[::-1], Y[::-1], epochs=2)
    assert again == certificate


@pytest.mark.parametrize(
    ("options", "arguments", "difference"),
    [
        ({}, {"x": X + 1}, "data"),
        ({}, {"epochs": 3}, "training"),
        ({"build": fixed}, {}, "search space and code"),
        ({"seed": 1, "oracle": "random"}, {}, "network and prior and oracle and seed"),
        ({"candidates": 1}, {}, "declarations"),
    ],
)
def test_a_directory_of_another_search_is_refused(finished, options, arguments, difference):
    with pytest.raises(pb.CertificationError, match=f"{difference}, so its scores do not apply"):
        tuner(finished[0], **{"candidates": 5, **options}).search(
            **{"x": X, "y": Y, "epochs": 2, **arguments}
        )


def test_only_a_search_is_overwritten_and_only_when_idle(finished, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match="other files"):
        tuner(tmp_path, overwrite=True)
    with SearchFolder(finished[0]).lock(), pytest.raises(BlockingIOError, match="Another process"):
        tuner(finished[0], overwrite=True)


def test_a_search_in_which_all_trials_fail_raises_and_can_be_discarded(tmp_path):
    def fail(*_):
        raise RuntimeError("no luck")

    callbacks = [tf_keras.callbacks.LambdaCallback(on_train_begin=fail)]
    with pytest.raises(pb.CertificationError, match=r"(?s)All 2 trials failed.*no luck"):
        tuner(tmp_path, fixed).search(X, Y, callbacks=callbacks)
    with pytest.raises(pb.CertificationError, match="No trial"):
        tuner(tmp_path, overwrite=True).get_best_models()


def test_priors_that_the_space_does_not_explain_are_fatal(tmp_path):
    seeds = itertools.count()
    with pytest.raises(pb.CertificationError, match="two different priors"):
        tuner(tmp_path, lambda hp: pb.convert(net(), seed=next(seeds))).search(X, Y)


def test_an_interrupted_trial_goes_on_from_its_last_epoch(tmp_path):
    epochs = []  # Outside the callback, of which each trial gets a copy.

    class Stop(tf_keras.callbacks.Callback):
        def __init__(self, at=None):
            super().__init__()
            self.at = at

        def on_epoch_begin(self, epoch, logs=None):
            epochs.append(epoch)
            if epoch == self.at:
                raise OSError("The disk is full.")

    def run(folder, stop):
        def scheduled(hp):
            rate = tf_keras.optimizers.schedules.CosineDecay(0.05, 128)
            schedule = pb.tuning.slab_schedule(hp, steps=128, switch=0.8, shape="smooth")
            return {
                "optimizer": tf_keras.optimizers.Adam(rate, use_ema=True),
                "callbacks": [schedule],
            }

        found = SettingsTuner(
            lambda hp: pb.convert(net(), prior=pb.tuning.spike_and_slab(hp)),
            training=scheduled,
            directory=tmp_path / folder,
            max_trials=1,
        )
        found.search(X, Y, epochs=4, shuffle=False, callbacks=[stop])
        return found.get_best_models()[0], read_history(
            tmp_path / folder / "trial_0" / "checkpoints"
        )

    with pytest.raises(OSError, match="disk is full"):
        run("broken", Stop(at=2))
    resumed, history = run("broken", Stop())
    assert epochs == [0, 1, 2, 2, 3]
    unbroken, expected = run("unbroken", Stop())
    assert sorted(history.values()) == sorted(expected.values())  # The layers' names differ.
    assert len(set(history["slab_stddev"])) == 4
    np.testing.assert_array_equal(mean_outputs(resumed, X), mean_outputs(unbroken, X))


def test_hyperband_goes_on_training_its_best_trials(tmp_path):
    def rates(hp):
        return {"optimizer": tf_keras.optimizers.Adam(hp.Float("rate", 0.01, 0.1))}

    found = SettingsTuner(
        fixed, training=rates, directory=tmp_path, oracle="hyperband", max_epochs=3, max_trials=4
    )
    found.search(X, Y, batch_size=250)
    last = found.results()[-1]
    child, parent = (
        read_history(tmp_path / f"trial_{name}" / "checkpoints")["loss"]
        for name in (last["id"], last["values"]["tuner/trial_id"])
    )
    assert (len(child), child[:1]) == (3, parent)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"oracle": "best"}, "Expected an oracle"),
        ({"oracle": "hyperband"}, "max_epochs"),
        ({"natural_duplicates": "false"}, "natural_duplicates"),
        ({"max_trials": 0}, "max_trials"),
        ({"build": lambda hp: net()}, "tfpacbayes.convert"),
        ({"build": net()}, "build"),
        ({"training": lambda hp: {"rate": 1}}, "Unknown training options"),
    ],
)
def test_mistakes(options, message, tmp_path):
    with pytest.raises((ValueError, TypeError), match=message):
        tuner(tmp_path, **options).search(X, Y)
