"""A category has one code: in the reader, in an export, and in what earlier releases stored."""

import runpy
import sys
import types

import farmhash
import numpy as np
import pytest
import tensorflow as tf

from tfpacbayes.data import categories
from tfpacbayes.data.categories import category_codes, codes_of
from tfpacbayes.data.schema import MISSING, MISSING_MARKERS

PIECES = [
    *MISSING_MARKERS, *"0179-+.: \t\n\v\0aNÄİ٣\xa0\u200b\u2003\udc80🙂", "00", ".0", ":05", ".50",
    " 00:00:00", " +00:00:00", "16777215", "16777216", "99999999", "NULL",
]  # fmt: skip


def as_released(texts):
    """The graph in the exports of earlier releases."""
    cells = [text.encode("utf-8", "backslashreplace") for text in texts]
    for pattern, rewrite in (
        (r"^[\s\p{Z}]+|[\s\p{Z}]+$", ""),
        (r"^(-?[0-9]+)\.0+$", r"\1"),
        (r"(:[0-9][0-9])\.0+$", r"\1"),
        (r"(:[0-9][0-9]\.[0-9]*[1-9])0+$", r"\1"),
        (r" \+?00:00:00$", ""),
    ):
        cells = tf.strings.regex_replace(cells, pattern, rewrite)
    is_integer = tf.strings.regex_full_match(cells, "0|-?[1-9][0-9]{0,7}").numpy()
    integers = np.where(is_integer, cells, b"0").astype(np.int64)
    hashes = tf.strings.to_hash_bucket_fast(cells, 2**24)
    codes = np.where(is_integer & (abs(integers) < 2**24), integers, hashes)
    markers = {marker.encode() for marker in MISSING_MARKERS}
    return np.where([cell.lower() in markers for cell in cells.numpy()], MISSING, codes)


def test_the_reader_and_the_graph_give_the_released_codes():
    rng = np.random.default_rng(0)
    texts = [
        "".join(PIECES[i] for i in rng.integers(len(PIECES), size=n % 5)) for n in range(20_000)
    ]
    texts += [f"{chr(point)}na{chr(point)}" for point in range(0x3100)]  # Every space is in there.
    texts += ["".join(rng.choice(list("abcé"), n)) for n in range(300)]  # Each length of FarmHash.
    expected = as_released(texts)
    assert min((expected == MISSING).sum(), (expected == 7).sum()) > 20
    np.testing.assert_array_equal(codes_of(texts), expected)
    cells = [text.encode("utf-8", "backslashreplace") for text in texts]
    np.testing.assert_array_equal(category_codes(cells), expected)


@pytest.mark.parametrize("name", ["Fingerprint64", "fingerprint64"])
def test_the_farmhash_of_either_package_serves(name, monkeypatch):
    own = getattr(farmhash, "Fingerprint64", None) or farmhash.fingerprint64
    monkeypatch.setitem(sys.modules, "farmhash", types.SimpleNamespace(**{name: own}))
    assert runpy.run_path(categories.__file__)["codes_of"](["red"]) == as_released(["red"])
