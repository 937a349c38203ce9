"""Looks for signs that a certificate would be false: dependent rows, or a column that is the label.

The checks only withhold a certificate, which costs no confidence, so they may look at every row.
They need no TensorFlow.
"""
