"""Looks for signs that rows are not independent, and so that a certificate would be false.

The checks only warn. Nothing that is trained, split or certified depends on them, so they may look
at every row. They need no TensorFlow.
"""
