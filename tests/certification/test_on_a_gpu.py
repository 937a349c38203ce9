"""Measuring must not depend on what only a CPU does."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tensorflow.python.eager.polymorphic_function.concrete_function import ConcreteFunction

import tfpacbayes as pb
from helpers import blobs, certify
from tfpacbayes.graph.gpu_guards import true_float32

allows_tf32 = tf.config.experimental.tensor_float_32_execution_enabled


@pytest.mark.parametrize("allowed", [False, True])  # The default comes last.
def test_the_users_setting_is_restored_even_after_a_refusal(allowed):
    @true_float32()
    def refuse():
        raise pb.CertificationError(f"TF32: {allows_tf32()}")

    tf.config.experimental.enable_tensor_float_32_execution(allowed)
    with pytest.raises(pb.CertificationError, match="TF32: False"):
        refuse()
    assert allows_tf32() == allowed


@pytest.mark.slow
def test_no_network_runs_in_tf32_while_it_is_certified_or_verified(monkeypatch, tmp_path):
    x, y = blobs(60)
    net = tf_keras.Sequential([tf_keras.Input((4,)), tf_keras.layers.Dense(3)])
    net.set_weights([np.eye(4, 3), np.zeros(3)])
    model = pb.convert(net, public_weights=True)
    settings, call = [], ConcreteFunction._call_flat

    def spy(*args, **kwargs):
        if tf.executing_eagerly():
            settings.append(allows_tf32())
        return call(*args, **kwargs)

    def in_true_float32(function, *args, **options):
        settings.clear()
        result = function(*args, **options)
        assert set(settings) == {False}
        assert allows_tf32()
        return result

    monkeypatch.setattr(ConcreteFunction, "_call_flat", spy)
    in_true_float32(certify, model, x, y)
    in_true_float32(pb.certify_draw, model, x, y, tries=1)
    pb.export(net, in_true_float32(pb.certify_holdout, net, x, y), tmp_path)
    in_true_float32(pb.verify, tmp_path, x, y)


@pytest.mark.slow
@pytest.mark.parametrize("trainable", [True, False])
def test_unknown_tokens_are_refused_where_a_lookup_checks_nothing(trainable, monkeypatch):
    L = tf_keras.layers  # noqa: N806
    stack = [L.Input((2,)), L.Embedding(40, 2, trainable=trainable), L.Flatten(), L.Dense(2)]
    model = pb.convert(tf_keras.Sequential(stack), public_weights=True)
    gather = tf.gather

    def forgiving(table, tokens, **options):
        return gather(table, tf.minimum(tokens, tf.shape(table)[0] - 1), **options)

    monkeypatch.setattr(tf, "gather", forgiving)
    monkeypatch.setattr(tf.nn, "embedding_lookup", forgiving)
    with pytest.raises(pb.CertificationError, match="40 tokens was given the token 41"):
        certify(model, np.arange(42).reshape(21, 2), np.arange(21) % 2)
