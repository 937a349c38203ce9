"""Bayesian neural networks with PAC-Bayes certificates on their error.

Names load on first use, so that reading a certificate does not import TensorFlow.
"""

import sys

import lazy_loader

from tfpacbayes.old_files.keras_files import MovedModules

__version__ = "0.1.0"

# The names are listed in __init__.pyi.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

sys.meta_path.append(MovedModules())
