"""The stages that need TensorFlow: Validator, Tuner, Trainer and Tester.

Each takes its inputs and any folder to fill, and returns its record.
"""

from __future__ import annotations

import itertools
import math
import shutil
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tf_keras

from tfpacbayes.bounds.measures.assessment import Assessment
from tfpacbayes.bounds.measures.regression import Within
from tfpacbayes.bounds.outcomes import mistakes
from tfpacbayes.certification.audit import audit
from tfpacbayes.certification.counted_examples import (
    CountedExamples,
    count_examples,
    outline,
    predict_all,
)
from tfpacbayes.data.groups import group_ids
from tfpacbayes.data.sample import Sample
from tfpacbayes.diagnostics.diagnosis import Diagnosis
from tfpacbayes.errors import CertificationError, DataError
from tfpacbayes.pipeline import artifacts
from tfpacbayes.pipeline.goals.goals import Goals
from tfpacbayes.pipeline.methods.recipe import Recipe
from tfpacbayes.pipeline.options import Plan
from tfpacbayes.serving import interface, manifest
from tfpacbayes.serving.load import read_export
from tfpacbayes.serving.served_labels import served_labeller
from tfpacbayes.training import from_options
from tfpacbayes.tuning import accounting, trials
from tfpacbayes.tuning.search import Search

_TEST_DRAWS = 30_000
_FEW_EXAMPLES = 500
_FEW_GROUPS = 100
_MANY_COPIES = 0.01


def validate(
    examples: artifacts.Examples, natural_duplicates: bool, goals: Goals, folder: Path
) -> dict[str, Any]:
    """Refuses, before any training, what could not be certified or exported."""
    manifest.check_path(folder.resolve())
    source = examples.source()
    x, y, groups = source.train.x, source.train.y, source.train.groups
    if len(np.unique(y)) < 2:
        kind = "class" if source.classes else "value as their label"
        raise DataError(f"The training examples have only one {kind}. Check the labels.")
    ids = None if groups is None else group_ids(groups)
    sample = Sample(x, y, input_shape=x.shape[1:], classes=source.classes, groups=ids)
    sample.slices = source.train.slices
    census = count_examples(sample, None, natural_duplicates=natural_duplicates)
    names = source.class_names if source.labels_are_names else None
    Assessment(goals.certify_options(source).get("measures", []), outline(sample, names))
    warnings = _about_copies(census)
    empty = census.class_counts.count(0)
    if empty:
        warnings.append(f"{empty:,} of the {source.classes:,} classes have no training example.")
    if census.size < (_FEW_EXAMPLES if ids is None else _FEW_GROUPS):
        units = "examples" if ids is None else "groups"
        warnings.append(f"With only {census.size:,} {units}, any bound will be loose.")
    return {
        "class_counts": list(census.class_counts),
        "copies": census.copies,
        "warnings": warnings,
    }


def _about_copies(census: CountedExamples) -> list[str]:
    found = f"{census.copies:,} of the {census.rows:,} rows are duplicates of others."
    if census.copies and not census.natural_duplicates:
        counted = "They are not counted, and each that training has seen counts as a mistake."
        if census.sample.groups is not None:
            counted = "Each row that occurs in several groups counts as a mistake."
        return [f"{found} {counted} With --natural_duplicates, all would count."]
    if census.copies > _MANY_COPIES * census.rows:
        return [f"{found} As declared, all count; if they are copies, the certificate is wrong."]
    return []


def tune(
    plan: Plan,
    recipe: Recipe,
    max_trials: int,
    candidates: int,
    folder: Path,
    diagnosis: Diagnosis | None = None,
) -> dict[str, Any]:
    """Searches the recipe's hyperparameters, or leaves them at their defaults."""
    job = plan.job(folder, is_trial=True)
    if not max_trials:
        return {"values": {}, "candidates": candidates, "trials": []}
    search = Search(
        lambda hp: recipe.build(hp, job),
        training=lambda hp: recipe.training(hp, job),
        directory=folder / "search",
        max_trials=max_trials,
        delta=plan.delta,
        candidates=candidates,
        natural_duplicates=plan.natural_duplicates,
        diagnosis=diagnosis,
        seed=plan.seed,
    )
    examples, aim = job.source.train, job.aim
    within = Within(aim.tolerance) if aim.tolerance else Within(max_error=aim.miss_share)
    measures = () if job.source.classes else [within]
    try:
        search.search(examples.x, examples.y, groups=examples.groups, measures=measures)
    except CertificationError:
        if all(trial["failure"] for trial in search.results()):
            shutil.rmtree(folder / "search")  # Or the failures would outlast their cause.
        raise
    values = search.get_best_hyperparameters()[0].values
    return {"values": values, "candidates": search.candidates, "trials": search.results()}


def train(
    plan: Plan, recipe: Recipe, chosen: artifacts.Hyperparameters, folder: Path
) -> dict[str, Any]:
    """Trains the chosen model in full, from its last checkpoint if there is one."""
    job = plan.job(folder, is_trial=False)
    hp = accounting.hyperparameters(chosen.record["values"])
    keras.utils.set_random_seed(plan.seed)
    tf_keras.utils.set_random_seed(plan.seed)
    model = recipe.build(accounting.for_build(hp), job)
    if job.source.labels_are_names:
        model.class_names = job.source.class_names
    design = audit(model).design()
    options = accounting.ask_training(lambda view: recipe.training(view, job), hp)
    from_options.check_options(options)
    x, y = job.source.train.x, job.source.train.y
    checkpoints = folder / f"posterior-{design[:8]}"
    history = from_options.train(
        model,
        x,
        y,
        {"verbose": job.verbose, **options},
        checkpoints,
        design,
        job.source.train.groups,
    )
    model, noted = recipe.after_training(model, job)
    trials.save_model(model, folder)
    return {**noted, "history": history}


def measure_test_error(exported: artifacts.Export, test: artifacts.Examples) -> dict[str, Any]:
    """The error of the graph that is served. Nothing is decided by it."""
    saved_model, examples = tf.saved_model.load(str(exported.path)), test.arrays()
    claim = read_export(exported.path)
    calls = itertools.count()

    def seeded(**inputs: tf.Tensor) -> interface.Tensors:
        return dict(saved_model.signatures["seeded"](**inputs, seed=tf.constant([0, next(calls)])))

    count = len(examples.y)
    passes = 1 if claim.certificate.deterministic else min(30, math.ceil(_TEST_DRAWS / count))
    predict_batch = served_labeller(seeded, claim.network.schema, passes)
    batches = claim.network.sample(examples.x, examples.y).batches()
    wrong = mistakes(*predict_all(predict_batch, batches), claim.certificate.decision)
    return {"error": float(wrong.mean()), "count": count}
