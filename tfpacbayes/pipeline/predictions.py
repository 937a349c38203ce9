"""`tfpacbayes certify --prediction`: a certificate and a report, with no model to push."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfpacbayes import code_identity, storage
from tfpacbayes.certification.certify_predictions import FILE, CountedPredictions, is_of_predictions
from tfpacbayes.data.schema import Column
from tfpacbayes.data.source import Source
from tfpacbayes.digests import file_digest
from tfpacbayes.pipeline import attempts
from tfpacbayes.pipeline.options import RunOptions
from tfpacbayes.pipeline.runner import open_run
from tfpacbayes.pipeline.stages import certifier, evaluator
from tfpacbayes.readers.predictions import from_table, options_for
from tfpacbayes.report.observations import summarise
from tfpacbayes.report.page import render
from tfpacbayes.report.records import Page
from tfpacbayes.report.summary import Result


def certify_table(options: RunOptions, prediction: str | None, scores: Sequence[str]) -> Result:
    """Nothing is cached, as nothing takes long. `pushed` is the certificate, if it passes."""
    path, reading = Path(os.path.expanduser(str(options.data))), options.for_read_data()
    reading |= {"regression": options.regression}
    given = from_table(path, prediction, scores, options_for(options.class_names, **reading))
    source, has_scores = given.source, given.scores is not None
    y, groups = source.train.y, source.train.groups
    counted = CountedPredictions(given, groups, options.measures_for(source, has_scores=has_scores))
    declared = dataclasses.replace(options.declared, natural_duplicates=options.natural_duplicates)
    diagnosis = counted.check(declared)

    out = Path(os.path.expanduser(options.out or Path("runs", source.name)))
    if (out / FILE).exists() and not is_of_predictions(out):
        raise FileExistsError(
            f"{out} holds an export, whose certificate would be lost. Choose another --out."
        )
    with open_run(out, code=code_identity.package_digest(), announce=lambda _: None) as runner:
        choices = {"predictions": counted.examples.digest, **options.goal_settings()}
        attempt = attempts.count_attempt(
            runner, lambda: _rows(source), [file_digest(path)], choices
        )
        certificate = counted.certify(diagnosis, options.delta * attempt.share)
        certificate = certifier.as_attempt(
            certificate, attempt, attempt.share, options.delta, source
        )
        names = source.class_names or tuple(map(str, range(source.classes)))
        observed = summarise(certificate, counted.outcomes, names, groups, has_scores=has_scores)
        verdict = evaluator.judge(certificate, options.max_error, y, groups, observed)
        headline = verdict.headline.replace("Pushed", "Certified").replace("pushed", "passed")
        page = Page(
            name=source.name,
            certificate=certificate,
            verdict=dataclasses.replace(verdict, headline=headline),
            doubts=diagnosis.statements,
            warnings=(*source.warnings, *attempt.remarks, *verdict.concerns),
            is_table=True,
            observed=observed,
        )
        for name, text in ((FILE, certificate.to_json()), ("report.html", render(page))):
            storage.write_file(out / name, text.encode())
    return Result(
        certificate=certificate,
        test_error=None,
        export=out / FILE,
        training=out,
        pushed=out / FILE if verdict.pushes else None,
        verdict=headline,
        reason=verdict.reason,
        concerns=verdict.concerns,
        report=out / "report.html",
        warnings=tuple(page.warnings),
        doubts=diagnosis.statements,
        method="holdout",
    )


def _rows(source: Source) -> Source:
    """With the label in place of the prediction, so that another model's attempt is recognised."""
    x = np.column_stack([source.train.x[:, :-1], source.train.y.astype(np.float32)])
    columns = (*(source.columns or ())[:-1], Column("", False))
    return dataclasses.replace(
        source, train=dataclasses.replace(source.train, x=x), columns=columns
    )
