"""Tuner and Trainer: for each method, a search if one is asked for, and then a full training."""

from __future__ import annotations

import dataclasses
import shutil
import sys
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tfpacbayes import storage
from tfpacbayes.checks import check_count
from tfpacbayes.diagnostics.diagnosis import Diagnosis
from tfpacbayes.digests import json_digest
from tfpacbayes.errors import CertificationError
from tfpacbayes.learners.task import TrialRow
from tfpacbayes.pipeline import quiet
from tfpacbayes.pipeline.methods.methods import Method
from tfpacbayes.pipeline.methods.recipe import LEARNER, Job, Recipe, describe
from tfpacbayes.pipeline.options import RunOptions
from tfpacbayes.pipeline.runner import Artifact, Runner
from tfpacbayes.pipeline.stages import encoder
from tfpacbayes.pipeline.stages.checker import Checks
from tfpacbayes.pipeline.stages.encoder import StoredEncoder
from tfpacbayes.pipeline.stages.example_gen import StoredSplit
from tfpacbayes.report.records import LearnerLog


@dataclasses.dataclass(frozen=True, kw_only=True)
class Hyperparameters(Artifact):
    """The chosen `values`, the `candidates` that they cost, and the `trials` of any search."""

    values: dict[str, Any]
    candidates: int
    trials: list[TrialRow]


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainedNetwork(Artifact):
    """model.keras with its checkpoints, its `history`, and the `notes` of `after_training`."""

    history: dict[str, list[float]]
    notes: dict[str, Any]

    @property
    def learner(self) -> LearnerLog | None:
        """How a default learner found it, if one did."""
        path = self.folder / LEARNER
        if not path.exists():
            return None
        return storage.from_json(LearnerLog, storage.read_record(path, newest=1))


class TrainedMethod(NamedTuple):
    """A method with what its Tuner and its Trainer have made."""

    method: Method
    chosen: Hyperparameters
    network: TrainedNetwork


def train(
    runner: Runner,
    options: RunOptions,
    methods: Sequence[Method],
    examples: StoredSplit,
    encoded: StoredEncoder | None,
    checks: Checks,
) -> dict[str, TrainedMethod]:
    """Each method by its name. Those with equal trainers find one training in the cache."""
    if not methods:
        return {}
    source = examples.source()
    goal = options.training_goal(source)
    has_rivals = any(method.trainer != methods[0].trainer for method in methods)

    def job(folder: Path, *, is_trial: bool) -> Job:
        quiet.import_tensorflow()
        return Job(
            source=examples.source(),
            folder=folder,
            is_trial=is_trial,
            natural_duplicates=options.natural_duplicates,
            seed=options.seed,
            verbose=int(sys.stderr.isatty() and not is_trial),
            aim=goal,
            encoder=encoded.graph if encoded else None,
            load_encoder=encoder.loader(options, encoded, source),
            has_fixed_classes=bool(len(options.class_names)),
        )

    def run_stages(method: Method) -> TrainedMethod:
        recipe = method.trainer
        # What a built-in recipe pays for is the wavelets, which an encoder replaces.
        candidates = 1 if encoded else recipe.candidates(source)
        check_count("the recipe's candidates", candidates, minimum=1)
        settings = {
            "recipe": describe(recipe),
            "natural_duplicates": options.natural_duplicates,
            "seed": options.seed,
            "aim": dataclasses.asdict(goal),
            "encoder": encoded and encoded.described,
            "fine_tune": options.fine_tune,
            "has_fixed_classes": bool(len(options.class_names)),
        }
        purpose = method.name if has_rivals else ""
        chosen = runner.stage(
            "Tuner",
            Hyperparameters,
            lambda to: _tune(method, job(to, is_trial=True), candidates, options, checks.diagnosis),
            [examples],
            {**settings, "delta": options.delta, "trials": method.trials, "candidates": candidates},
            resumes=True,
            purpose=purpose,
        )
        network = runner.stage(
            "Trainer",
            TrainedNetwork,
            lambda to: _train(recipe, job(to, is_trial=False), chosen),
            [examples, chosen],
            settings,
            resumes=True,
            purpose=purpose,
        )
        return TrainedMethod(method, chosen, network)

    return {method.name: run_stages(method) for method in methods}


def weights_digest(trained: Mapping[str, TrainedMethod]) -> str:
    """Tells whether two trainings gave the same weights. The files differ by their dates."""
    checksums = []
    for one in trained.values():
        with zipfile.ZipFile(one.network.folder / "model.keras") as saved:
            checksums.append(saved.getinfo("model.weights.h5").CRC)
    return json_digest(checksums)


def _tune(
    method: Method, job: Job, candidates: int, options: RunOptions, diagnosis: Diagnosis
) -> Hyperparameters:
    """Searches the recipe's hyperparameters, or leaves them at their defaults."""
    if not method.trials:
        return Hyperparameters(values={}, candidates=candidates, trials=[])
    from tfpacbayes.tuning.tuner import SettingsTuner

    search = SettingsTuner(
        lambda hp: method.trainer.build(hp, job),
        training=lambda hp: method.trainer.training(hp, job),
        directory=job.folder / "search",
        max_trials=method.trials,
        delta=options.delta,
        candidates=candidates,
        natural_duplicates=job.natural_duplicates,
        diagnosis=diagnosis,
        seed=job.seed,
    )
    examples, measures = job.source.train, [options.within] if options.regression else []
    try:
        search.search(examples.x, examples.y, groups=examples.groups, measures=measures)
    except CertificationError:
        if all(trial["failure"] for trial in search.results()):
            shutil.rmtree(job.folder / "search")  # Or the failures would outlast their cause.
        raise
    return Hyperparameters(
        values=search.get_best_hyperparameters()[0].values,
        candidates=search.candidates,
        trials=[storage.from_json(TrialRow, trial) for trial in search.results()],
    )


def _train(recipe: Recipe, job: Job, chosen: Hyperparameters) -> TrainedNetwork:
    """Trains the chosen model in full, from its last checkpoint if there is one."""
    from tfpacbayes.certification.audit import audit
    from tfpacbayes.training.checkpoints import save_model, train_posterior
    from tfpacbayes.tuning.accounting import design_of, hyperparameters
    from tfpacbayes.tuning.experiment import Experiment

    experiment = Experiment(
        lambda hp: recipe.build(hp, job), lambda hp: recipe.training(hp, job), job.seed
    )
    model, _, options = experiment.build_model(hyperparameters(chosen.values), {})
    if job.source.labels_are_names:
        model.class_names = job.source.class_names
    design = design_of(audit(model))
    examples = job.source.train
    history = train_posterior(
        model,
        examples.x,
        examples.y,
        {"verbose": job.verbose, **options},
        job.folder / f"posterior-{design[:8]}",
        design,
        examples.groups,
    )
    model, notes = recipe.after_training(model, job)
    save_model(model, job.folder)
    return TrainedNetwork(history=history, notes=notes)
