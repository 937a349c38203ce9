"""Networks of any layers, from `convert` to `verify`. The oracle is the user's own network."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from scipy import stats

import helpers
import tfpacbayes as pb
from tests.graph import architectures as nets
from tests.graph.backbones import LENGTH, sequences
from tfpacbayes.certification import traced_layers
from tfpacbayes.certification.audit import audit
from tfpacbayes.certification.sampler import Sampler
from tfpacbayes.graph.traced.graph_defs import nodes_of

X, Y = sequences(400)
TOKENS = X.astype(np.int32)
DECLARED = {"natural_duplicates": True, "independent": True}


def scrambled(net):
    """As if it had been trained, and no two tensors are equal."""
    rng = np.random.default_rng(0)
    for weight in net.weights:
        values = rng.normal(0, 0.7, weight.shape)
        weight.assign(np.float32(np.exp(values) if "variance" in weight.name else values))
    return net


def random_layers(model):
    return {layer.name: layer for layer in model.layers if hasattr(layer, "kernel_posterior")}


def tensors_of(model):
    """Each random tensor's variables: its means and its log standard deviations."""
    return [
        layer.mean_and_log_stddev(part)
        for layer in random_layers(model).values()
        for part in layer.parts
    ]


def twins(net, model):
    """For each trainable weight of `net`, the tensor whose means it became."""
    for weight in net.trainable_weights:
        (tensor,) = (
            t for t in tensors_of(model) if np.array_equal(np.ravel(t[0]), np.ravel(weight))
        )
        yield weight, *tensor


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "k"),
    [
        (nets.transformer, keras),
        (nets.masked_transformer, tf_keras),
        (nets.lstm, tf_keras),
        (nets.masked_gru, keras),
        (nets.passed_state, keras),
        (nets.tied_embeddings, keras),
        (nets.two_lengths, tf_keras),
        (nets.nested_own_mask, keras),
    ],
)
def test_the_kl_and_the_draws_are_those_of_the_users_own_variables(make, k):
    net = scrambled(make(k))
    model = pb.convert(net, prior=pb.Gaussian(0.5, zero_mean=True), seed=0)
    pairs, rng, kl = list(twins(net, model)), np.random.default_rng(1), 0.0
    assert len(pairs) == len(tensors_of(model))
    for weight, _, log_stddev in pairs:
        log_stddev.assign(np.log(rng.uniform(0.05, 0.3, log_stddev.shape), dtype=np.float32))
        mean, stddev = np.float64(np.ravel(weight)), np.exp(np.float64(np.ravel(log_stddev)))
        kl += np.sum(np.log(0.5 / stddev) + (stddev**2 + mean**2) / 0.5 - 0.5)
    np.testing.assert_allclose(helpers.mean_outputs(model, X[:20]), net(TOKENS[:20]), atol=1e-5)

    def fresh_draw(_):
        for weight, mean, log_stddev in pairs:
            drawn = mean + tf.exp(log_stddev) * tf.random.normal(mean.shape)
            weight.assign(tf.reshape(drawn, weight.shape))
        return net(TOKENS, training=False)

    literal = tf.function(lambda: tf.map_fn(fresh_draw, tf.zeros(500), parallel_iterations=1))()
    certificate = pb.certify(model, X, Y, draws=2000, **DECLARED)
    assert certificate.kl == pytest.approx(kl, rel=1e-5)
    error = np.mean(np.argmax(literal, axis=2) != Y)
    assert certificate.empirical_error == pytest.approx(error, abs=0.04)
    sample = tf.function(Sampler(audit(model)).sample)
    ours = sample(tf.constant(X[[3] * 500]), tf.constant([1, 2])).numpy()
    assert stats.ks_2samp(ours[:, 0], literal[:, 3, 0]).pvalue > 1e-4
    assert len(np.unique(ours, axis=0)) > 490


@pytest.mark.parametrize(
    ("make", "k"), [(nets.own_layer, keras), (nets.nested_normalisation, tf_keras)]
)
def test_batch_normalisations_statistics_are_folded_into_weights_that_pay(make, k):
    net = scrambled(make(k))
    model = pb.convert(net, prior=pb.Gaussian(zero_mean=True))
    np.testing.assert_allclose(helpers.mean_outputs(model, X[:20]), net(TOKENS[:20]), atol=1e-5)
    assert not any(spec.encoder.weights for spec in audit(model).blueprint.programs)


def test_onednn_is_never_given_one_row_to_convolve(monkeypatch):
    stack = [tf_keras.layers.DepthwiseConv2D(2), tf_keras.layers.Flatten()]
    net = tf_keras.Sequential([tf_keras.Input((2, 2, 3)), *stack])
    network = audit(pb.convert(net, prior=pb.Gaussian(0.5), seed=0))
    x, draws = tf.random.stateless_normal([5, 2, 2, 3], [0, 0]), []
    for rows in (1, 2):
        monkeypatch.setattr(traced_layers, "IsMklEnabled", lambda rows=rows: rows == 2)
        sample = tf.function(Sampler(network).sample).get_concrete_function(x, tf.constant([1, 2]))
        nodes = nodes_of(sample.graph.as_graph_def(add_shapes=True))
        shapes = [node.attr["_output_shapes"].list.shape for node in nodes if node.op == "GatherV2"]
        assert [rows, 12] in [tf.TensorShape(shape) for (shape,) in shapes]
        draws.append(sample(x, tf.constant([1, 2])))
    np.testing.assert_allclose(*draws, atol=1e-6)


@pytest.mark.parametrize("make", [nets.own_layer, nets.nested_normalisation])
def test_a_seeded_prior_owes_nothing_to_the_networks_weights(make):
    fresh, trained = (pb.convert(net, seed=0) for net in (make(keras), scrambled(make(keras))))
    for ours, theirs in zip(fresh.get_weights(), trained.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    (scale,) = (layer for name, layer in random_layers(trained).items() if "gamma" in name)
    assert (scale.kernel_centre.numpy() == 1).all()
    scale.kernel_centre.assign(scale.kernel_centre * 2)
    with pytest.raises(pb.CertificationError, match="not the initialisation"):
        audit(trained)


def test_a_gate_that_a_fit_left_at_one_does_not_centre_its_prior():
    class Gate(keras.layers.Layer):
        def build(self, shape):
            self.gate = self.add_weight(name="gate", shape=(), initializer="ones")

        def call(self, x):
            return x * self.gate

    model = pb.convert(around(keras, Gate(name="own")))
    assert not model.get_layer("own.gate").kernel_centre.numpy().any()


@pytest.mark.slow
@pytest.mark.parametrize("k", [keras, tf_keras])
def test_gradients_reach_the_weights_of_a_recurrent_layer(k):
    net = scrambled(nets.lstm(k))
    model = pb.convert(net, prior=pb.Gaussian(1e-6, zero_mean=True))
    weights, means, _ = zip(*twins(net, model), strict=True)
    with tf.GradientTape(persistent=True) as tape:
        theirs, ours = net(TOKENS[:5], training=False), model(X[:5])
    for mean, weight in zip(means, weights, strict=True):
        found, expected = tape.gradient(ours, mean), tape.gradient(theirs, weight)
        np.testing.assert_allclose(*map(tf.convert_to_tensor, (found, expected)), atol=1e-3)


@pytest.mark.slow
def test_from_training_to_both_kinds_of_export(new_process, tmp_path):
    priors = {"attention": pb.SpikeAndSlab(), "attention.key": pb.Gaussian(0.1)}
    model = pb.convert(nets.transformer(keras), prior=priors, seed=0)
    assert model.get_layer("attention.query.kernel").prior == pb.SpikeAndSlab()
    assert model.get_layer("attention.key.bias").prior == pb.Gaussian(0.1)
    helpers.fit(model, X, Y, epochs=4)
    certificate = pb.certify(model, X, Y, draws=400, **DECLARED)
    assert certificate.empirical_error < 0.1
    assert any("No constant in the code" in text for text in certificate.assumptions)
    drawn, of_the_draw = pb.certify_draw(model, X, Y, tries=2, **DECLARED)
    assert np.mean(np.argmax(drawn(X), axis=1) != Y) == pytest.approx(of_the_draw.empirical_error)
    pb.export(model, certificate, tmp_path / "random")
    pb.export(drawn, of_the_draw, tmp_path / "drawn")
    model.save(tmp_path / "model.keras")
    new_process()
    assert pb.verify(tmp_path / "random", X, Y) == certificate
    assert pb.verify(tmp_path / "drawn") == of_the_draw
    restored = tf_keras.models.load_model(tmp_path / "model.keras")
    assert audit(restored).hashes("") == audit(model).hashes("")


@pytest.mark.slow
@pytest.mark.parametrize("public", [True, "frozen"])
def test_only_adapters_are_random_and_their_prior_is_the_public_network(public):
    net = nets.transformer(keras)
    expected = net(TOKENS[:9])
    nets.with_adapters(net, "words", "query", "value", "head")
    model = pb.convert(net, public_weights=public, fitted_elsewhere=True, prior=pb.Gaussian(0.1))
    sizes = {name: layer.kernel_mean.shape for name, layer in random_layers(model).items()}
    assert len(sizes) == 8
    assert all(".lora_" in name for name in sizes)
    assert sizes["head.lora_kernel_b"] == (2, 2)
    np.testing.assert_allclose(helpers.mean_outputs(model, X[:9]), expected, atol=1e-5)
    if public == "frozen":
        assert helpers.fit(model, X, Y, epochs=4)["error"][-1] < 0.2
        assert set(dict(pb.certify(model, X, Y, draws=400, **DECLARED).kl_by_layer)) == set(sizes)


def adapted():
    net = keras.Sequential([keras.Input((LENGTH,)), keras.layers.Dense(2, name="head")])
    return nets.with_adapters(net, "head")


def test_an_adapters_b_is_centred_on_zero_whatever_it_holds():
    model = pb.convert(scrambled(adapted()), public_weights=True, fitted_elsewhere=True)
    layer = model.get_layer("head.lora_kernel_b")
    assert layer.kernel_mean.numpy().all()
    assert not layer.kernel_centre.numpy().any()


def test_what_lies_under_an_adapter_must_be_public_and_unfitted():
    net = adapted()
    with pytest.raises(pb.CertificationError, match=r"head\.kernel, head\.bias.*public_weights"):
        pb.convert(net)
    with pytest.raises(pb.CertificationError, match=r"head\.kernel"):
        pb.learn_prior(net, X, Y)
    net.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    net.train_on_batch(X, Y)  # It moves the bias.
    with pytest.raises(pb.CertificationError, match="adapters have been fitted"):
        pb.convert(net, public_weights="frozen")
    copy = adapted()
    copy.set_weights(net.get_weights())
    with pytest.raises(pb.CertificationError, match="adapters have been fitted"):
        pb.convert(copy, public_weights="frozen")
    stacked = keras.Sequential(
        [keras.Input((LENGTH,)), adapted(), keras.layers.Dense(2, name="top")]
    )
    with pytest.raises(pb.CertificationError, match=r"head\.lora_kernel_a"):
        pb.convert(stacked, public_weights="frozen", random_layers=["top"])


def test_pruning_refuses_the_weights_of_a_traced_layer():
    model = pb.convert(helpers.mlp(tf_keras.layers.PReLU(name="slope")), prior=pb.SpikeAndSlab())
    with pytest.raises(ValueError, match=r"'slope\.alpha' is random"):
        pb.prune(model, *helpers.blobs())


def test_layers_that_are_not_chosen_must_be_public():
    net = nets.transformer(keras)
    with pytest.raises(pb.CertificationError, match=r"attention\.query\.kernel"):
        pb.convert(net, random_layers=["head"])
    with pytest.raises(pb.CertificationError, match=r"words\.kernel"):
        pb.convert(net, random_layers=lambda layer: layer.name != "words")
    with pytest.raises(ValueError, match=r"\['haed'\].*'head'"):
        pb.convert(net, random_layers=["haed"])
    model = pb.convert(net, random_layers=["value", "norm"], public_weights=True)
    names = ["attention.value.kernel", "attention.value.bias", "norm.gamma", "norm.beta"]
    assert list(random_layers(model)) == names
    np.testing.assert_allclose(helpers.mean_outputs(model, X[:9]), net(TOKENS[:9]), atol=1e-5)
    model.provenance = None
    with pytest.raises(pb.CertificationError, match=r"'attention' \(TfKerasTraced\).*may have"):
        audit(model)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("chosen", "count"), [(None, 12), (lambda layer: layer.name in ("norm", "mix"), 4)]
)
def test_a_learned_prior_fits_the_layers_that_are_not_random(chosen, count):
    options = {"random_layers": chosen, "natural_duplicates": True, "epochs": 3}
    model, again = (
        helpers.learn_prior(net, X, Y, **options)
        for net in (nets.transformer(keras), scrambled(nets.transformer(keras)))
    )
    assert len(random_layers(model)) == count
    assert audit(model).hashes("") == audit(again).hashes("")
    certificate = pb.certify(model, X, Y, draws=400, **DECLARED)
    assert certificate.sample_size == len(X) // 2
    assert certificate.empirical_error < 0.1


@pytest.mark.parametrize("k", [keras, tf_keras])
def test_a_backbone_of_any_length_is_cut_where_its_frozen_layers_end(k):
    stack = [k.layers.Conv1D(3, 2, activation=tf.sin), k.layers.Conv1D(3, 2, activation=tf.cos)]
    backbone = k.Sequential([k.Input((None, 1)), *stack, k.layers.GlobalMaxPooling1D()])
    stack[0].trainable = False
    net = k.Sequential([k.Input((LENGTH, 1)), backbone])
    model = pb.convert(net, public_weights=True, fitted_elsewhere=True)
    programs = audit(model).blueprint.programs
    assert [(spec.kind, len(spec.encoder.weights)) for spec in programs] == [
        ("Frozen", 2),
        ("Traced", 0),
    ]
    x = X[:9, :, None]
    np.testing.assert_allclose(helpers.mean_outputs(model, x), net(x), atol=1e-5)


def around(k, layer):
    return helpers.mlp(layer, keras=k)


@pytest.mark.parametrize("k", [keras, tf_keras])
def test_no_variable_reaches_the_output_unpaid(k):
    outside = tf.Variable(2.0, name="temperature")

    class Closure(k.layers.Layer):
        def call(self, x):
            return x * (lambda: outside)()

    class Statistics(k.layers.Layer):
        def build(self, shape):
            self.total = self.add_weight(name="total", shape=(), trainable=False)

        def call(self, x):
            return x + self.total

    class Cached(k.layers.Layer):
        def __init__(self):
            super().__init__()
            self.inner = k.layers.Normalization()
            self.inner.adapt(np.arange(16.0).reshape(2, 8))

        def call(self, x):
            return self.inner(x)

    class ReadsGamma(k.layers.Layer):
        def build(self, shape):
            self.norm = k.layers.BatchNormalization()
            self.norm.build(shape)

        def call(self, x):
            return self.norm(x) * self.norm.gamma

    scaler = Cached().inner
    for layer, name in [
        (ReadsGamma(), "gamma:0 reach"),
        (k.layers.Lambda(lambda x: 2 * scaler(x)), "it calls 'normalization"),
        (Closure(), "temperature"),
        (Statistics(), r"\.total.*make it a constant"),
        (Cached(), "adapt"),
    ]:
        for public in (False, "frozen"):
            with pytest.raises(pb.CertificationError, match=name):
                pb.convert(around(k, layer), public_weights=public)
    frozen = around(k, Statistics(trainable=False))
    with pytest.raises(pb.CertificationError, match=r"\.total"):
        pb.convert(frozen)
    assert audit(pb.convert(frozen, public_weights="frozen")).provenance


def test_a_frozen_layer_may_hold_no_weight_that_a_fit_trains():
    net = helpers.mlp(keras=keras)
    net.get_layer("hidden").trainable = False
    net.get_layer("hidden").bias.trainable = True
    with pytest.raises(pb.CertificationError, match=r"'hidden'.*would train its bias"):
        pb.convert(net, public_weights="frozen")
    tied = nets.tied_embeddings(tf_keras)
    tied.get_layer("readout").trainable = False
    with pytest.raises(pb.CertificationError, match=r"'readout'.*would train its embeddings"):
        pb.convert(tied, public_weights="frozen")


@pytest.mark.parametrize("k", [keras, tf_keras])
def test_a_fit_shows_through_a_wrapper(k):
    step = k.Sequential([k.Input((1,)), k.layers.Dense(1)], name="step")
    step.compile("sgd", "mse")
    step.train_on_batch(X[:, :1], Y)
    step.trainable = False
    stack = [k.layers.TimeDistributed(step), k.layers.Flatten(), k.layers.Dense(2)]
    with pytest.raises(pb.CertificationError, match="'step' may have been fitted"):
        pb.convert(k.Sequential([k.Input((LENGTH, 1)), *stack]), public_weights="frozen")


@pytest.mark.parametrize("k", [keras, tf_keras])
def test_a_lookup_converts_once_it_is_frozen_and_declared(k):
    lookup = k.layers.IntegerLookup(vocabulary=[3, 1])
    stack = [lookup, k.layers.Embedding(3, 2), k.layers.Flatten(), k.layers.Dense(2)]
    net = k.Sequential([k.Input((LENGTH,), dtype="int64"), *stack])
    with pytest.raises(pb.CertificationError, match="may have been adapted"):
        pb.convert(net)
    lookup.trainable = False
    with pytest.raises(pb.CertificationError, match="may have seen"):
        pb.convert(net)
    model = pb.convert(net, public_weights="frozen", prior=pb.Gaussian(zero_mean=True))
    np.testing.assert_allclose(helpers.mean_outputs(model, X[:9]), net(TOKENS[:9]), atol=1e-5)


def test_a_metric_is_no_weight():
    class Tracking(tf_keras.layers.Dense):
        def __init__(self):
            super().__init__(3, name="own")
            self.tracker = tf_keras.metrics.Mean()

    model = pb.convert(around(tf_keras, Tracking()))
    assert list(random_layers(model)) == ["hidden", "own.kernel", "own.bias", "output"]


def test_mixing_that_only_real_examples_and_drawn_weights_show_is_refused():
    class Gate(keras.layers.Layer):
        def build(self, shape):
            self.bias = self.add_weight(name="bias", shape=(), initializer="zeros")

        def call(self, x):
            return x + self.bias * tf.reduce_mean(tf.nn.relu(x - 1), axis=0)

    net = keras.Sequential([keras.Input((LENGTH,)), Gate(), keras.layers.Dense(2)])
    model = pb.convert(net, prior=pb.Gaussian(1.0), seed=0)
    with pytest.raises(pb.CertificationError, match="others in its batch"):
        pb.certify_draw(model, X, Y, **DECLARED)
