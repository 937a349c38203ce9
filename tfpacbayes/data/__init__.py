"""Readers, fingerprints and splits. TensorFlow is imported only for tfds and tf.data."""
