"""The predictions of a stored graph, for measuring it."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.certification.measuring import Labeller, Predictions, as_predictions
from tfpacbayes.certification.sampling.traced import ROWS_PER_FORWARD_PASS, split_rows
from tfpacbayes.data.sample import Inputs
from tfpacbayes.data.schema import Schema
from tfpacbayes.serving import interface


def served_labeller(
    signature: Callable[..., interface.Tensors], schema: Schema, passes: int
) -> Labeller:
    """Calls a signature `passes` times on each example, as a client would."""

    def labels(x: Inputs) -> Iterator[Predictions]:
        at_once = max(1, ROWS_PER_FORWARD_PASS // len(x))
        for done in range(0, passes, at_once):
            rows = np.repeat(x, min(at_once, passes - done), axis=0)
            found = [
                _measured(signature(**interface.as_arguments(part, schema)))
                for part in split_rows(rows, ROWS_PER_FORWARD_PASS)
            ]
            yield as_predictions(np.concatenate(found)).reshape(len(x), -1)

    return labels


def _measured(outputs: interface.Tensors) -> NDArray[np.float32]:
    """An answer gets the score 1, which is above any threshold, and an abstention 0."""
    answers = np.asarray(outputs["value"]) if "value" in outputs else interface.class_ids(outputs)
    scores = np.broadcast_to(~np.asarray(outputs.get("abstained", False)), answers.shape)
    return np.stack([answers, scores], axis=1).astype(np.float32)
