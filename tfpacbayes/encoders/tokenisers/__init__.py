"""Tokenisers as TensorFlow operations, so that an export takes raw text."""
