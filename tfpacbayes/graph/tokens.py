"""Refuses tokens that an Embedding lacks. Left alone, a GPU looks up zeros for them."""

import contextlib
import re
from collections.abc import Iterator

import tensorflow as tf

from tfpacbayes.errors import CertificationError


def checked_tokens(tokens: tf.Tensor, size: int) -> tf.Tensor:
    """The same values, once they are known to index a table of this size. XLA skips the check."""
    least, most = tf.reduce_min(tokens), tf.reduce_max(tokens)
    worst = tf.cast(tf.where(least > -1, tf.minimum(most, 2**30), least), tf.int32)
    words = [f"An Embedding of {size} tokens was given the token", worst]
    with tf.control_dependencies([tf.Assert((least > -1) & (most < size), words)]):
        return tf.identity(tokens)


@contextlib.contextmanager
def refusing_unknown_tokens() -> Iterator[None]:
    """Turns a failure of `checked_tokens` into a refusal with a remedy."""
    try:
        yield
    except tf.errors.InvalidArgumentError as error:
        found = re.search(r"(An Embedding of \d+ tokens [a-z ]+)\W+?(-?\d+)", error.message)
        if not found:
            raise
        raise CertificationError(
            f"{found[1]} {found[2]}. Number the tokens from 0, or raise the layer's input_dim."
        ) from None
