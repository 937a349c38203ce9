"""The names of the classes as prior knowledge, with an encoder that counts letters."""

import string

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfpacbayes as pb
from tests.learners.tasks import learn_from
from tfpacbayes.data import text_rows
from tfpacbayes.data.schema import Schema
from tfpacbayes.graph.traced.tracer import trace_encoder
from tfpacbayes.training.priors.training_side import shuffled_places

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("brief_training")]
LETTERS = list(string.ascii_lowercase)
NAMES = tuple("_".join(np.random.default_rng(i).choice(LETTERS, 5, False)) for i in range(30))


def count_letters(rows):
    codes = tf.io.decode_raw(text_rows.decode_tensor(rows), tf.uint8, fixed_length=32)
    return tf.math.l2_normalize(tf.reduce_sum(tf.one_hot(codes - ord("a"), 26), 1), 1)


def texts_about(labels, seed):
    rng = np.random.default_rng(seed)
    cells = [" ".join([NAMES[y], *rng.choice(LETTERS, 8)]) for y in labels]
    table = pd.DataFrame({"note": cells, "label": np.array(NAMES)[labels]})
    return pb.read_data(table, text=["note"], schema=Schema(class_names=NAMES))


@pytest.fixture(scope="module")
def learn():
    """Only the last rows of the shuffle, which are always counted, show the last three classes."""
    labels = np.random.default_rng(0).integers(0, 27, 80)
    labels[np.argsort(shuffled_places(80, seed=0))[-3:]] = [27, 28, 29]
    source, new = texts_about(labels, 0), texts_about(np.arange(600) % 30, 1).train
    encoder = trace_encoder(count_letters, [text_rows.WIDTH], title="letters")

    def learn(**task):
        x, y = source.train.x, source.train.y
        learned, _ = learn_from(x, y, 30, columns=source.columns, encoder=encoder, **task)
        return learned, learned.network(new.x).numpy(), new.y

    return learn


def test_names_are_used_only_where_they_help(learn):
    _, plain, y = learn()
    helped, outputs, _ = learn(class_names=NAMES)
    assert np.mean(outputs.argmax(1) != y) < np.mean(plain.argmax(1) != y) - 0.02
    assert "--class_names" in helped.remarks[0]
    misled, outputs, _ = learn(class_names=NAMES[::-1])
    assert "class names" not in misled.trials[-1].values
    assert np.mean(outputs.argmax(1) != y) < np.mean(plain.argmax(1) != y) + 0.02


def test_a_class_that_only_counted_rows_show_is_unknown_unless_the_list_is_declared(learn):
    _, outputs, y = learn(class_names=NAMES)
    np.testing.assert_array_equal(outputs, learn(class_names=(*NAMES[:27], "x", "y", "z"))[1])
    assert outputs.argmax(1).max() < 27
    declared, outputs, _ = learn(class_names=NAMES, has_fixed_classes=True)
    assert np.mean(outputs.argmax(1)[y >= 27] == y[y >= 27]) > 0.5
    assert not declared.remarks
