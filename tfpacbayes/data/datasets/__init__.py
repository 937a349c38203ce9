"""A `tf.data.Dataset` as a sample."""
