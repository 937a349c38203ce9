"""Input-gradient norms and estimates of C(lambda, p), after Adi et al. (2020).

Nothing here is a bound or a certificate. Names load on first use, so that reading a stored
estimate does not import TensorFlow.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfpacbayes.complexity.draws import PriorDraws
    from tfpacbayes.complexity.estimate import ComplexityEstimate
    from tfpacbayes.complexity.gradient_norms import squared_gradient_norms
    from tfpacbayes.complexity.linear import corollary_1
    from tfpacbayes.complexity.log_mean import DominantDrawWarning
    from tfpacbayes.complexity.sampling import draw_from_prior
    from tfpacbayes.complexity.scan import ScaleScan, scan_prior_scales
    from tfpacbayes.complexity.sub_gamma import SubGammaFit, fit_sub_gamma

__all__ = [
    "ComplexityEstimate",
    "DominantDrawWarning",
    "PriorDraws",
    "ScaleScan",
    "SubGammaFit",
    "corollary_1",
    "draw_from_prior",
    "fit_sub_gamma",
    "scan_prior_scales",
    "squared_gradient_norms",
]

_HOMES = {
    "ComplexityEstimate": "estimate",
    "DominantDrawWarning": "log_mean",
    "PriorDraws": "draws",
    "ScaleScan": "scan",
    "SubGammaFit": "sub_gamma",
    "corollary_1": "linear",
    "draw_from_prior": "sampling",
    "fit_sub_gamma": "sub_gamma",
    "scan_prior_scales": "scan",
    "squared_gradient_norms": "gradient_norms",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
