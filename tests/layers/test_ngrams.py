"""The hashed n-grams against scikit-learn's, which hashes nothing."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from sklearn.feature_extraction.text import TfidfVectorizer

from tfpacbayes.data import text_rows
from tfpacbayes.layers.ngrams import NGrams, count
from tfpacbayes.layers.vocabulary import Vocabulary

TEXTS = ["the cat sat on the mat", "The  DOG sat", "dogs and cats and dogs", "größer als the mat"]
TEXTS += [f"{text} {end}" for text in TEXTS[:3] for end in ("today", "again")]
NEW = ["the dogs sat on cats", "zzz", ""]


def test_texts_are_as_alike_as_scikit_learn_finds_them():
    vocabulary = Vocabulary.of(text_rows.encode(TEXTS), most=1000)
    size = len(vocabulary.known)
    layer = NGrams(units=size, size=size + 3)
    layer.build((None, text_rows.WIDTH))
    layer.set_weights(vocabulary.variables(np.eye(size), size + 3))
    found = layer(tf.constant(text_rows.encode(TEXTS + NEW))).numpy()

    kinds = [
        {"ngram_range": (1, 2), "token_pattern": r"\w+"},
        {"ngram_range": (2, 4), "analyzer": "char_wb"},
    ]
    fitted = [TfidfVectorizer(sublinear_tf=True, min_df=3, **kind).fit(TEXTS) for kind in kinds]
    expected = np.hstack([each.transform(TEXTS + NEW).toarray() for each in fitted])
    assert found.shape == expected.shape
    np.testing.assert_allclose(found @ found.T, expected @ expected.T, atol=1e-5)
    np.testing.assert_allclose(found[: len(TEXTS)], vocabulary.features.toarray(), atol=1e-6)


def test_copies_of_a_text_and_the_texts_of_a_group_count_as_one():
    def known(texts, groups=None):
        return set(Vocabulary.of(text_rows.encode(texts), 1000, groups).known)

    name = set(count(text_rows.encode(["zyx"])).codes.numpy())
    assert name <= known(["zyx a", "zyx b", "zyx c"])
    assert not name & known(["zyx a", "ZYX  a", "zyx b"])
    assert not name & known(["zyx a", "zyx b", "zyx c"], np.array([0, 0, 1]))


@pytest.mark.slow
def test_the_ngrams_are_the_same_in_a_turkish_locale():
    text = "I LIKE İT, ÌÍĨĮ"
    program = (
        "from tfpacbayes.data import text_rows; from tfpacbayes.layers import ngrams\n"
        f"print(ngrams.count(text_rows.encode([{text!a}])).codes.numpy().tolist())"
    )
    turkish = {**os.environ, "LC_ALL": "tr_TR.UTF-8", "LANG": "tr_TR.UTF-8"}
    printed = subprocess.check_output([sys.executable, "-c", program], env=turkish)
    assert json.loads(printed) == count(text_rows.encode([text.lower()])).codes.numpy().tolist()
