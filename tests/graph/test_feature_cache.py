"""The cache saves work after a kill, and never changes a result."""

import shutil

import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import helpers
import tfpacbayes as pb
from tfpacbayes.graph.traced import cache_files
from tfpacbayes.graph.traced.feature_cache import cache_of, features
from tfpacbayes.graph.traced.freezing import TfKerasFrozen
from tfpacbayes.graph.traced.tracer import trace_encoder

X, Y = helpers.blobs(100)
CHECKS = 4  # So many rows of a first call are computed again, alone.


@pytest.fixture
def folder(tmp_path, monkeypatch, new_process):
    monkeypatch.setenv(cache_files.FOLDER_VARIABLE, str(tmp_path / "cache"))
    return tmp_path / "cache"


def graph(function=tf.tanh):
    return trace_encoder(function, [4], title="bent")


def test_only_rows_that_are_missing_or_damaged_are_computed_again(folder, counter, new_process):
    found = features(graph(), X[:90])
    assert sum(counter.take()) == 90 + CHECKS
    new_process()
    (file,) = folder.glob("*/*.sqlite")
    assert file.read_bytes().count(found[0].tobytes()) == 1
    file.write_bytes(file.read_bytes().replace(found[0].tobytes(), (-found[0]).tobytes()))
    np.testing.assert_allclose(features(graph(), X[::-1]), np.tanh(X[::-1]), atol=1e-6)
    assert sum(counter.take()) == 1 + 10 + CHECKS
    new_process()
    features(graph(), X)
    assert counter.take() == []


@pytest.mark.parametrize("kept", [0, 50, 5000])
def test_a_file_that_is_cut_off_is_passed_over(folder, new_process, kept):
    features(graph(), X)
    new_process()
    (file,) = folder.glob("*/*.sqlite")
    file.write_bytes(file.read_bytes()[:kept])
    np.testing.assert_allclose(features(graph(), X), np.tanh(X), atol=1e-6)


def test_a_cache_may_be_deleted_while_it_is_in_use(folder):
    features(graph(), X[:50])
    shutil.rmtree(folder)
    np.testing.assert_allclose(features(graph(), X), np.tanh(X), atol=1e-6)
    assert len(list(folder.glob("*/*.sqlite"))) == 1


def test_the_file_of_another_front_end_is_not_believed(folder, new_process):
    features(graph(), X)
    (first,) = folder.iterdir()
    first.rename(folder / first.name.replace(graph().digest, graph(tf.sin).digest))
    new_process()
    np.testing.assert_allclose(features(graph(tf.sin), X), np.sin(X), atol=1e-6)


@pytest.mark.slow
def test_certify_notices_features_that_the_front_end_does_not_give(folder, new_process):
    layers = [tf_keras.Input((4,)), TfKerasFrozen.of(bent := graph()), tf_keras.layers.Dense(3)]
    cache_of(bent).open()
    cache_of(bent).write(cache_files.keys_of(X), 1 - 2 * np.eye(4)[Y])
    model = pb.convert(tf_keras.Sequential(layers), public_weights="frozen", seed=0)
    helpers.fit(model, X, Y, epochs=40)
    with pytest.warns(UserWarning, match="computed again"):
        certificate = helpers.certify(model, X, Y)
    assert certificate.empirical_error > 0.6


def test_a_stale_file_behind_another_is_not_taken_for_a_dependence_on_the_batch(
    folder, new_process
):
    bent = graph()
    cache_of(bent).open()
    cache_of(bent).write(cache_files.keys_of(X), 1 - 2 * np.eye(4)[Y])
    (file,) = folder.glob("*/*.sqlite")
    shutil.copy(file, file.with_stem("of_a_second_process"))
    new_process()
    layers = [tf_keras.Input((4,)), TfKerasFrozen.of(bent), tf_keras.layers.Dense(3)]
    model = pb.convert(tf_keras.Sequential(layers), public_weights="frozen", seed=0)

    with pytest.warns(UserWarning, match="computed again"):
        helpers.certify(model, X, Y)

    np.testing.assert_allclose(features(bent, X), np.tanh(X), atol=1e-6)


def test_features_that_disagree_each_time_they_are_computed_are_refused(folder, monkeypatch):
    write = cache_files.FeatureCache.write
    monkeypatch.setattr(
        cache_files.FeatureCache, "write", lambda cache, keys, values: write(cache, keys, -values)
    )
    layers = [tf_keras.Input((4,)), TfKerasFrozen.of(graph()), tf_keras.layers.Dense(3)]
    model = pb.convert(tf_keras.Sequential(layers), public_weights="frozen", seed=0)

    with (
        pytest.warns(UserWarning, match="computed again"),
        pytest.raises(pb.CertificationError, match="others in its batch"),
    ):
        helpers.certify(model, X, Y)


def test_a_folder_that_cannot_be_written_is_named(folder):
    folder.write_text("")
    with pytest.raises(pb.DataError, match=cache_files.FOLDER_VARIABLE):
        features(graph(), X)
