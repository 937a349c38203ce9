"""Priors and starting points that come from examples, and the splits that keep them sound."""
