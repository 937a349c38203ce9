"""A new fixed layer is one file and one line in a list."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import helpers
import tfpacbayes as pb
from tfpacbayes.graph import allow_list
from tfpacbayes.layers.fixed_layer import FixedLayer

X, Y = helpers.blobs(200)


class _Clip(FixedLayer):
    SETTINGS = ("limit",)

    def __init__(self, *, limit, **kwargs):
        super().__init__(**kwargs)
        self.limit = limit

    @staticmethod
    def compute(inputs, *, limit):
        return tf.clip_by_value(inputs, -limit, limit)


class Clip(_Clip, keras.layers.Layer):
    pass


class TfKerasClip(_Clip, tf_keras.layers.Layer):
    pass


@pytest.mark.slow
def test_a_listed_layer_is_converted_certified_exported_and_verified(monkeypatch, tmp_path):
    net = keras.Sequential([keras.Input((4,)), Clip(limit=1.5), keras.layers.Dense(3)])
    monkeypatch.setitem(allow_list.FIXED_LAYERS, "Clip", (Clip, TfKerasClip))
    model = pb.convert(net, seed=0)
    assert isinstance(model.layers[1], TfKerasClip)  # It would otherwise have been traced.
    helpers.fit(model, X, Y)
    certificate = helpers.certify(model, X, Y)
    pb.export(model, certificate, tmp_path / "export")
    assert pb.verify(tmp_path / "export", X, Y) == certificate
    mean = tf.saved_model.load(str(tmp_path / "export")).signatures["mean"]
    near, far = (mean(x=tf.fill([1, 4], value))["probabilities"] for value in (1.5, 9.0))
    np.testing.assert_array_equal(near, far)
