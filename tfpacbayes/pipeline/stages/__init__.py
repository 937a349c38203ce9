"""The stages of a run, most of them named as in TFX.

Each file has the type of its stage's output, the function that asks the `Runner` for it, and the
work. That work imports TensorFlow itself, so that a run with nothing to do stays quick.
"""
