"""Issues a certificate for one plain, deterministic network."""

from __future__ import annotations

from typing import Any

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.certification.draw import draw, drawn_model
from tfpacbayes.certification.monte_carlo import count_mistakes_of_means
from tfpacbayes.certification.request import Request, refusing_bad_options
from tfpacbayes.checks import check_count
from tfpacbayes.seeds import derive_seed, resolve_seed

# Draws that are held together share one reading of the data, and one pass through the stem.
_FLOATS_AT_ONCE = 2**27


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
    network, certificates = request.network, {}
    floats = sum(value.size for values in network.weights for value in values.values())
    at_once = max(1, _FLOATS_AT_ONCE // floats)
    for first in range(0, tries, at_once):
        seeds = [derive_seed(seed, "draw", index) for index in range(tries)[first:][:at_once]]
        draws = [draw(network, draw_seed) for draw_seed in seeds]
        posteriors = [drawn.network.weights for drawn in draws]
        counts = count_mistakes_of_means(network, request.census, posteriors, progress=progress)
        for draw_seed, drawn, mistakes in zip(seeds, draws, counts, strict=True):
            certificates[draw_seed] = request.certificate(
                mistakes=mistakes,
                passes=1,
                kl_by_layer=drawn.log_ratios,
                theorem="rivasplata",
                predictor="deterministic",
                tries=int(tries),
                draw_seed=draw_seed,
            )
    best = min(certificates, key=lambda draw_seed: certificates[draw_seed].error_bound)
    return drawn_model(request.network, best), request.compared(certificates[best])
