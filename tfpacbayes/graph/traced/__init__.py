"""Any Keras model as one TensorFlow function, without a list of known layers.

`tracer` makes a traced `model`. With its own copy of the weights that is an `encoder`, which a
blueprint holds as one fixed layer of the kind "Frozen": a pretrained model that `--encoder` names,
or a user's own frozen backbone.
"""
