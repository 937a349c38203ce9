"""PAC-Bayes bounds and divergences in float64, without TensorFlow.

Every bound is rounded up, so it is never below the value that exact arithmetic would give.
"""

import lazy_loader

# The names are listed in __init__.pyi.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
