"""Counts a network's mistakes over whole passes of a sample, reading it only once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from tfpacbayes.certification.audit import audit
from tfpacbayes.certification.census import Census
from tfpacbayes.certification.classifier import classifier_of
from tfpacbayes.certification.network import Network
from tfpacbayes.data.fingerprints import digest, fingerprints
from tfpacbayes.data.sample import Inputs, Labels
from tfpacbayes.graph.blueprint import Weights
from tfpacbayes.seeds import derive_seed, resolve_seed

_DRAWS_PER_CALL = 2**15


def count_mistakes(
    network: Network, census: Census, passes: int, seed: int, *, progress: bool | None
) -> int:
    """Classifies every example `passes` times, with noise unrelated to that of training."""
    seeds = np.random.default_rng([derive_seed(seed, "certification", half) for half in (0, 1)])
    mistakes = 0
    with classifier_of(network) as classifier:
        for x, y in with_progress(census, passes, progress):
            at_once = max(1, min(classifier.max_times, _DRAWS_PER_CALL // len(x)))
            for done in range(0, passes, at_once):
                key = seeds.integers(-(2**31), 2**31, 2, np.int32)
                labels = classifier.sample(x, key, min(at_once, passes - done))
                mistakes += int((labels != y[:, None]).sum())
    return mistakes


def count_mistakes_of_means(
    network: Network, census: Census, posteriors: Sequence[Weights], *, progress: bool | None
) -> list[int]:
    """The mistakes of each plain network that has one posterior's means for weights."""
    mistakes = np.zeros(len(posteriors), np.int64)
    with classifier_of(network) as classifier:
        for x, y in with_progress(census, len(posteriors), progress):
            mistakes += (classifier.means(x, posteriors) != y[:, None]).sum(axis=0)
    return [int(count) for count in mistakes]


def with_progress(
    census: Census, passes: int, progress: bool | None
) -> Iterator[tuple[Inputs, Labels]]:
    """The census's batches, with a bar that counts `passes` predictions for each example."""
    with tqdm(
        desc="Measuring",
        total=census.rows * passes,
        unit=" predictions",
        unit_scale=True,
        leave=False,
        disable=None if progress is None else not progress,
    ) as bar:
        for x, y in census.batches():
            yield x, y
            bar.update(len(y) * passes)


def measure_error(model: Any, x: Any, y: Any = None, *, draws: int = 30_000) -> float:
    """The randomised classifier's error on any examples, such as a test set. It is no bound."""
    network = audit(model)
    sample = network.sample(model.encode(x) if network.schema.columns else x, y)
    prints = np.concatenate([fingerprints(*batch) for batch in sample.batches()])
    census = Census(sample, prints[:0], len(prints), len(prints), digest(prints), True)
    passes = -(-draws // census.rows)
    mistakes = count_mistakes(network, census, passes, resolve_seed(None), progress=None)
    return mistakes / (census.rows * passes)
