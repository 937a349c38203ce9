"""Any Keras model as one TensorFlow function, without a list of known layers.

`tracer` makes a traced `model`. With a copy of the fixed weights that is an `encoder`, which a
blueprint holds as one layer. A "Frozen" one is a pretrained model that `--encoder` names, or a
user's frozen backbone. A "Traced" one is any other layer, and takes its random weights as inputs.
"""
