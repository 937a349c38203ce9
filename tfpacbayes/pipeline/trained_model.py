"""The model of `tfpacbayes certify`: one that was trained elsewhere, in a .keras file."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.data.class_order import check_class_names
from tfpacbayes.data.conventions import conventions_of
from tfpacbayes.data.schema import MISSING, Schema, TextCodes
from tfpacbayes.data.source import Source, parts_of
from tfpacbayes.errors import DataError
from tfpacbayes.pipeline import quiet

if TYPE_CHECKING:
    from tfpacbayes.data.given import GivenInputs
    from tfpacbayes.graph.either_keras import KerasModel


@dataclasses.dataclass(frozen=True)
class TrainedModel:
    """Its methods import TensorFlow themselves, so that a run with nothing to do stays quick.

    Attributes:
        path: The file.
        digest: Of its bytes, so that a change in them is noticed.
        class_names: The labels in the order of its outputs, if the user gave them.
    """

    path: str
    digest: str
    class_names: tuple[str, ...] | None

    def schema(self) -> Schema:
        """What the readers must give it."""
        return _schema(self)

    def refuse_unclear_order(self, source: Source) -> None:
        """Numbers that are written as text, such as folders' names, have two usual orders."""
        names = source.class_names or ()
        if self.class_names or source.conventions.label_type != "text":
            return
        if not all(name.isdecimal() for name in names):
            return
        classes = _classes(_load(self))
        every = list(names if len(names) == classes else map(str, range(classes)))
        if set(names) <= set(every) and names and sorted(every) != every:
            raise DataError(
                "The classes are named by numbers, and the model does not say in which order it "
                "gives them. If it was trained with Keras's image_dataset_from_directory or "
                "text_dataset_from_directory, which sort the names as text, pass "
                f"--class_names={','.join(sorted(every))}\nIf its outputs are in the order of the "
                f"numbers, pass --class_names={','.join(every)}"
            )

    def certify(
        self, held_out: Source, trained_on: Sequence[Source], **options: Any
    ) -> tuple[KerasModel, Certificate]:
        """The model, and its certificate from `held_out.train`, as for `Recipe.certify`."""
        net = _load(self)
        from tfpacbayes.certification.holdout.certify_holdout import certify_holdout

        if held_out.columns and not self.schema().columns:
            _refuse_missing_cells(held_out)
        y, class_names = _labels(held_out, _classes(net))
        training = _training_data(trained_on, held_out) if trained_on else None
        seen_groups = [s.train.groups for s in trained_on if s.train.groups is not None]
        return net, certify_holdout(
            net,
            _inputs(held_out.train.x, held_out),
            y,
            training_data=training,
            training_groups=np.concatenate(seen_groups) if seen_groups else None,
            class_names=class_names,
            columns=held_out.columns,
            **options,
        )


@functools.lru_cache(maxsize=1)
def _load(model: TrainedModel) -> KerasModel:
    quiet.import_tensorflow()
    from tfpacbayes.graph.model_file import load_network

    net = load_network(Path(model.path), as_trained=True)
    if len(getattr(net, "outputs", None) or ()) != 1:
        raise ValueError(
            f"Expected a built model with one output in {model.path}. Keep the output for the "
            "classes, and save the model after training it."
        )
    return net


@functools.lru_cache(maxsize=1)  # So --data and --train_data know the strings of both.
def _schema(model: TrainedModel) -> Schema:
    net = _load(model)
    from tfpacbayes.certification.holdout import model_interface

    structure, inputs = model_interface.declared_inputs(net)
    fixed = all(None not in item.shape for item in inputs)
    shapes = model_interface.row_shapes(inputs)
    strings = [item.name for item in inputs if item.dtype == "string"]
    several = len(inputs) > 1 or (structure == "dict" and bool(strings))
    return Schema(
        input_shape=shapes[0][1] if fixed and len(inputs) == 1 and not several else None,
        inputs=shapes if fixed and several else None,
        columns=model_interface.columns_of(net),
        frame_columns=getattr(net, "frame_columns", None),
        class_names=check_class_names(model.class_names, _classes(net)),
        text=TextCodes(strings) if strings else None,
        conventions=conventions_of(net),
    )


def _classes(net: KerasModel) -> int:
    shape = net.outputs[0].shape
    return max(2, shape[-1] or 0) if len(shape) > 1 else 2


def _training_data(sources: Sequence[Source], held_out: Source) -> tuple[GivenInputs, np.ndarray]:
    """All that the model has seen. Only the inputs are compared, so the labels are all zero."""
    for source in sources:
        form = (source.columns, source.inputs, source.train.x.shape[1:])
        if form != (held_out.columns, held_out.inputs, held_out.train.x.shape[1:]):
            raise DataError(
                "The training data and --data differ in their columns, in the order of those, or "
                "in their shape, so an overlap would not show. Save both as the model takes them."
            )
    arrays = [source.train.x for source in sources]
    x = arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
    if held_out.text:
        texts = (text for source in sources if source.text for text in source.text.texts)
        held_out = dataclasses.replace(held_out, text=TextCodes(held_out.text.names, texts))
    return _inputs(x, held_out), np.zeros(len(x), np.int64)


def _inputs(x: np.ndarray, source: Source) -> GivenInputs:
    """Rows as the model takes them."""
    parts = parts_of(x, source)
    names = [name for name in source.conventions.notations if name != source.conventions.label]
    if source.text and names and not source.inputs:  # The export then knows the columns.
        import pandas  # Slow to import.

        return pandas.DataFrame(parts[0].reshape(len(x), -1), columns=names)
    return parts if source.inputs else parts[0]


def _labels(source: Source, classes: int) -> tuple[np.ndarray, tuple[str, ...] | None]:
    """Each example's label, and the outputs' names if the labels are names."""
    y, names = source.train.y, source.class_names if source.labels_are_names else None
    if names is None:
        return y, None
    if len(names) == classes:
        return np.array(names)[y], names
    if all(name.isdecimal() and int(name) < classes for name in names):
        return np.array([int(name) for name in names])[y], None  # Some classes do not occur.
    raise DataError(
        f"The model has {classes} classes, but the data has {len(names)} labels. Name all classes "
        "in the order of the model's outputs, with --class_names=A,B."
    )


def _refuse_missing_cells(source: Source) -> None:
    has_gaps = (source.train.x == MISSING).any(axis=0)
    names = [c.name for c, gaps in zip(source.columns or (), has_gaps, strict=True) if gaps]
    if names:
        raise DataError(
            f"The columns {names[:10]} have empty cells, but the model takes numbers. Fill them in "
            "as you did for training."
        )
