"""What a page shows, as plain records. None grows with the number of examples."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Literal

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.learners.task import TrialRow

ABSTAINED = -1  # In place of a predicted class.


@dataclasses.dataclass(frozen=True)
class Verdict:
    """What the summary and the page both say of a certificate.

    Attributes:
        level: "passed" only where a limit was set and met, and nothing speaks against the model.
        headline: A few words.
        reason: Why the gate opened or not.
        concerns: What speaks against the model, each with its remedy.
        baseline: If the bound is better than a constant answer, the sentence that says so.
        constant_error: The least error of a constant answer.
    """

    level: Literal["passed", "ungated", "doubtful", "refused"]
    headline: str
    reason: str
    concerns: tuple[str, ...]
    baseline: str
    constant_error: float

    @property
    def pushes(self) -> bool:
        """Whether the gate is open."""
        return self.level != "refused"


# What was observed on the counted examples.


@dataclasses.dataclass(frozen=True)
class ClassTally:
    """The counts are rows. With groups, the shares are means over groups, as the bounds are.

    All but `abstained` are about the best guess, whether or not it was given as an answer.
    """

    name: str
    count: int
    found: int
    abstained: int
    recall: float | None
    precision: float | None


@dataclasses.dataclass(frozen=True)
class Curve:
    """The trade-off between two measures, at other thresholds.

    Attributes:
        favoured: The class that the threshold is about, or None if it is one for abstaining.
        measures: The names of the two, as in a certificate.
        thresholds: Those that were tried.
        values: The two measures at each; None where no example counts.
        chosen: The same for the certified predictor.
        reaches_targets: Whether any of them meets all targets, as observed.
    """

    favoured: int | None
    measures: list[str]
    thresholds: list[float]
    values: list[list[float | None]]
    chosen: list[float | None]
    reaches_targets: bool

    def points(self) -> list[tuple[float, float]]:
        """The different pairs of `values` that are whole."""
        pairs = ((x, y) for x, y in self.values if x is not None and y is not None)
        return list(dict.fromkeys(pairs))


@dataclasses.dataclass(frozen=True)
class GroupErrors:
    """How many groups there are, and how many have each twentieth of error.

    `worst` has the name, the number of rows and the error of the worst ones.
    """

    count: int
    worst: Sequence[tuple[str, int, float]]
    histogram: list[int]


@dataclasses.dataclass(frozen=True)
class Misses:
    """A regression's misses on all the examples, and a random few of its predictions."""

    mean: float
    median: float
    true: list[float]
    predicted: list[float]


@dataclasses.dataclass(frozen=True)
class Reliance:
    """How far the answers on so many uncounted `rows` change if a column is shuffled, by name."""

    rows: int
    changes: dict[str, float]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Observed:
    """Each part is there only where it applies.

    `confusion` has the fullest cells, each as the true class, the answer and the count of rows.
    """

    rows: int
    classes: list[ClassTally] = dataclasses.field(default_factory=list)
    confusion: list[list[int]] = dataclasses.field(default_factory=list)
    curve: Curve | None = None
    groups: GroupErrors | None = None
    misses: Misses | None = None
    reliance: Reliance | None = None


# How the model was trained.


@dataclasses.dataclass(frozen=True)
class LearnerLog:
    """What a default learner did on a training side of `size` rows, or groups."""

    size: int
    trials: list[TrialRow]
    history: dict[str, list[float]]
    remarks: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Histogram:
    """As from `numpy.histogram`, `of` some property of a kernel's weights."""

    of: str
    counts: list[int]
    edges: list[float]


@dataclasses.dataclass(frozen=True)
class GradientScan:
    """The sensitivity to the input at each scale of the prior; None where it overflowed."""

    stddevs: list[float]
    sensitivities: list[float | None]
    usable: tuple[float, float]
    examples: int
    draws: int


@dataclasses.dataclass(frozen=True)
class Inspection:
    """A posterior's `histograms`, by layer, and a `scan` if its inputs have gradients."""

    histograms: dict[str, list[Histogram]]
    scan: GradientScan | None


@dataclasses.dataclass(frozen=True)
class LayerSparsity:
    """One kernel under a spike-and-slab prior. The slab's scale is after division by √fan-in."""

    weights: int
    on_spike: int
    spike_stddev: float
    slab_stddev: float


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingLog:
    """How the exported model was made.

    Attributes:
        available: How many rows, or groups, there were in all.
        learner: What a default learner did, if one made the network.
        history: That of the posterior's `fit`.
        inspection: If the certificate is about a posterior.
        sparsity: By layer.
        bound_by_weights: For a pruned model, the weights kept and the estimated bound, by stage.
        search: The trials of a search that the bound pays for.
    """

    available: int
    learner: LearnerLog | None
    history: Mapping[str, list[float]]
    inspection: Inspection | None
    sparsity: Mapping[str, LayerSparsity]
    bound_by_weights: Sequence[tuple[int, float]]
    search: Sequence[TrialRow]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Page:
    """All that report.html shows. It needs only the first three.

    Attributes:
        name: That of the data.
        certificate: What is guaranteed.
        verdict: What to make of it.
        doubts: Those of its assumptions that the checks of the data have added.
        warnings: Those that the verdict does not state are shown after the guarantees.
        is_table: Whether the data has columns to slice by.
        observed: What the model does on the counted examples.
        test: The error on a test set, and its size.
        method: The one whose certificate it is.
        certificates: That of each method that was tried.
        training: Unless the model was trained elsewhere.
    """

    name: str
    certificate: Certificate
    verdict: Verdict
    doubts: Sequence[str] = ()
    warnings: Sequence[str] = ()
    is_table: bool = False
    observed: Observed | None = None
    test: tuple[float, int] | None = None
    method: str = ""
    certificates: Mapping[str, Certificate] = dataclasses.field(default_factory=dict)
    training: TrainingLog | None = None
