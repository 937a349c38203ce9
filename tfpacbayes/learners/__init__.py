"""The default learners, which fit an ordinary network on the training side.

They are no part of PAC-Bayes: a poor choice here can only loosen a bound. `default.py` lists them.
"""
