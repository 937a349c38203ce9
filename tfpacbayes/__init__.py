"""Bayesian neural networks with PAC-Bayes certificates on their error.

Names load on first use, so that reading a certificate does not import TensorFlow.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfpacbayes import bounds, complexity, layers, pipeline, tuning
    from tfpacbayes.bounds.certificate import Certificate
    from tfpacbayes.bounds.linear_nll import LinearNllCertificate
    from tfpacbayes.bounds.priors import Gaussian, SpikeAndSlab
    from tfpacbayes.certification.certify import certify
    from tfpacbayes.certification.certify_draw import certify_draw
    from tfpacbayes.certification.learned_prior import learn_prior
    from tfpacbayes.certification.linear_nll import certify_linear_nll
    from tfpacbayes.complexity.gradient_norms import squared_gradient_norms
    from tfpacbayes.data.sources import read_source as read_data
    from tfpacbayes.errors import CertificationError, DataError
    from tfpacbayes.modeling.columns import Columns
    from tfpacbayes.modeling.convert import convert
    from tfpacbayes.modeling.divergences import MixtureDivergence
    from tfpacbayes.modeling.loss import PacBayesLoss
    from tfpacbayes.modeling.schedules import SlabSchedule
    from tfpacbayes.modeling.wavelets import Wavelets
    from tfpacbayes.serving.export import export
    from tfpacbayes.serving.load import load
    from tfpacbayes.serving.verify import verify
    from tfpacbayes.tuning.tuner import Tuner

__version__ = "0.1.0"

__all__ = [
    "Certificate",
    "CertificationError",
    "Columns",
    "DataError",
    "Gaussian",
    "LinearNllCertificate",
    "MixtureDivergence",
    "PacBayesLoss",
    "SlabSchedule",
    "SpikeAndSlab",
    "Tuner",
    "Wavelets",
    "bounds",
    "certify",
    "certify_draw",
    "certify_linear_nll",
    "complexity",
    "convert",
    "export",
    "layers",
    "learn_prior",
    "load",
    "pipeline",
    "read_data",
    "squared_gradient_norms",
    "tuning",
    "verify",
]

_SUBMODULES = ("bounds", "complexity", "layers", "pipeline", "tuning")
_HOMES = {
    "Certificate": "bounds.certificate",
    "CertificationError": "errors",
    "Columns": "modeling.columns",
    "DataError": "errors",
    "Gaussian": "bounds.priors",
    "LinearNllCertificate": "bounds.linear_nll",
    "MixtureDivergence": "modeling.divergences",
    "PacBayesLoss": "modeling.loss",
    "SlabSchedule": "modeling.schedules",
    "SpikeAndSlab": "bounds.priors",
    "Tuner": "tuning.tuner",
    "Wavelets": "modeling.wavelets",
    "certify": "certification.certify",
    "certify_draw": "certification.certify_draw",
    "certify_linear_nll": "certification.linear_nll",
    "convert": "modeling.convert",
    "export": "serving.export",
    "learn_prior": "certification.learned_prior",
    "load": "serving.load",
    "squared_gradient_norms": "complexity.gradient_norms",
    "verify": "serving.verify",
}


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name == "read_data":
        return importlib.import_module(f"{__name__}.data.sources").read_source
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
