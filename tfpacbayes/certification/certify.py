"""Issues a certificate for the randomised classifier, or a vote of its draws."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.measures.measure import Measure
from tfpacbayes.bounds.outcomes import Decision
from tfpacbayes.bounds.theorems.maurer import Maurer, check_votes
from tfpacbayes.certification.inputs import CertificationInputs, refusing_bad_options
from tfpacbayes.certification.predictors import DEFAULT_DRAWS, Randomised
from tfpacbayes.checks import check_count
from tfpacbayes.data.given import GivenGroups, GivenInputs, GivenLabels
from tfpacbayes.declarations import Declarations
from tfpacbayes.diagnostics.diagnosis import Diagnosis
from tfpacbayes.errors import CertificationError
from tfpacbayes.graph.either_keras import KerasModel
from tfpacbayes.seeds import resolve_seed


def certify(
    model: KerasModel,
    x: GivenInputs,
    y: GivenLabels = None,
    *,
    groups: GivenGroups = None,
    measures: Measure | Iterable[Measure] = (),
    delta: float = 0.05,
    draws: int = DEFAULT_DRAWS,
    votes: int = 1,
    candidates: int = 1,
    prior_fixed: bool = False,
    natural_duplicates: bool = False,
    independent: bool = False,
    use: Sequence[str] = (),
    random_subset: bool = False,
    diagnosis: Diagnosis | None = None,
    seed: int | None = None,
    progress: bool | None = None,
) -> Certificate:
    """Bounds a trained model's error on new data, from its training data alone.

    Nothing from training is trusted: the KL is recomputed in float64, the examples are counted,
    and the error is measured with an independent draw of all weights for each prediction. The
    certificate lists every declaration among its assumptions.

    Example:
        certificate = certify(model, x, y, delta=0.05)
        print(certificate)

    Args:
        model: A model from `convert`, `learn_prior` or `load`, or one of `tfpacbayes.layers`.
        x: The training inputs, or a finite `tf.data.Dataset` of (inputs, labels). After
            `learn_prior`, the same examples that it was given.
        y: Integer, one-hot or text labels, or for a regression values, unless `x` is a dataset.
        groups: Each example's group, or the name of the DataFrame's column that holds it, if
            only the groups are independent. Each bound is then a mean over new groups.
        measures: What else to certify, such as `[Recall("fraud")]`. They share `delta`.
        delta: The probability that the bound fails.
        draws: The least number of weight draws. It is rounded up to whole passes. The default
            rises, to at most 3 million, where fixed first layers make more draws nearly free.
        votes: Certifies, and has an export serve, the vote of this odd number of draws. A vote
            usually errs less, but its bound is larger: 1.13 times for 3 draws, and always below 2.
        candidates: If the data helped to choose the architecture, the kind of prior, its seed or
            how it was trained: the size of the space searched. It costs its logarithm in nats.
            The prior's scales are paid for anyway, and choices about the posterior are free.
            It multiplies what a model from `Tuner` or `load` remembers.
        prior_fixed: Declares that the prior's scales were fixed before seeing the data, which
            saves 9 nats for each.
        natural_duplicates: Declares that equal examples arose independently, so that each counts.
            Otherwise copies add their errors but not to n, and repeated data is refused. After
            `learn_prior`, the declaration made there holds.
        independent: Signs of groups, near-copies or interpolated rows are refused, unless this
            declares that the examples are independent all the same.
        use: A named column that gives the label away is refused, unless it is listed here. That
            declares that it will be known whenever the model is asked.
        random_subset: Only a part of the examples that `fit` saw is refused, unless this declares
            that the part was not chosen for its labels or predictions.
        diagnosis: What a pipeline's checks found in these examples, for a recipe to pass on. It
            takes the place of `independent` and `use`.
        seed: Fixes the draws. By default it comes from Python's generator.
        progress: Whether to show a progress bar. By default, only in a terminal or a notebook.

    Raises:
        CertificationError: Something cannot be accounted for. It lists the reasons and remedies.
    """
    with refusing_bad_options():
        check_count("draws", draws, minimum=1)
        check_votes(votes)
        seed = resolve_seed(seed)
        declared = Declarations(
            natural_duplicates=natural_duplicates,
            independent=independent,
            prior_fixed=prior_fixed,
            random_subset=random_subset,
            use=use,
        )
    inputs = CertificationInputs(
        model,
        x,
        y,
        declared,
        delta=delta,
        candidates=candidates,
        diagnosis=diagnosis,
        groups=groups,
        measures=measures,
        progress=progress,
    )
    decision = inputs.assessment.decision
    if votes > 1 and not (decision == Decision() and all(m.suits_a_vote for m in inputs.measures)):
        raise CertificationError(
            "A vote's bound covers only errors on a class or a slice, without a threshold. For "
            "other measures, leave out votes=, or use certify_draw."
        )
    if draws == DEFAULT_DRAWS:
        predictor = Randomised(inputs.network).with_decision(decision)
        draws = predictor.default_draws(inputs.counted.rows)
    found = inputs.certify_by(Maurer, draws=draws, seed=seed, progress=progress, votes=int(votes))
    inputs.warn_if_useless(found)
    return inputs.with_holdout_bound(found)
