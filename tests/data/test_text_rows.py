import numpy as np
import tensorflow as tf

from tfpacbayes.data import text_rows
from tfpacbayes.data.schema import TEXT, Column, slices
from tfpacbayes.data.text_rows import MAX_BYTES, WIDTH

LONG = ["a" * before + "😀é€" * 400 for before in range(9)]
TEXTS = ["", "Hi", " two\nlines\t", "N/A", "a\0b\0", "日本語", "x" * MAX_BYTES, "ab " * 2000, *LONG]


def test_a_row_holds_the_bytes():
    assert text_rows.encode(["abcd"])[0, :3].tolist() == [0x616263, 0x640000, 0]
    assert text_rows.encode([]).shape == (0, WIDTH)
    kept = text_rows.decode(text_rows.encode(TEXTS[:7]))
    assert [text.decode() for text in kept] == ["", "Hi", "two\nlines", "", "a b", *TEXTS[5:7]]


def test_a_long_text_is_cut_between_characters():
    expected = [text.encode()[:MAX_BYTES].decode(errors="ignore") for text in LONG]
    assert [text.decode() for text in text_rows.decode(text_rows.encode(LONG))] == expected
    assert [text_rows.is_cut(text) for text in TEXTS[5:9]] == [False, False, True, True]


def test_tensorflow_gives_the_same():
    rng = np.random.default_rng(0)
    noise = [rng.bytes(size) for size in (1, 5, 100, *[MAX_BYTES + 9] * 20)] + [b"\x80" * 4000]
    texts = [text.encode() for text in TEXTS] + noise
    rows = text_rows.encode(texts)
    np.testing.assert_array_equal(text_rows.encode_tensor(tf.constant(texts)), rows)
    np.testing.assert_array_equal(text_rows.encode(text_rows.decode(rows)), rows)
    strings = text_rows.decode_tensor(tf.constant(rows)).numpy().tolist()
    assert strings[: len(TEXTS)] == text_rows.decode(rows)[: len(TEXTS)]
    assert all(string.decode() for string in strings[-20:])
    assert text_rows.decode_tensor(text_rows.encode_tensor(tf.constant([], tf.string))).shape == (
        0,
    )


def test_slices_of_a_row():
    columns = [Column("age", False), Column("town", True), Column("a", TEXT), Column("b", TEXT)]
    ends = [(part.start, part.stop) for part in slices(columns)]
    assert ends == [(0, 1), (1, 2), (2, 2 + WIDTH), (2 + WIDTH, 2 + 2 * WIDTH)]
