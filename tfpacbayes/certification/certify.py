"""Issues certificates."""

from __future__ import annotations

from typing import Any

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.vote import check_votes
from tfpacbayes.certification.monte_carlo import count_mistakes
from tfpacbayes.certification.request import Request, refusing_bad_options
from tfpacbayes.checks import check_count
from tfpacbayes.seeds import resolve_seed


def certify(
    model: Any,
    x: Any,
    y: Any = None,
    *,
    delta: float = 0.05,
    draws: int = 150_000,
    votes: int = 1,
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
        votes: Certifies, and has an export serve, the vote of this odd number of draws. A vote
            usually errs less, but its bound is larger: 1.13 times for 3 draws, and always below 2.
        candidates: If the data helped to choose the architecture, the kind of prior, its seed or
            how it was trained: the size of the space searched. It costs its logarithm in nats.
            The prior's scales are paid for anyway, and choices about the posterior are free.
            It multiplies what a model from `Tuner` or `load` remembers.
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
    with refusing_bad_options():
        check_count("draws", draws, minimum=1)
        check_votes(votes)
        seed = resolve_seed(seed)
    request = Request(
        model,
        x,
        y,
        delta=delta,
        candidates=candidates,
        prior_fixed=prior_fixed,
        natural_duplicates=natural_duplicates,
    )
    return request.compared(measure(request, draws, seed, votes=votes, progress=progress))


def measure(
    request: Request, draws: int, seed: int, *, votes: int = 1, progress: bool | None = False
) -> Certificate:
    """Measures the randomised classifier in whole passes, and records the evidence."""
    network, passes = request.network, -(-int(draws) // request.census.size)
    return request.certificate(
        mistakes=count_mistakes(network, request.census, passes, seed, progress=progress),
        passes=passes,
        kl_by_layer=network.kl_by_layer(),
        predictor="randomised" if votes == 1 else "majority_vote",
        votes=int(votes),
    )
