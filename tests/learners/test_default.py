import numpy as np
import pytest
import tf_keras

import tfpacbayes as pb
from tfpacbayes.data.source import Examples, Source
from tfpacbayes.learners import default
from tfpacbayes.learners.task import LearnedNetwork


def learn_class_means(side, task):
    x, y, _ = side.take(100)
    means = np.stack([x[y == label].mean(axis=0) for label in range(task.classes)], axis=1)
    network = tf_keras.Sequential([tf_keras.Input(task.input_shape), tf_keras.layers.Dense(2)])
    network.set_weights([means, -np.sum(means**2, axis=0) / 2])
    return LearnedNetwork(network)


@pytest.mark.slow
def test_a_new_learner_is_one_function_and_one_line(tmp_path, monkeypatch):
    monkeypatch.setattr(default, "LEARNERS", (learn_class_means, *default.LEARNERS))
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=400)
    x = rng.normal(2 * y[:, None], size=(400, 3)).astype(np.float32)
    source = Source("blobs", Examples(x, y), None, 2, None, None)

    certificate = pb.pipeline.run(source, method="holdout", out=tmp_path).certificate

    assert certificate.sample_size == 300
    assert certificate.error_bound < 0.12
