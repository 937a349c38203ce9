"""A release of TensorFlow that renames something private hides no fault of a dataset."""

import functools

import pytest
import tensorflow as tf

from helpers import blobs, dataset
from tfpacbayes.data import tf_data
from tfpacbayes.errors import CertificationError

REMEDY = "cannot read this version of TensorFlow.*Install tfpacbayes again"


@pytest.fixture
def examples():
    return dataset(*blobs(10))


@pytest.mark.slow
def test_the_names_of_the_classes_do_not_matter(examples, request):
    repeated, doubled = examples.repeat(2), examples.concatenate(examples)
    rejoined = examples.take(5).concatenate(examples.skip(5))
    for step in (repeated, doubled, examples.take(5), examples.skip(5)):
        cls = type(step)
        request.addfinalizer(functools.partial(setattr, cls, "__name__", cls.__name__))
        cls.__name__ = "Renamed"
    assert "is repeated" in tf_data.violations(repeated)[0]
    assert "altered copies" in tf_data.violations(doubled)[0]
    assert tf_data.violations(rejoined) == []


def test_a_renamed_count_is_refused(examples):
    repeated = examples.repeat(2)
    del repeated._count
    with pytest.raises(CertificationError, match=REMEDY):
        tf_data.violations(repeated)


def test_functions_that_are_no_longer_listed_are_refused(examples, monkeypatch):
    # The base class then answers that there are none, which would pass a random augmentation.
    noisy = examples.map(lambda x, y: (x + tf.random.normal([4]), y))
    monkeypatch.delattr(type(noisy), "_functions")
    with pytest.raises(CertificationError, match=REMEDY):
        tf_data.violations(noisy)


@pytest.mark.parametrize("answer", [lambda self: self.renamed, lambda self: []])
def test_sources_that_are_renamed_or_no_longer_listed_are_refused(examples, monkeypatch, answer):
    repeated = examples.repeat(2)
    monkeypatch.setattr(type(repeated), "_inputs", answer)
    with pytest.raises(CertificationError, match=REMEDY):
        tf_data.violations(repeated)
