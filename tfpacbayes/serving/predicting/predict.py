"""Predicts with an export."""

from __future__ import annotations

import dataclasses
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, TypeAlias, overload

import numpy as np
import tensorflow as tf

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.certification.holdout.traced_network import TracedNetwork
from tfpacbayes.certification.network import Network
from tfpacbayes.certification.predictors import ExportedGraph, Randomised
from tfpacbayes.certification.sampler import ROWS_PER_FORWARD_PASS, split_rows
from tfpacbayes.checks import check_count
from tfpacbayes.data.class_order import typed_labels
from tfpacbayes.data.conventions import LabelType
from tfpacbayes.data.given import GivenGroups, GivenLabels
from tfpacbayes.data.packing import join_rows
from tfpacbayes.data.sample import NO_CLASSES, Inputs, Sample
from tfpacbayes.data.source import Source, parts_of
from tfpacbayes.data.spool import Spool, row_batches
from tfpacbayes.errors import DataError
from tfpacbayes.graph.gpu_guards import refusing_unknown_tokens, true_float32
from tfpacbayes.graph.readout import Outputs
from tfpacbayes.seeds import resolve_seed
from tfpacbayes.serving.claim import Claim
from tfpacbayes.serving.export_data import GivenRows, read_for_export
from tfpacbayes.serving.input_record import InputRecord
from tfpacbayes.serving.load import OpenExport, open_export
from tfpacbayes.serving.predicting.comparison import Comparison, compare
from tfpacbayes.serving.predicting.novelty import Novelty
from tfpacbayes.serving.predicting.uncertainty import summarise_draws
from tfpacbayes.serving.signatures import traced_graph

_Path: TypeAlias = "str | os.PathLike[str]"
_Answer: TypeAlias = Callable[[Inputs], dict[str, np.ndarray]]
# A table's operations are too small for TensorFlow to share among the cores.
_THREADS, _ROWS_OF_A_TABLE = min(4, os.cpu_count() or 1), 1024


@dataclasses.dataclass(frozen=True, kw_only=True)
class Predictions:
    """Each array has one row for each input, in order. Large ones are mapped from disk.

    Attributes:
        certificate: That of the export.
        class_names: The labels in the order of the probabilities, if they are names.
        label_type: What the labels of the training data were, if that is known.
        outputs: The arrays behind the properties below, with each label as its number.
        files: For images, the file of each.
        ids: For each column that was named as an identifier, its cells as they were written.
        test_start: Where the test split begins, if the data has two. Only that one is compared.
        warnings: What is doubtful about the inputs.
        comparison: What the labels say of the certificate, if there are any.
    """

    certificate: Certificate = dataclasses.field(repr=False)
    class_names: tuple[str, ...] | None
    label_type: LabelType | None
    outputs: Mapping[str, np.ndarray]
    files: Sequence[str] = dataclasses.field(repr=False)
    ids: Mapping[str, Sequence[str]] = dataclasses.field(repr=False)
    test_start: int | None
    warnings: tuple[str, ...]
    comparison: Comparison | None

    @property
    def labels(self) -> np.ndarray:
        """The predicted classes, of the training labels' type, or a regression's values."""
        if "value" in self.outputs:
            return self.outputs["value"]
        numbers = self.outputs["label"]
        if self.class_names:
            return np.asarray(typed_labels(self.class_names, self.label_type)[numbers])
        return numbers.astype(bool) if self.label_type == "bool" else numbers

    @property
    def probabilities(self) -> np.ndarray | None:
        """A column for each class; with `draws`, their mean. Their calibration is not certified."""
        return self.outputs.get("probabilities")

    @property
    def entropy(self) -> np.ndarray | None:
        """With `draws`, the entropy of the mean probabilities, in nats: all the uncertainty."""
        return self.outputs.get("entropy")

    @property
    def mutual_information(self) -> np.ndarray | None:
        """With `draws`, the part of the entropy that comes from their disagreement."""
        return self.outputs.get("mutual_information")

    @property
    def abstained(self) -> np.ndarray | None:
        """For a model that may abstain, where its label is only a guess."""
        return self.outputs.get("abstained")

    @property
    def unknown_category(self) -> np.ndarray | None:
        """For a table with categories, the rows with one that the model has no feature for."""
        return self.outputs.get("unknown_category")

    @property
    def out_of_range(self) -> np.ndarray | None:
        """The rows with a value far outside the training range, if the export knows that."""
        return self.outputs.get("out_of_range")

    def __len__(self) -> int:
        return len(next(iter(self.outputs.values())))

    def __str__(self) -> str:
        lines = [f"Predicted {len(self):,} row(s)."]
        if not self.certificate.deterministic:
            lines.append("The certified predictor is randomised, so another call may differ.")
        if self.entropy is not None and not self.certificate.deterministic:
            lines.append("The labels are its own, and the probabilities a mean over other draws.")
        if self.abstained is not None:
            lines.append(f"It abstained on {self.abstained.sum():,} of them.")
        lines += [f"Warning: {warning}" for warning in self.warnings]
        if self.comparison and self.test_start is not None:
            lines.append(
                f"Only the test split, the last {len(self) - self.test_start:,}, is compared."
            )
        return "\n".join([*lines, str(self.comparison)] if self.comparison else lines)


@overload
def predict(
    export: _Path,
    rows: GivenRows,
    y: GivenLabels = ...,
    *,
    label: str | None = ...,
    groups: GivenGroups = ...,
    ignore: Sequence[str] = ...,
    sheet: str | None = ...,
    ids: Sequence[str] = ...,
    seed: int | None = ...,
    draws: int | None = ...,
    details: Literal[False] = ...,
) -> np.ndarray: ...


@overload
def predict(
    export: _Path,
    rows: GivenRows,
    y: GivenLabels = ...,
    *,
    label: str | None = ...,
    groups: GivenGroups = ...,
    ignore: Sequence[str] = ...,
    sheet: str | None = ...,
    ids: Sequence[str] = ...,
    seed: int | None = ...,
    draws: int | None = ...,
    details: Literal[True],
) -> Predictions: ...


def predict(
    export: _Path,
    rows: GivenRows,
    y: GivenLabels = None,
    *,
    label: str | None = None,
    groups: GivenGroups = None,
    ignore: Sequence[str] = (),
    sheet: str | None = None,
    ids: Sequence[str] = (),
    seed: int | None = None,
    draws: int | None = None,
    details: bool = False,
) -> np.ndarray | Predictions:
    """Returns the certified predictor's label for each row, or a regression's value.

    It warns of unknown categories, of values far outside the training range, and of labels that
    contradict the certificate. It runs as much of the stored graph as `load` does. The last four
    exports stay loaded, and each call compares all of their bytes with those on the disk.

    Args:
        export: The export's folder.
        rows: What `read_data` takes or returns, with or without labels; an image file or a list of
            them; or arrays, as the model took them. A model of one text also takes a list of
            strings, or of the `Path`s of text files.
        y: Their labels, if they are known and `rows` does not hold them.
        label: The column or array that holds the labels, unless it is called as in training or
            has a usual name.
        groups: Each row's group, or the name of that column or array, to test by groups.
        ignore: Columns or arrays to leave out. Only a model that knows no names needs this.
        sheet: The name of the sheet to read, if several in a workbook could be the table.
        ids: Columns or arrays that identify the rows. `Predictions.ids` then holds their cells.
        seed: Repeats the draws of a randomised predictor. Vary it, or they are not fresh.
        draws: With `details`, for a classifier: averages the probabilities over so many draws of
            the weights, and adds `entropy` and `mutual_information`. The labels stay those of the
            certified predictor, so they need not be the most probable ones.
        details: Whether to return a `Predictions`, which holds the labels, the probabilities and
            all that would have been warned of.

    Raises:
        CertificationError: The export is damaged, or the inputs have the wrong shape.
        DataError: The data cannot be read for this model.

    Example:
        labels = pb.predict("saved_models/mine", frame)
        probabilities = pb.predict("saved_models/mine", "new.csv", details=True).probabilities
    """
    opened = open_export(Path(export).expanduser())
    if draws is not None:
        _check_draws(draws, opened.claim, details=details)
    flags = {"label": label, "ignore": ignore, "ids": ids, "sheet": sheet}
    source = read_for_export(opened.claim, opened.record, rows, y, groups=groups, **flags)
    found = predict_source(opened, source, resolve_seed(seed), draws if details else None)
    if details:
        return found
    for warning in _warnings(found):
        warnings.warn(warning, stacklevel=2)
    return found.labels


def _check_draws(draws: int, claim: Claim, *, details: bool) -> None:
    check_count("draws", draws, minimum=1)
    if claim.network.classes == NO_CLASSES:
        raise ValueError(
            "A regression has no probabilities, and so no entropy. Leave out draws=, and for the "
            "spread of its values, predict with several seeds."
        )
    if not details:
        warnings.warn(
            "draws= changes no label. Pass details=True for the entropy and the mutual "
            "information. For a vote of several draws, certify with votes=.",
            stacklevel=3,
        )


@true_float32()
def predict_source(
    export: OpenExport, source: Source, seed: int, draws: int | None = None
) -> Predictions:
    """`predict`, once the export and the data are read."""
    splits = [source.train, source.test] if source.test else [source.train]
    (claim, record, graph), network = export, export.claim.network
    answer = _batch_predictor(claim, graph, np.random.default_rng(seed))
    doubts = list(source.warnings)
    if draws:
        answer = _with_uncertainty(answer, claim, graph, seed, draws)
        if claim.certificate.deterministic:
            doubts.append("The certified network is not random, so its mutual information is 0.")
    schema = dataclasses.replace(network.schema, conventions=record.conventions)
    novelty = Novelty(schema, record.categories, record.usual_ranges(network))
    spools: dict[str, Spool] = {}
    for x in (x for split in splits for x in _batches(split.x, claim, record)):
        for name, values in {**answer(x), **novelty.add(x)}.items():
            spools.setdefault(name, Spool(values.shape[1:], values.dtype)).append(values)
    outputs = {name: spool.array() for name, spool in spools.items()}
    start = len(source.train.x) if source.test else 0
    compared = {name: values[start:] for name, values in outputs.items()}
    return Predictions(
        certificate=claim.certificate,
        class_names=network.class_names,
        label_type=record.conventions.label_type,
        outputs=outputs,
        files=[file for split in splits for file in split.files],
        ids={name: [cell for s in splits for cell in s.ids[name]] for name in source.train.ids},
        test_start=start or None,
        warnings=(*doubts, *novelty.warnings(source.category_texts)),
        comparison=compare(claim.certificate, compared, splits[-1]),
    )


def _batches(x: np.ndarray, claim: Claim, record: InputRecord) -> Iterator[Inputs]:
    """The rows, after the checks that certification makes."""
    schema = claim.network.schema
    shape = schema.input_shape or ()
    if x.shape[1:] == record.image_shape:
        x = x.reshape(len(x), *shape)
    may_have_gaps = schema.columns and x.dtype.kind == "f" and x.ndim == 2
    if may_have_gaps and any(np.isnan(x[rows]).any() for rows in row_batches(x)):
        x = join_rows([x], mark_gaps=True)
    sample = Sample(x, np.zeros(len(x), bool), input_shape=shape, classes=2, columns=schema.columns)
    for batch in sample.batches():
        if isinstance(claim.network, TracedNetwork):
            claim.network.refuse_rounded(parts_of(batch.x, schema))
        yield batch.x


def _with_uncertainty(
    answer: _Answer, claim: Claim, graph: ExportedGraph, seed: int, draws: int
) -> _Answer:
    """Adds what many draws say. They have their own noise, so that they change no label."""
    # A vote hides the probabilities of its draws.
    if isinstance(claim.network, Network) and claim.certificate.votes > 1:
        graph = traced_graph(claim, Randomised(claim.network))
    draw = _batch_predictor(claim, graph, np.random.default_rng([seed, 1]))
    times = range(1 if claim.certificate.deterministic else draws)
    return lambda x: {**answer(x), **summarise_draws(draw(x)["probabilities"] for _ in times)}


def _batch_predictor(claim: Claim, graph: ExportedGraph, seeds: np.random.Generator) -> _Answer:
    """Runs the predictor that the export's signatures are built from."""
    schema = claim.network.schema

    def forward(x: Inputs, noise: np.ndarray) -> Outputs:
        given = list(map(tf.constant, parts_of(x, schema))) if schema.text else tf.constant(x)
        return graph.predict(given, tf.constant(noise))

    def answer(x: Inputs) -> dict[str, np.ndarray]:
        parts = split_rows(x, _ROWS_OF_A_TABLE if schema.columns else ROWS_PER_FORWARD_PASS)
        noises = seeds.integers(-(2**31), 2**31, (len(parts), 2), np.int32)
        try:
            with refusing_unknown_tokens(), ThreadPoolExecutor(_THREADS) as pool:
                each = pool.map if schema.columns and parts[1:] else map
                outputs = list(each(forward, parts, noises))
        except tf.errors.InvalidArgumentError as error:
            raise DataError(
                f"The model fails on these inputs: {error.message.strip()[-300:]}\nPass them as "
                "they were passed for its certificate."
            ) from None
        found = {name: np.concatenate([part[name] for part in outputs]) for name in outputs[0]}
        if not all(np.isfinite(values).all() for values in found.values()):
            raise DataError(
                "The model gives NaN or infinity for some of these inputs. Fill in missing values, "
                "and scale the inputs as in training."
            )
        return found

    return answer


def _warnings(found: Predictions) -> Iterator[str]:
    yield from found.warnings
    if found.abstained is not None and found.abstained.any():
        yield (
            f"The model abstains on {found.abstained.sum():,} of these rows, whose labels are only "
            "guesses. Pass details=True to see which."
        )
    if found.comparison and (found.comparison.contradicted or not found.comparison.findings):
        yield str(found.comparison)
