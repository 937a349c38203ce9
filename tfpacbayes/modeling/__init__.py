"""Bayesian layers, conversion of Keras models, and training under a bound."""
