"""The predictions of a stored graph, for measuring it."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.bounds.outcomes import Predictions, as_predictions
from tfpacbayes.certification.counted_examples import PredictBatch
from tfpacbayes.certification.sampler import ROWS_PER_FORWARD_PASS, split_rows
from tfpacbayes.data.sample import Inputs
from tfpacbayes.data.schema import Schema
from tfpacbayes.serving import interface


def served_labeller(
    signature: Callable[..., interface.Tensors], schema: Schema, passes: int
) -> PredictBatch:
    """Calls a signature `passes` times on each example, as a client would.

    An example's copies come in succession, so that a front end computes its features only once.
    """

    def labels(x: Inputs) -> Iterator[Predictions]:
        for done in range(0, passes, ROWS_PER_FORWARD_PASS):
            times = min(ROWS_PER_FORWARD_PASS, passes - done)
            found = [
                _measured(signature(**interface.as_arguments(np.repeat(part, times, 0), schema)))
                for part in split_rows(x, ROWS_PER_FORWARD_PASS // times)
            ]
            yield as_predictions(np.concatenate(found)).reshape(len(x), -1)

    return labels


def _measured(outputs: interface.Tensors) -> NDArray[np.float32]:
    """An answer gets the score 1, which is above any threshold, and an abstention 0."""
    answers = np.asarray(outputs["value"]) if "value" in outputs else interface.class_ids(outputs)
    scores = np.broadcast_to(~np.asarray(outputs.get("abstained", False)), answers.shape)
    return np.stack([answers, scores], axis=1).astype(np.float32)
