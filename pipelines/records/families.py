"""Every choice behind the record priors that the data could have influenced.

A search pays for its whole space, not for the trials that it ran. The prior's scales are not
listed, because every certificate pays for them on the lattice.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from itertools import product
from typing import Any

Family = Mapping[str, tuple[Any, ...]]

DATA_FREE: Family = {
    "wavelet orientations": (4, 6, 8, 12),
    "wavelet scales": (0, 1, 2, 3),
    "finest wavelength, in pixels": (2.67, 3, 3.5, 4, 5, 6, 7, 8),
    "envelope, in wavelengths": (0.2, 0.25, 0.3, 0.4, 0.5),
    "envelope's aspect": (1, 1.5, 2),
    # The coarser stride is there for speed. No other value was open to choice.
    "stride": ("one pixel", "0.4 wavelengths"),
    "border": ("zeros", "mirror", "edge"),
    "rectifier": ("modulus", "four phases", "odd phases", "modulus and four phases"),
    "local contrast floor": (None, 0.01, 0.03, 0.1, 0.3),
    "weight of the second order": (0, 0.5, 0.7, 1, 1.5, 2, 3),
    "grid of the second order": ("that of the first", 3),
    "weight of the finest band": (1, 1.5),
    "paths of the second order": ("coarser", "all"),
    "weight of the local mean": (0, 0.15, 0.25, 0.5, 1),
    "colour": ("means", "first order", "all orders"),
    "weight of colour": (0.5, 1, 2, 4),
    "pooling grid": (4, 5, 6, 7, 8, 10, 14, 16),
    "pooling width, in cells": (0.3, 0.4, 0.5, 0.7),
    "power after pooling": (1, 0.75, 0.5, 0.33, 0.25),
    "normalisation": ("none", "example", "band", "channel", "position"),
    "basis": ("pixels", "space", "space and orientation"),
    "frequencies kept": ("all", 3, 4, 5, 6, 7),
    "whitening power": (0, 0.1, 0.2, 0.25, 0.5, 0.75, 0.8, 0.9, 1, 1.5),
    "whitening power of the orientations": ("the same", 0.25, 0.5, 1),
    "axes kept": ("all", 1200),
    # Each of the last two stands for eight settings of its own.
    "further features": ("none", *product(("RBF process", "random nonlinear"), range(8))),
    "scales of the prior": ("one for each layer", "one for each of 64 groups of features"),
    "gain": (0.03, 0.1, 0.3, 1),
    "learned convolution's size": (1, 3, 5),
    "learned convolution's filters": (0, 8, 16, 32, 64),
    "hidden units": (0, 16, 32, 64, 128),
    "hidden activation": ("relu", "linear", "tanh"),
    "linear path beside them": (False, True),
    "biases": (False, True),
    "prior": ("gaussian", "spike and slab"),
    "centre": ("initialisation", "zero"),
    "seed": (0,),
}

# Every trial of the family above, and of the learned priors' other settings, saw only the
# `development_half` of each data set. That lies inside the prior's split, so they are not listed
# here. A certificate cannot tell that, and still charges for the wavelets' designs.
LEARNED: Family = {
    "first layer": ("wavelets", "learned"),
    "width": (1, 2),
    "prior's fraction": (0.5, 0.6, 0.7, 0.8),
    "length of training": (1, 2),
    "augmentation": (False, True),
    "seed": (0,),
}


def size(family: Family) -> int:
    """The number of priors in a family."""
    return math.prod(map(len, family.values()))
