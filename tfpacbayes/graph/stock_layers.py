"""TensorFlow Probability's own layers. A blueprint lists each as the ordinary layer of its means.

Only `convert` reads their standard deviations, and the audit refuses them.
"""

from __future__ import annotations

import re

import tensorflow as tf

from tfpacbayes.graph.either_keras import KerasLayer

_PACKAGE = "tensorflow_probability."
_NAMES = re.compile(r"(Dense|Conv[123]D)(Flipout|Reparameterization|LocalReparameterization)")
# A point is the limit of a Gaussian.
_GAUSSIANS = ("Normal", "MultivariateNormalDiag", "Deterministic")


def kind_and_estimator(layer: KerasLayer) -> tuple[str, str]:
    """Such as ("Conv2D", "Flipout"). Both are empty for any other layer, and for a subclass."""
    found = type(layer).__module__.startswith(_PACKAGE) and _NAMES.fullmatch(type(layer).__name__)
    return (found[1], found[2]) if found else ("", "")


def is_stock(layer: KerasLayer) -> bool:
    """Whether it is one of the dense or convolutional layers."""
    return bool(kind_and_estimator(layer)[0])


def is_from_tfp(layer: KerasLayer) -> bool:
    """Whether it is any layer of that library, or a subclass."""
    return any(cls.__module__.startswith(_PACKAGE) for cls in type(layer).__mro__)


def family_of(distribution: object) -> str:
    """The class of a distribution, inside any `Independent`."""
    while type(distribution).__name__ == "Independent":
        distribution = distribution.distribution  # type: ignore[attr-defined]
    return type(distribution).__name__


def moments_of(layer: KerasLayer) -> dict[str, tuple[tf.Tensor, tf.Tensor]]:
    """The posterior's means and standard deviations, for the "kernel" and for any "bias".

    Raises:
        ValueError: It is not Gaussian, with independent weights.
    """
    found = {}
    for part in ("kernel", "bias"):
        posterior = getattr(layer, f"{part}_posterior")
        if posterior is None:
            continue
        if family_of(posterior) not in _GAUSSIANS:
            raise ValueError(
                f"the posterior of its {part} is a {family_of(posterior)}, but only independent "
                f"Gaussians can be certified. Leave out {part}_posterior_fn, or make it with "
                "tfp.layers.default_mean_field_normal_fn()."
            )
        found[part] = posterior.mean(), posterior.stddev()
    return found
