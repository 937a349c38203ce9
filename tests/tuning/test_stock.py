"""Scripts that were written for keras-tuner, with only their import changed."""

import inspect
import itertools
import math

import keras
import keras_tuner
import numpy as np
import pytest
import tensorflow_probability as tfp
import tf_keras
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import tfpacbayes as pb
from helpers import blobs, mean_outputs, mlp
from tfpacbayes import tuning as kt

pytestmark = pytest.mark.slow

X, Y = blobs(600)
HELD_OUT = blobs(200, seed=1)


def build_model(hp):
    """A plain network of Keras 3 without an input shape, as in keras-tuner's guide."""
    model = keras.Sequential([keras.layers.Flatten()])
    model.add(keras.layers.Dense(hp.Int("units", 4, 12, step=4), "relu"))
    model.add(keras.layers.Dense(3, "softmax"))
    rate = hp.Float("rate", 0.01, 0.1, sampling="log")
    model.compile(
        keras.optimizers.Adam(rate), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    return model


def shown_in(folder):
    events = EventAccumulator(str(folder))
    events.Reload()
    return set(events.Tags()["tensors"])


@pytest.mark.parametrize(
    "name", ["RandomSearch", "GridSearch", "BayesianOptimization", "Hyperband"]
)
def test_the_arguments_have_the_stock_order_and_defaults(name):
    ours, stock = (
        [(p.name, p.default) for p in inspect.signature(getattr(module, name)).parameters.values()]
        for module in (kt, keras_tuner)
    )
    assert ours == stock


def test_the_guides_script_ends_in_a_certificate_that_pays(tmp_path, capsys):
    tuner = kt.RandomSearch(
        build_model, "val_accuracy", 2, executions_per_trial=2, directory=tmp_path, project_name="a"
    )
    tuner.search_space_summary()
    assert "units (Int)" in capsys.readouterr().out
    callbacks = [keras.callbacks.TensorBoard(tmp_path / "board")]
    certificate = tuner.search(X, Y, epochs=2, validation_data=HELD_OUT, callbacks=callbacks)
    assert certificate.candidates == 3 * 1012
    first, second = tuner.oracle.get_best_trials(2)
    assert first.score == first.metrics.get_best_value("val_accuracy") >= second.score
    assert first.score > 0.8

    best = tuner.get_best_models(num_models=2)[0]
    _, accuracy = best.evaluate(*HELD_OUT, verbose=0)
    assert accuracy > 0.8
    pb.export(best, certificate, tmp_path / "model")
    tuner.results_summary()
    assert "val_accuracy 0." in capsys.readouterr().out
    trial = tmp_path / "a" / "trial_0"
    for folder in (trial, tmp_path / "board" / "0"):
        assert {"_hparams_/session_start_info", "bound", "val_accuracy"} <= shown_in(folder)
    assert "epoch_loss" in shown_in(tmp_path / "board" / "0" / "execution1" / "train")
    once, again = (
        (trial / name / "checkpoint.json").read_text() for name in ("checkpoints", "checkpoints1")
    )
    assert once != again
    assert tf_keras.models.load_model(trial / "model.keras").candidates == 3 * 1012

    (hp,) = tuner.get_best_hyperparameters()
    rebuilt = tuner.hypermodel.build(hp)
    assert len(rebuilt.evaluate(*HELD_OUT, verbose=0)) == 2
    assert rebuilt.optimizer.learning_rate.numpy() == pytest.approx(hp.get("rate"))
    assert pb.certify(rebuilt, X, Y, draws=1).selection_nats == certificate.selection_nats
    for chosen in (hp, first.hyperparameters):
        with pytest.raises(pb.CertificationError, match=r"tuner.hypermodel.build\(hp\)"):
            build_model(chosen)


class Scheduled(kt.HyperModel):
    """Searches the slab's schedule in its own `fit`."""

    def build(self, hp):
        prior = pb.SpikeAndSlab(spike_stddev=hp.Choice("spike", [0.03, 0.1]))
        model = pb.convert(mlp(), prior=prior)
        model.compile(tf_keras.optimizers.Adam(0.05), pb.PacBayesLoss())
        return model

    def fit(self, hp, model, x, y, *, callbacks, calls, **kwargs):
        start = hp.Float("start", 0.5, 2)
        calls.append((kwargs.get("initial_epoch"), mean_outputs(model, x[:3]), model.candidates))
        schedule = pb.SlabSchedule(lambda step: start + step / 10)
        history = model.fit(x, y, 100, callbacks=[*callbacks, schedule], **kwargs)
        calls[-1] += (mean_outputs(model, x[:3]),)
        return history


def test_hyperband_goes_on_through_a_hypermodels_own_fit_whose_choices_are_free(tmp_path):
    calls, tuner = [], kt.Hyperband(Scheduled(), max_epochs=2, factor=2, directory=tmp_path)
    certificate = tuner.search(x=X, y=Y, calls=calls, verbose=0)
    assert certificate.selection_nats == pytest.approx(math.log(8100**3 * 2 * 2))
    trials = tuner.results()
    child = next(i for i, trial in enumerate(trials) if "tuner/trial_id" in trial["values"])
    initial_epoch, start, price_so_far, _ = calls[child]
    assert (initial_epoch, price_so_far) == (1, 2)
    np.testing.assert_array_equal(start, calls[int(trials[child]["values"]["tuner/trial_id"])][-1])

    (hp,) = tuner.get_best_hyperparameters()
    model = tuner.hypermodel.build(hp)
    history = tuner.hypermodel.fit(hp, model, X, Y, callbacks=[], calls=[], verbose=0).history
    assert history["slab_stddev"] == [pytest.approx(hp["start"] + 0.5, rel=0.01)]


def reads_without_asking(hp):
    hp.Float("rate", 0.01, 0.1)
    return pb.convert(mlp(), prior=pb.Laplace(hp["scale"] * hp.Choice("factor", [1, 2])))


def test_given_ranges_are_paid_for_in_place_of_those_of_build(tmp_path):
    given = kt.HyperParameters()
    given.Choice("scale", [0.1, 0.2, 0.3])
    given.Int("factor", 1, 5)
    tuner = kt.BayesianOptimization(
        reads_without_asking,
        max_trials=2,
        hyperparameters=given,
        tune_new_entries=False,
        directory=tmp_path,
    )
    assert tuner.search(X, Y, verbose=0).candidates == 3 * 5
    with pytest.raises(pb.CertificationError, match="would not pay"):
        reads_without_asking(tuner.get_best_hyperparameters()[0])


def test_the_best_epoch_is_kept_across_a_kill_and_run_trial_may_be_extended(tmp_path):
    seen = []

    class Judge(tf_keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs):
            seen.append(mean_outputs(self.model, X[:3]))
            logs["merit"] = [1, 5, 2, 3][epoch]
            if len(seen) == 3:
                raise KeyboardInterrupt

    class Mine(kt.GridSearch):
        def run_trial(self, trial, *args, **kwargs):
            kwargs["batch_size"] = trial.hyperparameters.Choice("batch", [200, 300])
            return super().run_trial(trial, *args, **kwargs)

    def search():
        tuner = Mine(lambda hp: mlp(), kt.Objective("merit", "max"), 1, directory=tmp_path)
        return tuner, tuner.search(X, Y, epochs=4, callbacks=[Judge()], verbose=0)

    with pytest.raises(KeyboardInterrupt):
        search()
    tuner, certificate = search()
    assert (len(seen), certificate.candidates, tuner.oracle.get_best_trials()[0].score) == (5, 1, 5)
    np.testing.assert_array_equal(mean_outputs(tuner.get_best_models()[0], X[:3]), seen[1])


def test_a_search_aims_at_a_certified_measure(tmp_path):
    class Weighted(kt.HyperModel):
        def build(self, hp):
            return mlp()

        def fit(self, hp, model, *data, **kwargs):
            weights = {0: 1, 1: 1, 2: hp.Choice("weight", [1, 300])}
            return model.fit(*data, class_weight=weights, **kwargs)

    optimizer = tf_keras.optimizers.Adam(0.05)
    tuner = kt.GridSearch(Weighted(), pb.Recall(2), optimizer=optimizer, directory=tmp_path)
    certificate = tuner.search(X, Y, epochs=3, verbose=0)
    plain, weighted = tuner.results()
    assert plain["bound"] < weighted["bound"]
    assert tuner.get_best_hyperparameters()[0]["weight"] == 300
    (recall,) = certificate.guarantees
    assert recall.bound > plain["metrics"]["recall_bound"]


def test_a_plain_regression_ranks_by_what_its_fit_returns_and_builds_when_reopened(tmp_path):
    class Returning(kt.HyperModel):
        def build(self, hp):
            return keras.Sequential([keras.layers.Dense(1)])

        def fit(self, hp, model, x, y, callbacks):
            assert model.loss.tolerance == 2
            return hp.Choice("merit", [1.0, 3.0, 2.0])

    def tuner():
        return kt.GridSearch(Returning(), kt.Objective("own", "max"), directory=tmp_path)

    assert tuner().search(X, X[:, 0], measures=[pb.Within(2)]).tolerance == 2
    (hp,) = tuner().get_best_hyperparameters()
    assert hp["merit"] == 3
    assert tuner().hypermodel.build(hp).regression


def test_each_execution_must_have_the_same_prior(tmp_path):
    """Or the best of them would be a choice that nothing pays for."""
    seeds = itertools.count()
    tuner = kt.GridSearch(
        lambda hp: pb.convert(mlp(), seed=next(seeds)), executions_per_trial=2, directory=tmp_path
    )
    with pytest.raises(pb.CertificationError, match="two different priors"):
        tuner.search(X, Y, verbose=0)


def test_stock_layers_convert_to_one_prior_in_every_execution(tmp_path):
    def build(hp):
        if hp.Boolean("hopeless"):
            raise keras_tuner.errors.FailedTrialError("Too large.")
        return tf_keras.Sequential([tf_keras.layers.Dense(4), tfp.layers.DenseFlipout(3)])

    tuner = kt.GridSearch(build, executions_per_trial=2, directory=tmp_path)
    assert tuner.search(X, Y, verbose=0).candidates == 2
    assert "Too large" in tuner.results()[1]["failure"]


class Alone(kt.RandomSearch):
    def run_trial(self, trial, *args, **kwargs):
        return 0.5


class Hooked(kt.RandomSearch):
    def on_epoch_end(self, *args):
        pass


@pytest.mark.parametrize(
    ("kind", "arguments", "options", "message"),
    [
        (kt.RandomSearch, {"hypermodel": None}, {}, "Expected hypermodel"),
        (kt.RandomSearch, {"max_trails": 3}, {}, "max_trails"),
        (kt.RandomSearch, {}, {"sample_weight": Y}, "sample_weight"),
        (kt.RandomSearch, {"objective": "val_loss"}, {}, "pass validation_data"),
        (kt.RandomSearch, {"max_model_size": 10}, {}, "Oversized model: 67 parameters"),
        (Alone, {}, {}, r"super\(\).run_trial"),
        (Hooked, {}, {}, "on_epoch_end"),
    ],
)
def test_what_cannot_work_is_refused_by_name(kind, arguments, options, message, tmp_path):
    arguments = {"hypermodel": lambda hp: mlp(), "directory": tmp_path, **arguments}
    with pytest.raises((TypeError, ValueError), match=message):
        kind(**arguments).search(X, Y, verbose=0, **options)
