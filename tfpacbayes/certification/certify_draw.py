"""Issues a certificate for one plain network, drawn from the posterior."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence

import keras

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.theorems.rate import Rate
from tfpacbayes.bounds.theorems.rivasplata import Rivasplata
from tfpacbayes.certification.drawn_model import drawn_model
from tfpacbayes.certification.inputs import CertificationInputs, refusing_bad_options
from tfpacbayes.certification.measures.assessment import Findings
from tfpacbayes.certification.measures.measure import Measure
from tfpacbayes.certification.measures.outcomes import Outcomes, observe
from tfpacbayes.certification.predictors.fixed import Fixed, side_by_side
from tfpacbayes.checks import check_count
from tfpacbayes.data.given import GivenGroups, GivenInputs, GivenLabels
from tfpacbayes.diagnostics.diagnosis import Diagnosis
from tfpacbayes.graph.keras_types import KerasModel
from tfpacbayes.seeds import derive_seed, resolve_seed

# Draws that are held together share one reading of the data, and one pass through the stem.
_FLOATS_AT_ONCE = 2**27


def certify_draw(
    model: KerasModel,
    x: GivenInputs,
    y: GivenLabels = None,
    *,
    groups: GivenGroups = None,
    measures: Measure | Iterable[Measure] = (),
    delta: float = 0.05,
    tries: int = 16,
    candidates: int = 1,
    prior_fixed: bool = False,
    natural_duplicates: bool = False,
    independent: bool = False,
    use: Sequence[str] = (),
    random_subset: bool = False,
    diagnosis: Diagnosis | None = None,
    seed: int | None = None,
    progress: bool | None = None,
) -> tuple[keras.Model, Certificate]:
    """Draws one network from a trained posterior, and bounds that network's error on new data.

    ```python
    network, certificate = certify_draw(model, x, y)
    export(network, certificate, "saved_models/mine")
    ```

    Args:
        model: As for `certify`.
        x: As for `certify`.
        y: As for `certify`.
        groups: As for `certify`.
        measures: As for `certify`. An export applies any threshold; the network does not.
        delta: The probability that the bound fails, over the examples and the draw.
        tries: Keeps the best of this many draws, at a cost of log(tries) nats and one pass each.
            To choose among several calls, even for different posteriors, multiply `candidates`
            by their number.
        candidates: As for `certify`.
        prior_fixed: As for `certify`.
        natural_duplicates: As for `certify`.
        independent: As for `certify`.
        use: As for `certify`.
        random_subset: As for `certify`.
        diagnosis: As for `certify`.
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
    case = CertificationInputs(
        model,
        x,
        y,
        delta=delta,
        candidates=candidates,
        prior_fixed=prior_fixed,
        natural_duplicates=natural_duplicates,
        independent=independent,
        use=use,
        random_subset=random_subset,
        diagnosis=diagnosis,
        groups=groups,
        measures=measures,
        progress=progress,
    )
    seeds = [derive_seed(seed, "draw", index) for index in range(tries)]
    found = [case.certificate(findings) for findings in _measured(case, seeds, progress)]
    best = min(found, key=Certificate.shortfall)
    return drawn_model(case.network, best.draw_seed or 0), case.with_comparisons(best)


def _measured(
    case: CertificationInputs, seeds: Sequence[int], progress: bool | None
) -> Iterator[Findings]:
    """The findings about each seed's draw."""
    decision = case.assessment.decision
    floats = sum(value.size for values in case.network.weights for value in values.values())
    at_once = max(1, _FLOATS_AT_ONCE // floats)
    for first in range(0, len(seeds), at_once):
        some = seeds[first : first + at_once]
        draws = [Fixed.drawn(case.deciding(decision), seed) for seed in some]
        with side_by_side(draws) as labeller:
            together = observe(
                case.census, labeller, decision, held_out=False, passes=len(some), progress=progress
            )
        for column, (seed, draw) in enumerate(zip(some, draws, strict=True)):
            own = dataclasses.replace(together, predictions=together.predictions[:, [column]])
            yield _findings(case, own, draw, seed, len(seeds))


def _findings(
    case: CertificationInputs, outcomes: Outcomes, draw: Fixed, seed: int, tries: int
) -> Findings:
    census = case.census

    def evidence_of(error: Rate) -> Rivasplata:
        return Rivasplata(
            sample_size=census.size,
            selection_nats=case.selection_nats(tries=tries, forfeits=census.forfeits),
            empirical_error=error.pessimistic_mean,
            kl=math.fsum(draw.log_ratios.values()),
            kl_by_layer=tuple(draw.log_ratios.items()),
            forfeits=census.forfeits,
            draw_seed=seed,
            tries=tries,
        )

    return case.assessment.run(lambda *_: outcomes, evidence_of, case.delta)
