"""With a single output, Keras's metrics and losses describe the classifier."""

import numpy as np
import pytest
import tensorflow as tf
from sklearn import metrics as oracle
from tf_keras import metrics

import tfpacbayes as pb
from helpers import blobs, mlp

X, Y = blobs(classes=2)


@pytest.mark.slow
@pytest.mark.parametrize("activation", [None, "sigmoid"])
@pytest.mark.parametrize("labels", [Y, np.eye(2)[Y]], ids=["numbers", "one-hot"])
def test_the_metrics_agree_with_scikit_learn(activation, labels):
    logits = (X[:, 1:2] - X[:, :1]) / 4
    outputs = tf.sigmoid(logits) if activation else tf.constant(logits)
    given = [
        "accuracy",
        "sparse_categorical_accuracy",
        "categorical_accuracy",
        "crossentropy",
        metrics.BinaryAccuracy(name="default"),
        metrics.BinaryAccuracy(name="told", threshold=0.5 if activation else 0),
        metrics.Recall(name="recall"),
        metrics.AUC(name="auc", from_logits=not activation),
    ]
    model = pb.convert(mlp(units=1, activation=activation))
    model.compile("adam", pb.PacBayesLoss(), metrics=given)
    logs = tf.nest.map_structure(float, model.compute_metrics(X, labels, outputs, None))
    for name in (
        "accuracy",
        "sparse_categorical_accuracy",
        "categorical_accuracy",
        "default",
        "told",
    ):
        assert logs[name] == pytest.approx(oracle.accuracy_score(Y, logits > 0)), name
    assert logs["recall"] == pytest.approx(oracle.recall_score(Y, logits > 0))
    assert logs["auc"] == pytest.approx(oracle.roc_auc_score(Y, logits), abs=1e-3)
    assert logs["crossentropy"] == pytest.approx(oracle.log_loss(Y, tf.sigmoid(logits)), rel=1e-4)


@pytest.mark.slow
def test_a_keras_loss_trains_alike_on_one_hot_labels():
    def history(labels):
        model = pb.convert(mlp(units=1, activation="sigmoid"), seed=0)
        model.compile("adam", "binary_crossentropy", metrics=["accuracy"])
        return model.fit(X, labels, shuffle=False, verbose=0).history

    logs = history(np.eye(2)[Y])
    assert logs == history(Y)
    assert logs["accuracy"][0] == pytest.approx(1 - logs["error"][0])
