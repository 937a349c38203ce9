"""Issues certificates."""

from __future__ import annotations

import math
from typing import Any

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.theorems import check_count, check_delta
from tfpacbayes.certification.assumptions import assumptions
from tfpacbayes.certification.audit import audit
from tfpacbayes.certification.census import take_census
from tfpacbayes.certification.monte_carlo import count_mistakes, seeded_classifier
from tfpacbayes.certification.sampler import Sampler
from tfpacbayes.data.sample import Sample
from tfpacbayes.errors import CertificationError
from tfpacbayes.modeling.seeds import resolve_seed


def certify(
    model: Any,
    x: Any,
    y: Any = None,
    *,
    delta: float = 0.05,
    draws: int = 150_000,
    candidates: int = 1,
    prior_fixed: bool = False,
    natural_duplicates: bool = False,
    seed: int | None = None,
    progress: bool | None = None,
) -> Certificate:
    """Bounds a trained model's error on new data, from its training data alone.

    Nothing from training is trusted: the KL is recomputed in float64, the examples are counted,
    and the error is measured with an independent draw of all weights for each prediction.

    ```python
    certificate = certify(model, x, y, delta=0.05)
    print(certificate)
    ```

    Args:
        model: A model from `convert`, `learn_prior` or `load`, or one of `tfpacbayes.layers`.
        x: The training inputs, or a finite `tf.data.Dataset` of (inputs, labels). After
            `learn_prior`, the same examples that it was given.
        y: Integer or one-hot labels, unless `x` is a dataset.
        delta: The probability that the bound fails.
        draws: The least number of weight draws. It is rounded up to whole passes.
        candidates: If the data helped to choose the architecture, the kind of prior, its seed or
            how it was trained: the size of the space searched. It costs its logarithm in nats.
            The prior's scales are paid for anyway, and choices about the posterior are free.
            A loaded model pays at least what its export did.
        prior_fixed: Declares that the prior's scales were fixed before seeing the data, which
            saves 9 nats for each.
        natural_duplicates: Declares that equal examples arose independently, so that each counts.
            Otherwise a few copies add their errors but not to n, and many are refused. After
            `learn_prior`, the declaration made there holds.
        seed: Fixes the draws. By default it comes from Python's generator.
        progress: Whether to show a progress bar. By default, only in a terminal or a notebook.

    Raises:
        CertificationError: Something cannot be accounted for. It lists the reasons and remedies.
    """
    try:
        check_delta(delta)
        check_count("draws", draws, minimum=1)
        check_count("candidates", candidates, minimum=1)
        seed = resolve_seed(seed)
    except ValueError as error:
        raise CertificationError(str(error)) from None
    network = audit(model)
    candidates = max(int(candidates), getattr(model, "candidates", 1))
    selection_nats = network.selection_nats(candidates, prior_fixed)
    sample = Sample(x, y, input_shape=network.blueprint.input_shape, classes=network.classes)
    census = take_census(sample, network.split, natural_duplicates=natural_duplicates)

    passes = -(-int(draws) // census.size)
    classify = seeded_classifier(Sampler(network), network.blueprint, seed)
    mistakes = count_mistakes(classify, census, passes, progress=progress)

    kl_by_layer = network.kl_by_layer()
    return Certificate(
        delta=float(delta),
        empirical_error=min(1.0, mistakes / (census.size * passes)),
        kl=math.fsum(kl_by_layer.values()),
        sample_size=census.size,
        draws=census.size * passes,
        selection_nats=selection_nats,
        classes=network.classes,
        candidates=candidates,
        prior_fixed=bool(prior_fixed),
        natural_duplicates=census.natural_duplicates,
        kl_by_layer=tuple(kl_by_layer.items()),
        assumptions=assumptions(
            network,
            candidates=candidates,
            prior_fixed=prior_fixed,
            natural_duplicates=census.natural_duplicates,
        ),
        hashes=network.hashes(census.digest),
    )
