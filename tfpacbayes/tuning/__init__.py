"""Searches under keras-tuner's own names, and ready search spaces. Names load on first use."""

import lazy_loader

# The names are listed in __init__.pyi.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
