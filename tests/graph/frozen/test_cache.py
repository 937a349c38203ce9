"""The cache saves work after a kill, and never changes a result."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import helpers
import tfpacbayes as pb
from tfpacbayes.graph.frozen import cache
from tfpacbayes.graph.frozen.features import cache_for, features
from tfpacbayes.graph.frozen.freezing import freeze_graph
from tfpacbayes.graph.frozen.layers import TfKerasFrozen

X, Y = helpers.blobs(100)
CHECKS = 4  # So many rows of a first call are computed again, alone.


@pytest.fixture
def folder(tmp_path, monkeypatch, new_process):
    monkeypatch.setenv(cache.FOLDER_VARIABLE, str(tmp_path / "cache"))
    return tmp_path / "cache"


def graph(function=tf.tanh):
    return freeze_graph(function, [4], title="bent")


def test_only_rows_that_are_cut_off_or_damaged_are_computed_again(folder, counter, new_process):
    features(graph(), X)
    assert sum(counter.take()) == len(X) + CHECKS
    (file,) = folder.glob("*/*.rows")
    content = bytearray(file.read_bytes())
    content[20] ^= 1
    file.write_bytes(content[: len(content) * 9 // 10 + 5])
    new_process()
    np.testing.assert_allclose(features(graph(), X[::-1]), np.tanh(X[::-1]), atol=1e-6)
    assert sum(counter.take()) == 1 + 10 + CHECKS
    new_process()
    features(graph(), X)
    assert counter.take() == []


def test_the_file_of_another_front_end_is_not_believed(folder, new_process):
    features(graph(), X)
    (first,) = folder.iterdir()
    first.rename(folder / first.name.replace(graph().digest, graph(tf.sin).digest))
    new_process()
    np.testing.assert_allclose(features(graph(tf.sin), X), np.sin(X), atol=1e-6)


@pytest.mark.slow
def test_certify_notices_features_that_the_front_end_does_not_give(folder, new_process):
    layers = [tf_keras.Input((4,)), TfKerasFrozen.of(bent := graph()), tf_keras.layers.Dense(3)]
    cache_for(bent).write(cache.keys_of(X), 1 - 2 * np.eye(4)[Y])
    model = pb.convert(tf_keras.Sequential(layers), public_weights="frozen", seed=0)
    helpers.fit(model, X, Y, epochs=40)
    with pytest.warns(UserWarning, match="computed again"):
        certificate = helpers.certify(model, X, Y)
    assert certificate.empirical_error > 0.6


def test_a_folder_that_cannot_be_written_is_named(folder):
    folder.write_text("")
    with pytest.raises(pb.DataError, match=cache.FOLDER_VARIABLE):
        features(graph(), X)
