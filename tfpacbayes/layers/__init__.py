"""Serialisable TensorFlow Probability layers whose every weight and bias is Gaussian.

`convert` builds them from ordinary layers. They are `tf_keras` layers, and so are this module's
`Columns` and `Wavelets`.
"""

import lazy_loader

# The names are listed in __init__.pyi.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
