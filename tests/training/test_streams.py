"""`fit` takes batches from a PyDataset, a generator, and any dataset that `certify` takes."""

import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tfpacbayes as pb
from helpers import blobs, dataset, mlp
from tfpacbayes.training.fit import arguments as fit_arguments

pytestmark = pytest.mark.slow
X, Y = blobs(100)
ONE_HOT = np.eye(3, dtype=np.float32)[Y]


def slices(x, y):
    """Batches of 32, 32, 32 and 4."""
    return [(x[start : start + 32], y[start : start + 32]) for start in range(0, 100, 32)]


class Batches(keras.utils.PyDataset):
    def __init__(self, batches, endless=False, **options):
        super().__init__(**options)
        self.batches, self.endless, self.events = batches, endless, []

    @property
    def num_batches(self):
        return None if self.endless else len(self.batches)

    def __getitem__(self, index):
        return self.batches[index % len(self.batches)]

    def on_epoch_begin(self):
        self.events.append("begin")

    def on_epoch_end(self):
        self.events.append("end")


def in_one_buffer():
    buffer = np.empty_like(X)
    for x, y in itertools.cycle(slices(X, Y)):
        buffer[: len(x)] = x
        yield buffer[: len(x)], y


def without_shapes(data):
    types = [spec.dtype for spec in data.element_spec]
    return data.map(lambda *pair: tuple(tf.numpy_function(lambda *same: same, pair, types)))


def compiled(net=None, **options):
    model = pb.convert(net or mlp(), seed=0, **options)
    model.compile(tf_keras.optimizers.SGD(0.1), pb.PacBayesLoss(), metrics=["accuracy"])
    return model


def history(*data, **options):
    return compiled().fit(*data, epochs=2, shuffle=False, verbose=0, **options).history


@pytest.fixture(scope="module")
def from_arrays():
    return history(X, Y)


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (lambda: Batches(slices(X, ONE_HOT)), {}),
        (lambda: Batches(slices(X[..., None], Y[:, None]), workers=2), {}),
        (lambda: Batches(slices(X, Y), endless=True), {"steps_per_epoch": 4}),
        (in_one_buffer, {"steps_per_epoch": 4}),
        (lambda: without_shapes(dataset(X, ONE_HOT).batch(32)), {}),
        (lambda: without_shapes(dataset(X[:, None], ONE_HOT)), {}),
        (lambda: dataset({"only": X}, Y), {}),
    ],
    ids=["PyDataset", "workers", "endless", "generator", "no shapes", "unbatched", "in a dict"],
)
def test_each_source_trains_as_the_arrays_do(from_arrays, make, options):
    found = history(make(), **options)
    for name, values in from_arrays.items():
        assert found[name] == pytest.approx(values, rel=1e-4), name


def test_a_py_dataset_of_names_is_fitted_validated_and_predicted():
    names = np.array(["a", "b", "c"])
    model, source = compiled(class_names=list(names)), Batches(slices(X, names[Y]))
    held_out = Batches(slices(X, names[Y]))
    logs = model.fit(source, validation_data=held_out, epochs=2, verbose=0).history
    assert source.events == ["begin", "end"] * 2
    assert logs["val_accuracy"][-1] == pytest.approx(1 - logs["val_error"][-1])
    assert model.predict(source, verbose=0).shape == (100, 3)


def test_counting_loses_no_batch_and_extrapolates_past_the_memory(monkeypatch):
    monkeypatch.setattr(fit_arguments, "MAX_BYTES_IN_MEMORY", 1)
    batches = fit_arguments.GeneratedBatches(iter(slices(X, Y)))
    assert batches.count_ahead(4, lambda batch: len(batch[0])) == 4 * 32
    np.testing.assert_array_equal(np.concatenate([x for x, _ in batches]), X)


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (X, "pair"),
        ((X, Y, np.ones(100)), "weights are refused"),
        ((X, Y + 1), "labels from 0 to 2"),
    ],
)
def test_bad_batches_are_refused(batch, message):
    with pytest.raises(pb.CertificationError, match=message):
        history(itertools.repeat(batch), steps_per_epoch=1)
