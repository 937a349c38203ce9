"""compile and fit under PacBayesLoss."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax

import processes
import tfpacbayes as pb
from helpers import blobs, certify, dataset, fit, learn_prior, mean_outputs, mlp
from tfpacbayes.graph import readout
from tfpacbayes.training import objectives

pytestmark = pytest.mark.slow

X, Y = blobs()


def counted(model, history):
    """n, as the logs reveal it after a fit that moved no weight."""
    return round(float(model.kl()) / history["kl_over_n"][-1])


@given(st.floats(1e-4, 0.999), st.floats(-1, 5.5).map(lambda exponent: 10**exponent))
def test_the_kl_inverse_and_its_implicit_gradient(risk, kl):
    point = [tf.constant(value, tf.float64) for value in (risk, kl)]
    with tf.GradientTape() as tape:
        tape.watch(point)
        bound = objectives.maurer(*point, tf.constant(1e5, tf.float64), 0.05)

    def exact(risk, kl):
        return pb.bounds.maurer(risk, kl, 10**5, 0.05)

    assert float(bound) == pytest.approx(exact(risk, kl), rel=1e-8)
    by_risk, by_kl = map(float, tape.gradient(bound, point))
    slope = (exact(risk + 1e-7, kl) - exact(risk - 1e-7, kl)) / 2e-7
    assert by_risk == pytest.approx(slope, rel=1e-3, abs=1e-6)
    assert by_kl == pytest.approx(
        (exact(risk, kl + 0.01) - exact(risk, kl - 0.01)) / 0.02, 1e-3, 1e-11
    )


@pytest.mark.parametrize("surrogate", ["bounded", "cross_entropy"])
@pytest.mark.parametrize("objective", ["kl", "quadratic", "mcallester"])
def test_the_loss_is_the_stated_bound_and_training_lowers_it(objective, surrogate):
    model = pb.convert(mlp(), prior=pb.Gaussian(0.2), seed=0)
    loss = pb.PacBayesLoss(objective=objective, surrogate=surrogate, delta=0.1)
    history = fit(model, X, Y, loss=loss, epochs=8)
    assert history["bound_estimate"][-1] < min(0.6, history["bound_estimate"][0])

    logits, kl, n = mean_outputs(model, X), float(model.kl()), len(Y)
    log_p = log_softmax(logits.astype(float), axis=1)[np.arange(n), Y]
    risk = np.mean(1 - np.exp(log_p) ** 0.7 if surrogate == "bounded" else -log_p)
    half = (kl + np.log(2 * n**0.5 / 0.1)) / (2 * n)
    below_one = risk if surrogate == "bounded" else risk / (1 + risk)
    expected = {
        "kl": -np.log1p(-pb.bounds.maurer(below_one, kl, n, 0.1)),
        "quadratic": (np.sqrt(risk + half) + np.sqrt(half)) ** 2,
        "mcallester": risk + np.sqrt((kl + np.log(n / 0.1)) / (2 * (n - 1))),
    }
    assert float(model.compute_loss(X, Y, logits)) == pytest.approx(expected[objective], rel=1e-4)


@pytest.mark.parametrize(("lam", "value"), [(None, 300), ("n", 300), ("sqrt_n", 300**0.5), (7, 7)])
def test_alquiers_objective(lam, value):
    model = pb.convert(mlp(), prior=pb.SpikeAndSlab())
    loss = pb.PacBayesLoss(objective="alquier", lam=lam, surrogate="cross_entropy")
    fit(model, X, Y, epochs=1, loss=pb.PacBayesLoss.from_config(loss.get_config()))
    expected = np.log(3) + (float(model.kl()) + np.log(20)) / value
    assert float(model.compute_loss(X, Y, tf.zeros((300, 3)))) == pytest.approx(expected, rel=1e-5)


def test_the_gradient_penalty_is_the_mean_squared_norm_and_lowers_it():
    net = tf_keras.Sequential([tf_keras.Input((4,)), tf_keras.layers.Dense(3)])

    def trained(weight):
        model = pb.convert(net, prior=pb.Gaussian(1e-4), seed=0)
        # With so large a lambda the KL is free, and the posterior stays nearly noiseless.
        fit(
            model,
            X,
            Y,
            loss=pb.PacBayesLoss(objective="alquier", lam=1e15, gradient_penalty=weight),
        )
        model.layers[1].kernel_log_stddev.assign(np.full((4, 3), -15))
        model.layers[1].bias_log_stddev.assign(np.full(3, -15))
        residuals = np.exp(log_softmax(mean_outputs(model, X), axis=1)) - np.eye(3)[Y]
        return model, np.mean(np.sum((residuals @ model.layers[1].kernel_mean.numpy().T) ** 2, 1))

    (plain, plain_norm), (penalised, norm) = trained(0), trained(5)
    assert norm < plain_norm / 2
    with_penalty, without = (
        float(m.compute_loss(X, Y, tf.zeros((300, 3)))) for m in (penalised, plain)
    )
    assert with_penalty - without == pytest.approx(5 * norm, rel=1e-3)


def test_the_gradient_penalty_stays_finite_on_saturated_probabilities():
    stack = [tf_keras.layers.Dense(3, "softmax"), tf_keras.layers.Flatten()]
    model = pb.convert(tf_keras.Sequential([tf_keras.Input((4,)), *stack]), seed=0)
    history = fit(model, 25 * X, Y, epochs=1, loss=pb.PacBayesLoss(gradient_penalty=0.01))
    assert np.isfinite(history["loss"][0])


def test_a_bound_of_one_still_has_a_gradient():
    model = pb.convert(mlp(), prior=pb.SpikeAndSlab(slab_stddev=0.01))
    history = fit(model, X, Y, epochs=3)
    assert history["bound_estimate"][0] > 0.999
    assert history["kl_over_n"][-1] < history["kl_over_n"][0] / 2


def test_the_pull_of_an_untrained_prior_is_eased_only_near_chance():
    def pull(logits):
        kl = tf.constant(1.0)
        with tf.GradientTape() as tape:
            tape.watch(kl)
            loss = pb.PacBayesLoss(objective="mcallester")
            value = loss.bound(
                tf.eye(2), tf.nn.log_softmax(logits), kl, tf.constant(1e4, tf.float64)
            )
        return float(tape.gradient(value, kl))

    assert pull(tf.eye(2)) == pytest.approx(1 / np.sqrt(8 * 9999 * (1 + np.log(2e5))), rel=1e-4)
    assert 0 < pull(-tf.eye(2)) < 1 / 1e4


@pytest.mark.parametrize(("activation", "logits"), [("softmax", [200.0, 0]), ("sigmoid", [-200.0])])
def test_a_sure_mistake_keeps_its_log_probability(activation, logits):
    outputs = tf_keras.activations.get(activation)(tf.constant([logits]))
    assert float(readout.log_probabilities(outputs, activation)[0, 1]) == pytest.approx(-200)


class Batches(tf_keras.utils.Sequence):
    def __len__(self):
        return 3

    def __getitem__(self, index):
        return X[index::3], Y[index::3]


def test_n_is_counted_without_retracing():
    model = pb.convert(mlp(), prior=pb.SpikeAndSlab())
    model.compile(tf_keras.optimizers.SGD(0.0), pb.PacBayesLoss())

    def n(*data, **options):
        return counted(model, model.fit(*data, verbose=0, **options).history)

    assert n(X, Y) == 300
    assert n(X[:99], Y[:99]) == 99
    assert model.train_function.experimental_get_tracing_count() <= 2
    assert n(X, np.eye(3)[Y], validation_split=0.25) == 225
    assert n(tf.constant(X), tf.constant(Y[:, None])) == 300
    assert n(dataset(X, Y).batch(64)) == 300
    assert n(dataset(X, Y).filter(lambda _, y: y > 0).batch(64)) == (Y > 0).sum()
    assert n(dataset(X, Y).repeat().batch(50), steps_per_epoch=6) == 300
    assert n(Batches()) == 300


def test_n_leaves_out_the_priors_split():
    model = learn_prior(mlp(), X, Y, fraction=0.8)
    model.get_layer("output").kernel_mean.assign_add(tf.ones((8, 3)))
    assert counted(model, fit(model, X, Y, rate=0.0, epochs=1)) == 60


def test_n_can_be_stated_where_it_cannot_be_counted():
    model = pb.convert(mlp(), prior=pb.SpikeAndSlab())
    for data in (iter([(X, Y)]), dataset(X, Y).repeat().batch(10)):
        with pytest.raises(ValueError, match="sample_size"):
            fit(model, data, epochs=1)
    with pytest.raises(ValueError, match="sample_size"):
        model.train_on_batch(X, Y)
    loss = pb.PacBayesLoss(sample_size=777)
    assert counted(model, fit(model, iter([(X, Y)]), epochs=1, rate=0.0, loss=loss)) == 777


def test_the_logs(capsys):
    model = pb.convert(mlp(activation="softmax"), seed=0)
    model.compile("adam", pb.PacBayesLoss(), metrics=["accuracy"])
    stopping = tf_keras.callbacks.EarlyStopping("bound_estimate", mode="min")
    history = model.fit(
        X, Y, validation_data=blobs(seed=1), callbacks=[stopping], verbose=1
    ).history
    logs = {name: values[-1] for name, values in history.items()}
    assert list(logs) == [
        *("loss", "error", "kl_over_n", "bound_estimate", "accuracy"),
        *("val_loss", "val_error", "val_accuracy"),
        *("confidence_over_n", "kl/hidden", "kl/output"),
    ]
    assert logs["kl/hidden"] == pytest.approx(float(model.get_layer("hidden").kl()), rel=1e-4)
    assert logs["confidence_over_n"] == pytest.approx(np.log(2 * 300**0.5 / 0.05) / 300)
    assert logs["error"] == pytest.approx(1 - logs["accuracy"], abs=1e-6)
    assert logs["val_error"] == pytest.approx(1 - logs["val_accuracy"], abs=1e-6)
    estimate = pb.bounds.maurer(logs["error"], logs["kl_over_n"] * 300, 300, 0.05)
    assert logs["bound_estimate"] == pytest.approx(estimate, rel=1e-5)
    assert "bound_estimate: " in capsys.readouterr().out


def test_an_ordinary_loss_gains_kl_over_n():
    model = pb.convert(mlp(), prior=pb.SpikeAndSlab())
    fit(model, X, Y, epochs=1, loss=tf_keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    expected = np.log(3) + float(model.kl()) / 300
    assert float(model.compute_loss(X, Y, tf.zeros((300, 3)))) == pytest.approx(expected, rel=1e-5)


def test_one_seed_reproduces_a_run():
    def run(seed):
        keras.utils.set_random_seed(seed)
        model = pb.convert(mlp(tf_keras.layers.Dropout(0.1)))
        fit(model, X, Y, epochs=1)
        return certify(model, X, Y)

    first = run(1)
    assert run(1) == first
    assert run(2).hashes.prior != first.hashes.prior


def test_a_keras_file_keeps_the_learned_prior_and_the_optimiser(tmp_path):
    model = learn_prior(mlp(), X, Y)
    fit(model, X, Y, epochs=1, loss=pb.PacBayesLoss(objective="quadratic"))
    model.save(tmp_path / "model.keras")
    loaded = tf_keras.models.load_model(tmp_path / "model.keras")
    assert certify(loaded, X, Y, seed=0) == certify(model, X, Y, seed=0)
    ours, theirs = (m.fit(X, Y, shuffle=False, verbose=0).history for m in (model, loaded))
    assert ours == theirs


def test_the_whole_step_compiles_under_xla():
    model = pb.convert(mlp(), prior=pb.SpikeAndSlab())
    model.compile(tf_keras.optimizers.Adam(0.05), pb.PacBayesLoss(), jit_compile=True)
    losses = model.fit(X, Y, epochs=3, batch_size=50, verbose=0).history["loss"]
    assert losses[-1] < losses[0]


def test_two_replicas_have_one_kl_gradient_and_their_own_noise():
    program = """
import numpy as np, tensorflow as tf, tf_keras, tfpacbayes as pb
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
mirrored = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
net = tf_keras.Sequential([tf_keras.Input((2,)), tf_keras.layers.Dense(2)])
steps = []
for strategy in (tf.distribute.get_strategy(), mirrored):
    with strategy.scope():
        model = pb.convert(net, prior=pb.SpikeAndSlab())
        model.compile(tf_keras.optimizers.SGD(0.01), pb.PacBayesLoss(objective="mcallester"))
    model.layers[1].bias_mean.assign([9, 0])
    model.fit(np.zeros((16, 2)), np.zeros(16), verbose=0)  # Only the KL moves the kernel.
    steps.append(model.layers[1].kernel_mean.numpy() - net.layers[0].kernel.numpy())
assert np.all(steps[0] != 0)
np.testing.assert_allclose(*steps, rtol=0.01)
outputs = mirrored.run(tf.function(lambda: model(tf.ones((1, 2)))))
assert not np.array_equal(*mirrored.experimental_local_results(outputs))

wide = [tf_keras.Input((128,)), tf_keras.layers.Dense(128, name="tied"), tf_keras.layers.Dense(2)]
with mirrored.scope():
    model = pb.convert(tf_keras.Sequential(wide), prior=pb.Gaussian(0.1))
    model.compile(tf_keras.optimizers.Adam(0.01, epsilon=1e-12), pb.PacBayesLoss())
matrix = model.get_layer("tied").kernel_log_stddev
matrix.assign(np.full((128, 128), -3, np.float32))
model.fit(np.zeros((16, 128)), np.zeros(16), verbose=0)
for copy in mirrored.experimental_local_results(matrix):  # Adam's first step is its rate.
    np.testing.assert_allclose(copy, -2.99, atol=1e-4)
"""
    result = processes.python("-c", program)
    assert result.returncode == 0, result.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("estimator", ["local", "flipout", "reparameterization"])
def test_the_main_job_on_a_gpu(estimator, tmp_path):
    L = tf_keras.layers  # noqa: N806
    with tf.device("GPU:0"):
        net = mlp(L.Reshape((2, 2, 2)), L.Conv2D(8, 2, padding="same"), L.Flatten())
        model = pb.convert(net, estimator=estimator, seed=0)
        assert fit(model, X, Y, epochs=10, rate=0.02)["error"][-1] < 0.3
        assert "GPU" in model.trainable_weights[0].device
        pb.export(model, certify(model, X, Y), tmp_path / "model")
    with tf.device("CPU:0"):
        pb.verify(tmp_path / "model", X, Y)


def with_nan(x):
    return np.where(np.arange(len(x))[:, None] == 7, np.nan, x)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ((X, Y), {"sample_weight": np.ones(300)}, "weights are refused"),
        ((with_nan(X), Y), {}, "Example 7 holds NaN"),
        ((X, Y + 1), {}, "Expected labels from 0 to 2"),
    ],
)
def test_fit_refuses_bad_data_before_training(data, options, message):
    with pytest.raises(pb.CertificationError, match=message):
        fit(pb.convert(mlp()), *data, **options)


@pytest.mark.parametrize("k", [keras, tf_keras])
def test_the_loss_refuses_a_model_that_was_not_converted(k):
    net = mlp(keras=k)
    net.compile("adam", pb.PacBayesLoss())
    with pytest.raises(TypeError, match=r"tfpacbayes\.convert"):
        net.fit(X, Y, verbose=0)


@pytest.mark.parametrize(
    "options",
    [
        {"objective": "x"},
        {"surrogate": "x"},
        {"delta": 1},
        {"sample_size": 0},
        {"lam": 3},
        {"objective": "alquier", "lam": 0},
        {"objective": "alquier", "lam": "m"},
        {"gradient_penalty": -1},
    ],
)
def test_the_loss_refuses_bad_options(options):
    with pytest.raises(ValueError, match=r"Expected|lam belongs"):
        pb.PacBayesLoss(**options)
