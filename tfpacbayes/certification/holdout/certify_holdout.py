"""Issues a hold-out certificate: for any trained Keras model, from examples that it never saw."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import keras
import numpy as np
import tensorflow as tf
import tf_keras

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.measures.assessment import Assessment, checked_measures
from tfpacbayes.bounds.measures.measure import Measure
from tfpacbayes.bounds.outcomes import Decision
from tfpacbayes.bounds.theorems.binomial import held_out_theorem
from tfpacbayes.bounds.theorems.evidence import Setup
from tfpacbayes.certification import assumptions
from tfpacbayes.certification.counted_examples import count_examples, outline, sample_with
from tfpacbayes.certification.holdout.model_interface import (
    ModelInterface,
    columns_of,
    find_interface,
)
from tfpacbayes.certification.holdout.overlap import (
    fingerprints_of_inputs,
    refuse_flattered,
    refuse_overlap,
    refuse_seen,
)
from tfpacbayes.certification.holdout.traced_network import TracedNetwork, TracedPredictor
from tfpacbayes.certification.inputs import CertificationInputs, Certifier, refusing_bad_options
from tfpacbayes.checks import check_count, check_delta
from tfpacbayes.data import tf_data
from tfpacbayes.data.class_order import check_class_names, names_among
from tfpacbayes.data.conventions import Conventions, Notation, conventions_of, is_small
from tfpacbayes.data.given import GivenGroups, GivenInputs, GivenLabels, is_frame
from tfpacbayes.data.groups import take_groups
from tfpacbayes.data.names import as_number
from tfpacbayes.data.packing import has_text_labels, is_text, only_one
from tfpacbayes.data.sample import Sample, is_dataset
from tfpacbayes.data.schema import MISSING, Column, Kind, Schema, without_text
from tfpacbayes.declarations import Declarations
from tfpacbayes.diagnostics.diagnosis import Diagnosis, diagnose_sample
from tfpacbayes.errors import CertificationError
from tfpacbayes.graph import allow_list
from tfpacbayes.graph.either_keras import KerasModel, layers_within
from tfpacbayes.graph.provenance import Converted

TrainingData: TypeAlias = "tuple[GivenInputs, GivenLabels] | tf.data.Dataset"
_FITTED_ELSEWHERE = "As declared, the model was fitted on none of these examples."
_ONLY_COMPARED = "No example is on the export's training side. Only their error was compared."


def certify_holdout(
    net: KerasModel,
    x: GivenInputs,
    y: GivenLabels = None,
    *,
    groups: GivenGroups = None,
    measures: Measure | Iterable[Measure] = (),
    delta: float = 0.05,
    training_data: TrainingData | None = None,
    training_groups: GivenGroups = None,
    fitted_elsewhere: bool = False,
    class_names: Sequence[str] | None = None,
    columns: Sequence[tuple[str, Kind]] | None = None,
    candidates: int = 1,
    natural_duplicates: bool = False,
    independent: bool = False,
    use: Sequence[str] = (),
    diagnosis: Diagnosis | None = None,
    progress: bool | None = None,
) -> Certificate:
    """Bounds the error of a trained model, exactly as it is, by a hold-out bound.

    The examples must have had no part in making the model: not in its training, its early
    stopping, its preprocessing, or the choice of this model over another.

    Example:
        certificate = certify_holdout(net, x_test, y_test, training_data=(x_train, y_train))
        export(net, certificate, "saved_models/mine")

    Args:
        net: A trained classifier from Keras 3 or tf_keras, with any layers. It gives a score for
            each class, or ends in `Dense(1)` or one sigmoid. For a regression it gives one value.
        x: The held-out inputs, as `net` takes them, or a finite `tf.data.Dataset` of (inputs,
            labels). They hold numbers or text, and all examples have one shape.
        y: Integer, one-hot or text labels, unless `x` is a dataset.
        groups: As for `certify`. No group may have had a part in making the model.
        measures: As for `certify`. With `Within`, the model is a regression.
        delta: The probability that the bound fails.
        training_data: The pair `(x, y)`, or the dataset, that `net` was trained on. An example
            that is in both is then refused, and so are near-copies and relatives across the two.
        training_groups: The groups that it was trained on, so that an overlap is refused.
        fitted_elsewhere: Without those two, a model from `load` is refused if it errs clearly less
            than its export observed. This declares that it saw none of these examples.
        class_names: The labels, in the order of the outputs. By default, text labels are sorted.
        columns: If `x` is a table, `read_data`'s `columns`. An export then takes them by name.
        candidates: How many models these examples have been used to compare.
        natural_duplicates: Declares that equal examples arose independently, so that each counts
            and some may equal a training example.
        independent: As for `certify`.
        use: As for `certify`.
        diagnosis: As for `certify`.
        progress: Whether to show a progress bar. By default, only in a terminal or a notebook.

    Raises:
        CertificationError: A prediction depends on chance or on its batch, the model has seen an
            example, or something else cannot be accounted for.
    """
    with refusing_bad_options():
        check_delta(delta)
        check_count("candidates", candidates, minimum=1)
        declared = Declarations(
            natural_duplicates=natural_duplicates,
            independent=independent,
            fitted_elsewhere=fitted_elsewhere,
            use=use,
        )
    measures = checked_measures(measures)
    regression = any(measure.for_regression for measure in measures)
    inputs, y = take_groups(x, groups)[0], only_one(y)
    network = _trace(net, inputs, y, class_names, columns, regression)
    sample = sample_with(lambda x: _sample(net, network, x, y), network.schema, x, groups, measures)
    counted = count_examples(sample, None, natural_duplicates=declared.natural_duplicates)
    assessment = Assessment(measures, outline(sample, network.class_names))
    if isinstance(groups, str) and isinstance(training_data, tuple | list) and training_data:
        training_data, training_groups = _without_groups(training_data, groups, training_groups)
    split = net.provenance.split if isinstance(net, Converted) and net.provenance else None
    missing = refuse_seen(
        counted, split, training_groups, has_training_data=training_data is not None
    )
    trained_on = None
    if training_data is not None:
        trained_on = _training_sample(net, network, training_data, inputs)
        refuse_overlap(
            fingerprints_of_inputs(sample),
            fingerprints_of_inputs(trained_on),
            natural_duplicates=counted.natural_duplicates,
        )
    diagnosis = diagnosis or diagnose_sample(
        sample, network.schema, counted.rows, declared, trained_on
    )
    certifier = Certifier(counted, assessment, diagnosis, declared, float(delta), int(candidates))
    predictor, setup = TracedPredictor(network), certifier.setup()
    theorem = held_out_theorem(grouped=setup.grouped)
    findings = certifier.measure(theorem, predictor, setup, progress=progress)
    assumed = _assumptions(net, network, setup, findings.decision)
    if missing:
        assumed.append(_FITTED_ELSEWHERE if declared.fitted_elsewhere else _ONLY_COMPARED)
    certificate = certifier.certificate(findings, predictor, assumed)
    if missing and not declared.fitted_elsewhere:
        refuse_flattered(certificate, getattr(net, "exported_with", None), missing)
    certifier.warn_if_useless(certificate)
    conventions = _conventions(net, network.schema, sample).updated(Conventions.of(y, groups))
    interface = dataclasses.replace(network.interface, conventions=conventions)
    return dataclasses.replace(certificate, interface=interface.to_config())


def certify_centre(
    model: KerasModel,
    x: GivenInputs,
    y: GivenLabels = None,
    *,
    delta: float,
    groups: GivenGroups = None,
    measures: Iterable[Measure] = (),
    candidates: int = 1,
    natural_duplicates: bool = False,
    diagnosis: Diagnosis | None = None,
) -> Certificate:
    """Like `certify`, for the network that a learned prior is centred on, by a hold-out bound."""
    declared = Declarations(natural_duplicates=natural_duplicates)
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
    )
    if not inputs.has_learned_centre:
        raise CertificationError("Expected a model whose prior was learned on a split.")
    certificate = inputs.certify_the_centre()
    return dataclasses.replace(certificate, holdout_bound=certificate.error_bound)


def _trace(
    net: KerasModel,
    x: GivenInputs,
    y: GivenLabels,
    class_names: Sequence[str] | None,
    columns: Sequence[tuple[str, Kind]] | None,
    regression: bool,
) -> TracedNetwork:
    if not isinstance(net, keras.Model | tf_keras.Model) or not net.built:
        raise CertificationError(
            f"Expected a trained model from Keras 3 or tf_keras, received a {type(net).__name__} "
            "that is none. Train it first, or load one with keras.saving.load_model."
        )
    if isinstance(net, Converted) and not getattr(net, "predicts_at_centre", False):
        raise CertificationError(
            "This model is Bayesian, so its predictions depend on chance. Use certify, or "
            "certify_draw for one plain network."
        )
    interface = find_interface(net, x)
    if columns is not None and interface.columns is None:
        interface = dataclasses.replace(interface, columns=_numeric_columns(columns, interface))
    network = TracedNetwork.of(net, interface, regression)
    if TracedNetwork.of(net, interface, regression).digest != network.digest:
        raise CertificationError(
            "The model's predictions depend on chance: its Python code computes something else "
            "each time that it is called. Keep random numbers and counters out of `call`."
        )
    if regression:
        return network
    if class_names is None:
        class_names = getattr(net, "class_names", None)
    if class_names is None and (folders := _numbered_folders(x, network.classes)):
        interface = dataclasses.replace(interface, class_names=folders)
        return dataclasses.replace(network, interface=interface)
    names = check_class_names(class_names, network.classes) or names_among(x, y, network.classes)
    _refuse_ambiguous_labels(names, x, y)
    return dataclasses.replace(network, interface=dataclasses.replace(interface, class_names=names))


def _numbered_folders(x: GivenInputs, classes: int) -> tuple[str, ...] | None:
    """Keras's folder loaders order 0, 1, 10, 2, so that there an output's position misleads."""
    names = tuple(map(str, getattr(x, "class_names", None) or ())) if is_dataset(x) else ()
    are_numbers = len(names) == classes and all(name.isdecimal() for name in names)
    return names if are_numbers and names != tuple(map(str, range(classes))) else None


def _conventions(net: KerasModel, schema: Schema, sample: Sample) -> Conventions:
    """What the model knows of its columns, and what the first held-out rows add."""
    known, rows, found = conventions_of(net), next(sample.batches()).x, {}
    columns = () if schema.text else without_text(schema.table_columns)
    for column, cells in zip(columns, rows.reshape(len(rows), -1).T, strict=False):
        if len(values := cells[cells != MISSING]):
            gaps = known.notations.get(column.name, Notation()).gaps
            small = None if column.categorical else is_small(values)
            found[column.name] = Notation(is_small=small, gaps=gaps and "none")
    return known.updated(Conventions(notations=found))


def _refuse_ambiguous_labels(names: Sequence[str] | None, x: GivenInputs, y: GivenLabels) -> None:
    """Where the classes are named by other numbers, a 1 may be a name or a position."""
    if names is None or list(names) == [str(position) for position in range(len(names))]:
        return
    are_text = has_text_labels(x) if is_dataset(x) else is_text(y)
    is_one_hot = np.asarray(y).shape[1:] == (len(names),)
    if all(as_number(name) is not None for name in names) and not (are_text or is_one_hot):
        raise CertificationError(
            "The classes are named by numbers, so a numeric label could mean a name or an "
            "output's position. Pass the labels as text, such as y.astype(str)."
        )


def _numeric_columns(
    columns: Sequence[tuple[str, Kind]], interface: ModelInterface
) -> tuple[Column, ...]:
    categorical = [name for name, holds_categories in columns if holds_categories]
    if categorical:
        raise CertificationError(
            f"The columns {categorical[:10]} hold categories, but the model takes numbers. Encode "
            "them as you did for training, or leave them out with --ignore."
        )
    shapes = [item.shape for item in interface.inputs]
    if len(shapes) != 1 or math.prod(shapes[0]) != len(columns):
        raise CertificationError(
            f"The model takes inputs of shape {', '.join(map(str, shapes))}, but the table has "
            f"{len(columns)} columns besides its label. Leave some out with --ignore, or give "
            "arrays in an .npz file."
        )
    return tuple(Column(name, False) for name, _ in columns)


def _sample(net: KerasModel, network: TracedNetwork, x: GivenInputs, y: GivenLabels) -> Sample:
    x = net.encode(x) if isinstance(net, Converted) else x
    for layer in net.layers:
        if allow_list.kind_of(layer) in allow_list.TABLE_READERS:
            x = layer.encode(x)
    return network.sample(x, y)


def _without_groups(
    training_data: TrainingData, column: str, known: GivenGroups
) -> tuple[TrainingData, GivenGroups]:
    """The training data without the column of groups, and its groups, if it has that column."""
    x, *rest = training_data
    if not (is_frame(x) and column in x.columns):
        return training_data, known
    return (x.drop(columns=column), *rest), x[column]


def _training_sample(
    net: KerasModel, network: TracedNetwork, training_data: TrainingData, held_out: GivenInputs
) -> Sample:
    """The training examples. Labels of another kind than the model's count as all the same."""
    if is_dataset(training_data):
        violations = tf_data.violations(training_data)
        if violations:
            raise CertificationError("training_data cannot show an overlap.", *violations)
        return _sample(net, network, training_data, None)
    if not isinstance(training_data, tuple | list) or len(training_data) != 2:
        raise CertificationError("Expected training_data to be a pair (x, y), or a dataset.")
    x, y = training_data
    by_position = not (network.schema.inputs or columns_of(net))
    if by_position and is_frame(x) and is_frame(held_out) and list(x) != list(held_out):
        raise CertificationError(
            "The training and the held-out DataFrames differ in their columns, or in the order of "
            "those, and the model reads them by position. Pass x[x_train.columns]."
        )
    with contextlib.suppress(CertificationError):
        labelled = _sample(net, network, x, y)
        for _ in labelled.batches():  # Reading checks the labels.
            pass
        return labelled
    return _sample(net, network, x, np.zeros(np.asarray(y).shape[:1], np.int64))


def _assumptions(
    net: KerasModel, network: TracedNetwork, setup: Setup, decision: Decision
) -> list[str]:
    candidates, units = setup.candidates, "groups" if setup.grouped else "examples"
    found = [
        f"The model never saw these {units}: not in training, early stopping or tuning.",
        assumptions.SEVERAL_MODELS.format(candidates) if candidates > 1 else assumptions.ONLY_MODEL,
    ]
    found += [
        assumptions.about_an_encoder(layer.title, layer.digest)
        for layer in layers_within(net)
        if allow_list.kind_of(layer) == "Frozen"
    ]
    if network.model.tables:
        found.append("No vocabulary in the model was adapted on these examples.")
    if any(item.dtype == "float64" for item in network.interface.inputs):
        found.append("Inputs are rounded to float32, as the export takes them.")
    if network.model.function.outputs[0].shape[1] == 1 and decision == Decision():
        threshold = "a half" if network.head == "sigmoid" else "zero"
        found.append(f"The second class is predicted where the output is above {threshold}.")
    if setup.natural_duplicates:
        found.append(assumptions.NATURAL_DUPLICATES)
    return found
