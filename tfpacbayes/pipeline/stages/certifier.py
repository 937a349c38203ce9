"""Certifier: a certificate for each method at its share of delta, and the export of the best."""

from __future__ import annotations

import dataclasses
import functools
import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tfpacbayes import storage
from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.priors import Gaussian
from tfpacbayes.certification.assumptions import NOT_PICKED, ONLY_MODEL
from tfpacbayes.data.source import Source
from tfpacbayes.diagnostics.diagnosis import Diagnosis
from tfpacbayes.digests import json_digest
from tfpacbayes.errors import CertificationError, UselessBoundWarning
from tfpacbayes.pipeline import quiet
from tfpacbayes.pipeline.attempts import Attempt
from tfpacbayes.pipeline.methods.recipe import describe
from tfpacbayes.pipeline.options import RunOptions
from tfpacbayes.pipeline.runner import Artifact, Runner
from tfpacbayes.pipeline.stages.checker import Checks
from tfpacbayes.pipeline.stages.example_gen import Splits
from tfpacbayes.pipeline.stages.trainer import TrainedMethod
from tfpacbayes.pipeline.stages.validator import Statistics
from tfpacbayes.report.records import LayerSparsity
from tfpacbayes.report.summary import headline
from tfpacbayes.seeds import derive_seed

if TYPE_CHECKING:
    from tfpacbayes.graph.either_keras import KerasModel


@dataclasses.dataclass(frozen=True, kw_only=True)
class CertifiedExport(Artifact):
    """A verified export in model/, and each method's certificate in certificates/.

    Attributes:
        method: The one that was exported.
        methods: All of them, in order.
        sparsity: Of each layer with a spike-and-slab prior, in any of their models.
        warnings: What a declaration would gain.
    """

    method: str
    methods: list[str]
    sparsity: dict[str, LayerSparsity]
    warnings: list[str]

    @property
    def path(self) -> Path:
        """The SavedModel."""
        return self.folder / "model"

    @functools.cached_property
    def certificate(self) -> Certificate:
        """Its certificate."""
        return Certificate.from_json((self.path / "assets.extra" / "certificate.json").read_bytes())

    @functools.cached_property
    def certificates(self) -> dict[str, Certificate]:
        """The certificate of each method. They hold together."""
        paths = {name: self.folder / "certificates" / f"{name}.json" for name in self.methods}
        return {name: Certificate.from_json(path.read_bytes()) for name, path in paths.items()}


class _Candidate(NamedTuple):
    """A method's `share` of delta, and its `certify`, which lacks only the options."""

    share: float
    certify: Callable[..., tuple[KerasModel, Certificate]]


def certify(
    runner: Runner,
    options: RunOptions,
    splits: Splits,
    checks: Checks,
    statistics: Statistics,
    trained: Mapping[str, TrainedMethod],
    attempt: Attempt,
) -> CertifiedExport:
    """Certifies the `trained` methods with fresh draws, or else the user's trained model."""

    def make(folder: Path) -> CertifiedExport:
        quiet.import_tensorflow()
        source = dataclasses.replace(splits.counted.source(), conventions=splits.conventions)
        models = {name: _load(one, options) for name, one in trained.items()}
        candidates = {
            name: _Candidate(
                one.method.share,
                functools.partial(
                    one.method.recipe.certify,
                    models[name],
                    source.train.x,
                    source.train.y,
                    seed=derive_seed(options.seed, "certifier"),
                ),
            )
            for name, one in trained.items()
        }
        if options.trained_file:
            seen = [split.source() for split in splits.seen]
            as_it_is = functools.partial(options.trained_file.certify, source, seen)
            candidates["holdout"] = _Candidate(1.0, as_it_is)

        def certify_each(options: RunOptions) -> dict[str, tuple[KerasModel, Certificate]]:
            return {
                name: _certify(candidate, options, source, checks.diagnosis, attempt)
                for name, candidate in candidates.items()
            }

        method = _export_the_tightest(certify_each(options), source, folder)
        sparsity = dict(layer for model in models.values() for layer in _sparsity(model))
        remarks = []
        if statistics.copies and not options.natural_duplicates:
            declared = certify_each(dataclasses.replace(options, natural_duplicates=True))
            tightest = min((found for _, found in declared.values()), key=Certificate.shortfall)
            remarks.append(
                "If the duplicates arose independently, --natural_duplicates would give: "
                f"{headline(tightest)}."
            )
        return CertifiedExport(
            method=method, methods=list(candidates), sparsity=sparsity, warnings=remarks
        )

    methods = [one.method for one in trained.values()]
    made = [artifact for one in trained.values() for artifact in (one.chosen, one.network)]
    settings = {
        **options.choices(),
        "methods": [[method.name, method.share, describe(method.recipe)] for method in methods],
        "attempt": attempt.number,
        "delta": options.delta,
        "natural_duplicates": options.natural_duplicates,
        "fitted_elsewhere": options.fitted_elsewhere,
        "conventions": json_digest(splits.conventions.to_config()),
    }
    inputs = [splits.counted, checks, *made, *splits.seen]
    return runner.stage("Certifier", CertifiedExport, make, inputs, settings)


def _load(trained: TrainedMethod, options: RunOptions) -> KerasModel:
    from tfpacbayes.training.checkpoints import load_model
    from tfpacbayes.training.public_weights import declare_fitted_elsewhere

    model = load_model(trained.network.folder, delta=options.delta)
    # On the model, these hold even if a recipe forgets to pass the options on.
    model.candidates *= trained.chosen.candidates
    if options.fitted_elsewhere:
        declare_fitted_elsewhere(model)
    return model


def _certify(
    candidate: _Candidate,
    options: RunOptions,
    source: Source,
    diagnosis: Diagnosis,
    attempt: Attempt,
) -> tuple[KerasModel, Certificate]:
    """All attempts, and the methods of each, share delta. This is where that is applied."""
    share = attempt.share_for(candidate.share)
    asked: dict[str, object] = (
        {} if source.train.groups is None else {"groups": source.train.groups}
    )
    if measures := options.measures_for(source):
        asked["measures"] = measures

    def certify_at(delta: float) -> tuple[KerasModel, Certificate]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UselessBoundWarning)  # The summary will say so.
            declared = {"natural_duplicates": options.natural_duplicates, "diagnosis": diagnosis}
            return candidate.certify(delta=delta, **declared, **asked)

    # A threshold must be chosen for the share that its bound will have: a sequence of tests that
    # passed at a larger delta proves nothing at a smaller. Any other evidence is the same at every
    # delta, and the certificate derives the bound from it.
    delta = options.delta * (share if measures else 1)
    served, certificate = certify_at(delta)
    if not measures and certificate.decision.candidates > 1:  # A recipe's own measure chose one.
        delta = options.delta * share
        served, certificate = certify_at(delta)
    if (
        ("groups" in asked and not certificate.grouped)
        or (measures and not certificate.guarantees)
        or (certificate.guarantees and certificate.delta != delta)
        or not set(diagnosis.statements) <= set(certificate.assumptions)
    ):
        raise CertificationError(
            "The recipe's `certify` left out the groups or the measures, their delta, or what the "
            "checks of the data found. Pass its options on."
        )
    whole = options.delta if certificate.delta == delta else certificate.delta  # A recipe's own.
    return served, as_attempt(certificate, attempt, share, whole, source)


def as_attempt(
    certificate: Certificate, attempt: Attempt, share: float, delta: float, source: Source
) -> Certificate:
    """The certificate with its `share` of the whole `delta`, and with what a run assumes."""
    among = (
        f"This run is attempt {attempt.number} on these examples, and none went uncounted. All "
        "attempts, and the methods of each, share delta."
    )
    assumed = [among if a in (NOT_PICKED, ONLY_MODEL) else a for a in certificate.assumptions]
    if skipped := source.skipped_unlabelled:
        assumed.append(
            f"New data is like the rows with a label; {skipped:,} without one were skipped."
        )
    return dataclasses.replace(
        certificate, delta=delta, delta_share=share, assumptions=tuple(assumed)
    )


def _export_the_tightest(
    certified: Mapping[str, tuple[KerasModel, Certificate]], source: Source, folder: Path
) -> str:
    """Returns its method's name, once the export has been checked as a stranger would."""
    from tfpacbayes.serving.export import export
    from tfpacbayes.serving.verify import verify

    for name, (_, certificate) in certified.items():
        storage.write_file(folder / "certificates" / f"{name}.json", certificate.to_json().encode())
    tightest = min(certified, key=lambda name: certified[name][1].shortfall())
    export(*certified[tightest], folder / "model", source=source)
    verify(folder / "model")
    return tightest


def _sparsity(model: KerasModel) -> Iterator[tuple[str, LayerSparsity]]:
    """Each kernel that is pruned, or whose prior has a spike, with its layer's name."""
    from tfpacbayes.certification.audit import audit
    from tfpacbayes.certification.posterior import DiagonalGaussian, PrunedGaussian

    for layer in audit(model).random_layers():
        kernel = layer.tensors["kernel"]
        if isinstance(kernel, PrunedGaussian):
            size, kept = math.prod(kernel.prior.shape), kernel.slab
            slab_stddev = Gaussian().scale_for(kept.offset, kept.stddev) if kept.mean.size else 0.0
            yield layer.name, LayerSparsity(size, size - kept.mean.size, 0.0, slab_stddev)
        elif isinstance(kernel, DiagonalGaussian) and (
            spike := kernel.prior.spike(kernel.offset, kernel.stddev, kernel.fan_in)
        ):
            size, on_spike = spike.holds.size, int(spike.holds.sum())
            yield layer.name, LayerSparsity(size, on_spike, spike.stddev, spike.slab_stddev)
