"""Serialisable TensorFlow Probability layers whose every weight and bias is Gaussian.

`convert` builds them from ordinary layers. They are `tf_keras` layers, and so are this module's
`Columns` and `Wavelets`.

Each takes the stock layer's shape and activation arguments, and these in place of its functions:
`prior` (by default `Gaussian()`), `use_bias`, and `seed` for the initialisation and the noise.

Example:
    hidden = pb.layers.DenseFlipout(32, activation="relu", prior=pb.Gaussian(0.05))
    net = tf_keras.Sequential([tf_keras.Input((4,)), hidden, tf_keras.layers.Dense(3)])
    model = pb.convert(net)
"""

import lazy_loader

# The names are listed in __init__.pyi.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
