"""A deterministic export converts to TFLite's built-in operations, and keeps its labels."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfpacbayes as pb
from helpers import blobs, mlp

pytestmark = pytest.mark.slow

X, Y = blobs(400)


def a_default_run(folder):
    x = np.where(np.random.default_rng(0).random(X.shape) < 0.05, np.nan, X)
    # Products of the columns, which the trees and the kernel are needed for.
    table = pd.DataFrame(x, columns=list("abcd")).assign(
        label=np.where(X[:, 0] * X[:, 3] > 0, "a", "b")
    )
    result = pb.pipeline.run(table, method="holdout", out=folder)
    return result.pushed, dict(zip("abcd", x.T.copy(), strict=True))


def a_draw(folder):
    pb.export(*pb.certify_draw(pb.convert(mlp()), X, Y, tries=1), folder)
    return folder, {"x": X}


def a_trained_model(folder):
    net = mlp(keras.layers.BatchNormalization(), keras=keras)
    pb.export(net, pb.certify_holdout(net, X, Y), folder)
    return folder, {"x": X}


@pytest.mark.parametrize("exported", [a_default_run, a_draw, a_trained_model])
def test_the_labels_survive_conversion(exported, tmp_path):
    folder, inputs = exported(tmp_path)
    saved_model = tf.saved_model.load(folder)
    tensors = {name: tf.constant(values) for name, values in inputs.items()}
    expected = saved_model.signatures["serving_default"](**tensors)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder))
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    interpreter = tf.lite.Interpreter(model_content=converter.convert())
    outputs = interpreter.get_signature_runner("serving_default")(**inputs)
    np.testing.assert_array_equal(outputs["label"], expected["label"].numpy().tolist())
    np.testing.assert_allclose(outputs["probabilities"], expected["probabilities"], atol=1e-4)


def test_a_table_with_categories_converts_by_their_codes(tmp_path, brief_training):
    colours = np.random.default_rng(0).choice(["red", "blue", "02134", ""], len(X))
    table = pd.DataFrame({"size": X[:, 0], "colour": colours})
    labels = np.where((X[:, 0] > 0) ^ (colours == "red"), "a", "b")
    folder = pb.pipeline.run(table.assign(label=labels), method="holdout", out=tmp_path).pushed
    signatures = tf.saved_model.load(folder).signatures
    colours[:3] = "green", " red", "2134"
    size, cells = tf.constant(X[:, 0]), tf.constant(colours)
    expected = signatures["serving_default"](size=size, colour=cells)
    codes = np.where(colours == "", np.nan, signatures["category_codes"](cells=cells)["codes"])
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder), ["from_codes"])
    interpreter = tf.lite.Interpreter(model_content=converter.convert())
    outputs = interpreter.get_signature_runner()(size=size.numpy(), colour=codes)
    np.testing.assert_array_equal(outputs["label"], expected["label"].numpy().tolist())
    np.testing.assert_array_equal(outputs["unknown_category"], expected["unknown_category"])
    np.testing.assert_allclose(outputs["probabilities"], expected["probabilities"], atol=1e-4)
