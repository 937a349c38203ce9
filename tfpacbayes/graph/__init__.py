"""A Keras model in the two forms that can be certified.

A *blueprint* lists known layers and their wiring as plain data: `tracing` reads one from a model,
against the `allow_list`, and `building` makes a model of it again. Any other model is `traced`.
"""
