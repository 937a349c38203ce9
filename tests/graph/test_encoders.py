"""A frozen model of any kind, from `convert` to `verify`."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import helpers
import tfpacbayes as pb
from tests.graph.backbones import (
    LENGTH,
    attention,
    frozen,
    recurrent,
    sequences,
    with_head,
)
from tfpacbayes.graph.traced.feature_cache import features
from tfpacbayes.graph.traced.freezing import TfKerasFrozen, from_parts
from tfpacbayes.graph.traced.tracer import trace_encoder
from tfpacbayes.graph.tracing import trace
from tfpacbayes.training.convertible import checked_trace

X, Y = sequences()


def kinds(source):
    return [spec.kind for spec in source.blueprint.layers]


def encoder_in(net):
    source = checked_trace(net, "frozen", learns_prior=False)
    return source.blueprint.encoders[0].encoder


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "k"), [(attention, tf_keras), (recurrent, keras), (recurrent, tf_keras)]
)
def test_a_backbone_is_one_node_that_computes_what_keras_does(make, k):
    backbone = make(k)
    source = checked_trace(with_head(backbone, k), "frozen", learns_prior=False)
    assert kinds(source) == ["Frozen", "Dropout", "Dense"]
    graph = source.blueprint.encoders[0].encoder
    expected = backbone(tf.constant(X[:70]), training=False)
    np.testing.assert_allclose(features(graph, X[:70]), expected, atol=1e-5)
    assert graph(tf.zeros([0, LENGTH])).shape == (0, 8)


@pytest.mark.slow
def test_from_a_dataset_to_an_export_with_one_pass(counter, new_process, tmp_path):
    backbone = attention()
    model = pb.convert(with_head(backbone), public_weights="frozen", seed=0)
    backbone.layers[1].embeddings.assign(0 * backbone.layers[1].embeddings)  # It has been copied.
    data = tf.data.Dataset.from_tensor_slices((X, Y)).batch(24)
    helpers.fit(model, data, epochs=6)
    calls = counter.take()
    distinct = len(np.unique(X, axis=0))
    assert sum(calls) == distinct + 4
    assert max(calls) == 32

    certificate = helpers.certify(model, data)
    assert sum(counter.take()) == 16 + 4
    assert certificate.empirical_error < 0.3
    assert list(dict(certificate.kl_by_layer)) == [model.layers[-1].name]
    (assumed,) = [text for text in certificate.assumptions if "'encoder'" in text]
    assert "never saw these examples" in assumed
    assert "benchmark" in assumed

    pb.export(model, certificate, tmp_path / "export")
    model.save(tmp_path / "model.keras")
    new_process()
    assert pb.verify(tmp_path / "export", X, Y) == certificate
    # It trusts no cache. It makes one pass and some probes, and not a pass for each of 13 draws.
    assert distinct <= sum(counter.take()) < 3 * len(X)
    assert np.mean(pb.predict(tmp_path / "export", X, seed=0) != Y) < certificate.error_bound
    new_process()
    restored = tf_keras.models.load_model(tmp_path / "model.keras")
    assert trace(restored).blueprint == trace(model).blueprint
    expected = model.layers[1](X[:5])
    np.testing.assert_array_equal(restored.layers[1](X[:5]), expected)

    (program,) = (tmp_path / "export" / "assets.extra").glob("front_end_*.pb")
    assert json.loads(program.with_name("model.json").read_text())["format_version"] == 4
    program.write_bytes(program.read_bytes()[:-1])
    with pytest.raises(pb.CertificationError, match=r"front_end_.* changed"):
        pb.load(tmp_path / "export")


def test_a_backbone_with_nested_functions_can_be_stored_after_it_has_run(tmp_path):
    backbone = tf_keras.Sequential([tf_keras.Input((3, 2)), tf_keras.layers.GRU(2)])
    net = tf_keras.Sequential([tf_keras.Input((3, 2)), pb.freeze(backbone)])
    expected = net(tf.ones([1, 3, 2]))

    net.save(tmp_path / "net.keras")

    restored = tf_keras.models.load_model(tmp_path / "net.keras")
    np.testing.assert_array_equal(restored(tf.ones([1, 3, 2])), expected)


@pytest.mark.slow
def test_a_table_travels_with_a_drawn_network(new_process, tmp_path):
    words = tf.constant(["1", "7", "9"])
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(words, [1, 2, 3]), 0)
    scale = tf.constant([2.0, -1.0])

    def look_up(rows):
        return scale * tf.cast(
            table.lookup(tf.strings.as_string(tf.cast(rows, "int32"))), "float32"
        )

    graph = trace_encoder(look_up, [2], title="words", holding=[table])
    assert features(graph, np.array([[7, 9], [5, 1]])).tolist() == [[4, -3], [0, -1]]
    x = tf_keras.Input((LENGTH,))
    part = tf_keras.layers.Cropping1D((1, 3))(tf_keras.layers.Reshape((LENGTH, 1))(x))
    both = tf_keras.layers.Concatenate()([x, TfKerasFrozen.of(graph, name="words")(part)])
    net = tf_keras.Model(x, tf_keras.layers.Dense(2)(both))
    model = helpers.learn_prior(net, X, Y, public_weights="frozen")
    drawn, certificate = pb.certify_draw(model, X, Y, tries=2, seed=0)
    pb.export(drawn, certificate, tmp_path / "export")
    new_process()
    loaded, _ = pb.load(tmp_path / "export")
    np.testing.assert_array_equal(loaded.get_layer("words")(X[:9, 1:3]), look_up(X[:9, 1:3]))
    served = tf.saved_model.load(str(tmp_path / "export"))
    labels = served.signatures["serving_default"](x=tf.constant(X))["label"]
    np.testing.assert_array_equal(labels, np.argmax(drawn(X), axis=1))

    new = sequences(seed=1)
    held_out = pb.certify_holdout(drawn, *new)
    assert any("The front end 'words'" in text for text in held_out.assumptions)
    pb.export(drawn, held_out, tmp_path / "held_out")
    assert pb.verify(tmp_path / "held_out", *new) == held_out


@pytest.mark.slow
def test_the_trials_of_a_search_share_one_copy_and_one_pass(counter, tmp_path):
    def build(hp):
        net = keras.Sequential([keras.Input((LENGTH,)), layer, keras.layers.Dense(2)])
        prior = pb.tuning.gaussian(hp, stddev=(0.04, 0.16))
        return pb.convert(net, prior=prior, public_weights="frozen")

    layer = pb.freeze(keras.Sequential([keras.Input((LENGTH,)), keras.layers.Dense(3)]))
    tuner = pb.Tuner(build, directory=tmp_path / "search", max_trials=2)
    tuner.search(X, Y, epochs=1, verbose=0)
    assert sum(counter.take()) < 1.5 * len(X)
    assert len(list(tmp_path.glob("search/.features/*/*.sqlite"))) == 1
    assert len(list(tmp_path.glob("search/front_ends/*"))) == 1
    for model in tuner.get_best_models(2):
        np.testing.assert_array_equal(model.layers[1](X[:5]), layer(X[:5]))


class Mixer(keras.Model):
    """A subclass with two inputs and two outputs."""

    def __init__(self):
        super().__init__(name="mixer")
        self.dense = keras.layers.Dense(3)

    def call(self, left, right):
        return {"unused": left, "mixed": keras.ops.sin(self.dense(left)) * right}


def test_loose_layers_and_several_inputs_make_one_front_end_inside_a_nested_model():
    left, right = keras.Input((4,), name="left"), keras.Input((3,), name="right")
    mixer = Mixer()
    h = keras.layers.UnitNormalization()(mixer(left / 2, right)["mixed"])
    mixer.trainable = False
    inner = keras.Model([left, right], keras.layers.Dense(2)(h))
    inputs = [keras.Input((4,)), keras.Input((3,))]
    source = checked_trace(keras.Model(inputs, inner(inputs)), "frozen", learns_prior=False)
    assert kinds(source) == ["InputPart", "InputPart", "Frozen", "Dense"]
    x = np.random.default_rng(0).normal(size=(5, 7)).astype(np.float32)
    found = source.blueprint.run(tf.constant(x), lambda index, h: source.layers[index](h))
    np.testing.assert_allclose(found, inner([x[:, :4], x[:, 4:]]), atol=1e-6)


def test_a_frozen_network_on_the_allow_list_keeps_its_layers_unless_it_is_wrapped():
    backbone = frozen(keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)]))
    plain = checked_trace(with_head(backbone), "frozen", learns_prior=False)
    assert kinds(plain) == ["Dense", "Dropout", "Dense"]
    net = keras.Sequential([keras.Input((4,)), pb.freeze(backbone), keras.layers.Dense(2)])
    assert kinds(checked_trace(net, "frozen", learns_prior=False)) == ["Frozen", "Dense"]
    net.trainable = True
    with pytest.raises(pb.CertificationError, match="may have seen the examples"):
        pb.learn_prior(net, X[:, :4], Y)


def test_the_digest_follows_the_weights_and_not_the_names():
    def digest(weight):
        dense = keras.layers.Dense(2, kernel_initializer=keras.initializers.Constant(weight))
        return pb.freeze(keras.Sequential([keras.Input((3,)), dense])).digest

    assert digest(1.0) == digest(1.0) != digest(1.0001)


@pytest.mark.parametrize("k", [keras, tf_keras])
def test_an_undeclared_backbone_gets_one_short_refusal(k):
    with pytest.raises(pb.CertificationError, match="'encoder' may have seen") as caught:
        pb.convert(with_head(attention(k), k))
    (text,) = caught.value.violations
    assert len(text) < 400
    assert 'public_weights="frozen"' in text


def test_a_thawed_layer_inside_a_frozen_backbone_is_no_part_of_the_front_end():
    layers = [keras.Input((4,)), keras.layers.UnitNormalization(), keras.layers.Dense(3)]
    backbone = frozen(keras.Sequential(layers))
    layers[-1].trainable = True  # Keras 3 now trains it, although the backbone lists no weight.
    source = checked_trace(with_head(backbone), "frozen", learns_prior=False)
    assert kinds(source) == ["Frozen", "Dense", "Dropout", "Dense"]


def test_a_backbone_that_only_says_it_is_frozen_gets_a_remedy_that_works():
    backbone = attention(keras)
    for layer in backbone.layers:
        layer.trainable = True
    with pytest.raises(pb.CertificationError, match=r"weights again.*True and then to False"):
        pb.convert(with_head(backbone), public_weights="frozen")
    backbone.trainable = True
    backbone.trainable = False
    assert "Frozen" in kinds(checked_trace(with_head(backbone), "frozen", learns_prior=False))


def test_an_adapted_layer_is_noticed_inside_another():
    bins = keras.layers.Discretization(num_bins=4, output_mode="count")
    bins.adapt(X)
    layers = [keras.Input((LENGTH,)), keras.layers.Pipeline([bins]), keras.layers.Dense(2)]
    with pytest.raises(pb.CertificationError, match=r"Discretization.*adapted"):
        pb.convert(keras.Sequential(layers), public_weights=True)


def test_an_adapted_vocabulary_is_not_taken_for_frozen():
    lookup = keras.layers.IntegerLookup(output_mode="multi_hot")
    lookup.adapt(X.astype(int))
    net = keras.Sequential([keras.Input((LENGTH,), dtype="int64"), lookup, keras.layers.Dense(2)])
    with pytest.raises(pb.CertificationError, match="IntegerLookup"):
        pb.convert(net, public_weights=True)
    lookup.trainable = False
    np.testing.assert_array_equal(features(encoder_in(net), X[:9]), lookup(X[:9].astype(int)))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x + tf.random.normal([LENGTH]), "chance"),
        (lambda x: tf.reshape(tf.numpy_function(np.sin, [x], "float32"), [-1, LENGTH]), "Python"),
        (lambda x: x + tf.strings.to_number(tf.io.read_file("absent")), "ReadFile"),
        (lambda x: [x, x], "one array"),
        (lambda x: x[:, :, 0], "cannot be traced"),
        (lambda x: x @ x[:2, :2], "fails on these examples"),
        (lambda x: x - tf.reduce_mean(x, axis=0), "others in its batch"),
        (lambda x: tf.concat([1e5 * x[:, :1], x[:, 1:] - x[:1, 1:]], 1), "others in its batch"),
        (lambda x: 1e4 + x - tf.reduce_mean(x, axis=0), "others in its batch"),
        (lambda x: x[:1], "features for each row"),
        (lambda x: tf.math.log(x), "NaN or infinity"),
    ],
)
def test_what_is_no_fixed_function_of_each_row_is_refused(function, message):
    with pytest.raises(pb.CertificationError, match=message):
        features(trace_encoder(function, [LENGTH], title="odd"), X)


def test_a_front_end_must_be_vouched_for_and_come_first():
    def layer():
        return TfKerasFrozen.of(trace_encoder(tf.sin, [LENGTH], title="sine"))

    start = tf_keras.Input((LENGTH,))
    bayesian = tf_keras.Sequential([start, layer(), pb.layers.DenseReparameterization(2)])
    with pytest.raises(pb.CertificationError, match="may have seen"):
        pb.certify(bayesian, X, Y)
    dense = tf_keras.layers.Dense
    with pytest.raises(pb.CertificationError, match="follows a trainable layer"):
        pb.convert(
            tf_keras.Sequential([start, dense(LENGTH), layer(), dense(2)]), public_weights=True
        )


def test_an_operation_that_is_not_installed_is_named():
    graph = trace_encoder(tf.sin, [LENGTH], title="sine")
    parts = [np.frombuffer(graph.program.SerializeToString().replace(b"Sin", b"Zin"), np.uint8)]
    with pytest.raises(pb.CertificationError, match=r"Zin.*tensorflow-text"):
        from_parts(parts, "sine", 32)
