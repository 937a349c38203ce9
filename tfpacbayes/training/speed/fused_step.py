"""One pass over a tensor of a Bayesian layer, which serves both its estimator and its KL."""

from __future__ import annotations

import contextlib
import contextvars
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from tfpacbayes.bounds.priors import Gaussian
from tfpacbayes.layers import divergences, fusion
from tfpacbayes.layers.noise import Noise

# From a tensor's means and standard deviations, and perhaps its noise, to what an estimator needs.
Form = Callable[..., tuple[tf.Tensor, ...]]
_TRAINING_KLS: contextvars.ContextVar[dict[tuple[int, str], tf.Tensor] | None] = (
    contextvars.ContextVar("training_kls", default=None)
)


@contextlib.contextmanager
def training_step(active: bool = True) -> Iterator[None]:
    """Inside this block, layers fuse their work, and `kl` reuses what their calls computed.

    The weights must not change between the two, and nothing may be differentiated twice.
    """
    token = _TRAINING_KLS.set({} if active else None)
    try:
        yield
    finally:
        _TRAINING_KLS.reset(token)


def fuses(layer: Any) -> bool:
    """Whether a layer is in a training step, and large enough for kernels of its own."""
    return _TRAINING_KLS.get() is not None and math.prod(layer.kernel_mean.shape) >= fusion.MIN_SIZE


def drawn(layer: Any, part: str, form: Form, noise: Noise | None = None) -> Sequence[tf.Tensor]:
    """What an estimator needs of one tensor. A training step gets the KL from the same pass."""
    mean, log_stddev = (getattr(layer, f"{part}_{role}") for role in ("mean", "log_stddev"))
    fixed = {"noise": noise.normal(mean)} if noise else {}
    if (kls := _TRAINING_KLS.get()) is None:
        return form(mean, tf.exp(log_stddev), **fixed)
    run = fusion.fused if part == "kernel" and fuses(layer) else fusion.plain
    values, kl = _with_kl(layer, part, run, form, fixed)
    kls.setdefault((id(layer), part), kl)
    return values


def kl_of(layer: Any, part: str) -> tf.Tensor:
    """The differentiable KL of one tensor."""
    known = (_TRAINING_KLS.get() or {}).get((id(layer), part))
    return _with_kl(layer, part, fusion.plain, None, {})[1] if known is None else known


def _with_kl(
    layer: Any, part: str, run: Any, form: Form | None, fixed: dict[str, tf.Tensor]
) -> tuple[Sequence[tf.Tensor], tf.Tensor]:
    learned = {role: getattr(layer, f"{part}_{role}") for role in ("mean", "log_stddev")}
    if layer.has_centre:
        fixed = {**fixed, "centre": getattr(layer, f"{part}_centre")}
    if isinstance(layer.prior, Gaussian):
        *values, squares, logs = run(_form_and_sums, learned, fixed, form=form)
        size = math.prod(learned["mean"].shape)
        return values, divergences.gaussian_kl(squares, logs, size, layer.prior.stddev)
    if layer.learns_mixture:
        learned["mixture"] = _mixture(layer)
    else:
        fixed = {**fixed, "mixture": _mixture(layer)}
    *values, kl = run(_form_and_sums, learned, fixed, form=form)
    return values, kl


def _mixture(layer: Any) -> tf.Tensor:
    """The weights of the spike and the slab, then their standard deviations."""
    if layer.learns_mixture:
        log_odds, log_spike, log_slab = tf.unstack(layer.mixture_logs)
        weights = [tf.sigmoid(log_odds), tf.sigmoid(-log_odds)]
        spike, slab = tf.exp(log_spike), tf.exp(log_slab)
    else:
        weights, (spike, _) = layer.prior.components(layer.fan_in)
        slab = layer.slab_stddev
    return tf.stack([*weights, spike, slab / math.sqrt(layer.fan_in)])


def _form_and_sums(
    *,
    form: Form | None,
    mean: tf.Tensor,
    log_stddev: tf.Tensor,
    centre: tf.Tensor | None = None,
    mixture: tf.Tensor | None = None,
    **noise: tf.Tensor,
) -> tuple[tf.Tensor, ...]:
    """All of a step's elementwise work on one tensor of weights."""
    stddev = tf.exp(log_stddev)
    posterior = (mean if centre is None else mean - centre, stddev, log_stddev)
    values = form(mean, stddev, **noise) if form else ()
    if mixture is None:
        return *values, *divergences.gaussian_sums(*posterior)
    parameters = tf.unstack(mixture, 4)
    return *values, divergences.mixture_kl(*posterior, parameters[:2], parameters[2:])
