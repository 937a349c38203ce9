"""Joining branches of one dataset is refused where it must count some examples twice."""

import pytest
import tensorflow as tf

from helpers import blobs, dataset
from tfpacbayes.data import tf_data

DATA = dataset(*blobs(20))


def moved(data):
    return data.map(lambda x, y: (x + 1e-3, y))


def of_class(label):
    return DATA.filter(lambda _, y: y == label)


def in_turns(*branches):
    turns = tf.data.Dataset.range(20).map(lambda turn: turn % len(branches))
    return tf.data.Dataset.choose_from_datasets(list(branches), turns)


@pytest.mark.parametrize(
    "joined",
    [
        lambda: DATA.concatenate(moved(of_class(1))),
        lambda: moved(DATA.take(5)).concatenate(DATA),
        lambda: moved(DATA).concatenate(DATA.skip(5)).batch(4),
        lambda: in_turns(DATA, moved(DATA)),
        lambda: in_turns(dataset(*blobs(20, seed=1)), moved(of_class(0)), DATA),
    ],
)
def test_altered_copies_are_refused(joined):
    (violation,) = tf_data.violations(joined())
    assert "altered copies" in violation


@pytest.mark.parametrize(
    "joined",
    [
        lambda: moved(DATA.take(5)).concatenate(moved(DATA.skip(5))),
        lambda: in_turns(moved(of_class(0)), moved(of_class(1))),
        lambda: DATA.concatenate(moved(dataset(*blobs(20, seed=1)))),
        lambda: DATA.concatenate(DATA.take(1)),  # The census finds an exact copy.
    ],
)
def test_other_joins_are_accepted(joined):
    assert tf_data.violations(joined()) == []
