"""Input-gradient norms and estimates of C(lambda, p), after Adi et al. (2020).

Nothing here is a bound or a certificate. Names load on first use, so that reading a stored
estimate does not import TensorFlow.
"""

import lazy_loader

# The names are listed in __init__.pyi.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
