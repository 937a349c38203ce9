"""Issues a certificate for one plain, deterministic network."""

from __future__ import annotations

from typing import Any

from tqdm.auto import trange

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.theorems import check_count
from tfpacbayes.certification.draw import draw, drawn_model
from tfpacbayes.certification.monte_carlo import count_mistakes, mean_classifier
from tfpacbayes.certification.request import Request, refusing_bad_options
from tfpacbayes.certification.sampler import Sampler
from tfpacbayes.modeling.seeds import derive_seed, resolve_seed


def certify_draw(
    model: Any,
    x: Any,
    y: Any = None,
    *,
    delta: float = 0.05,
    tries: int = 16,
    candidates: int = 1,
    prior_fixed: bool = False,
    natural_duplicates: bool = False,
    seed: int | None = None,
    progress: bool | None = None,
) -> tuple[Any, Certificate]:
    """Draws one network from a trained posterior, and bounds that network's error on new data.

    ```python
    network, certificate = certify_draw(model, x, y)
    export(network, certificate, "saved_models/mine")
    ```

    Args:
        model: As for `certify`.
        x: As for `certify`.
        y: As for `certify`.
        delta: The probability that the bound fails, over the examples and the draw.
        tries: Keeps the best of this many draws, at a cost of log(tries) nats and one pass each.
            To choose among several calls, even for different posteriors, multiply `candidates`
            by their number.
        candidates: As for `certify`.
        prior_fixed: As for `certify`.
        natural_duplicates: As for `certify`.
        seed: Fixes the draws. By default it comes from Python's generator.
        progress: As for `certify`.

    Returns:
        An ordinary Keras 3 model, and its certificate.

    Raises:
        CertificationError: Something cannot be accounted for. It lists the reasons and remedies.
    """
    with refusing_bad_options():
        check_count("tries", tries, minimum=1)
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
    sampler = Sampler(request.network)
    classify = mean_classifier(sampler, request.network.blueprint)
    certificates = {}
    for index in trange(
        tries, desc="Drawing", leave=False, disable=None if progress is None else not progress
    ):
        draw_seed = derive_seed(seed, "draw", index)
        drawn = draw(request.network, draw_seed)
        sampler.assign(drawn.network.weights)
        certificates[draw_seed] = request.certificate(
            mistakes=count_mistakes(classify, request.census, 1, progress=False),
            passes=1,
            kl_by_layer=drawn.log_ratios,
            theorem="rivasplata",
            predictor="deterministic",
            tries=int(tries),
            draw_seed=draw_seed,
        )
    best = min(certificates, key=lambda draw_seed: certificates[draw_seed].error_bound)
    return drawn_model(request.network, best), request.with_holdout_bound(certificates[best])
