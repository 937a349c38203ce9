"""Writes the stored cells as Markdown tables, beside the paper's."""

from __future__ import annotations

import collections
import itertools
import math
import pathlib
import statistics
from collections.abc import Iterable, Sequence

from pipelines.adi import paper, store
from pipelines.adi.datasets import TITLES
from tfpacbayes.storage import write_file

_ROWS = {
    "test_loss": "Test loss",
    "train_loss": "Train loss",
    "c_m": "C, λ = m",
    "c_root_m": "C, λ = √m",
    "kl": "KL",
}
_METHODS = {
    "direct": "Direct",
    "theorem_2": "Theorem 2",
    "theorem_2_repaired": "Theorem 2, repaired",
    "corollary_2": "Corollary 2",
}
_OUTCOMES = {"Train loss": "train_loss", "Test loss": "test_loss", "Test error": "test_error"}
_MISSING = "–"
_ORIGIN = (
    "`python -m pipelines.adi --stages report` writes this file, so do not edit it. "
    "README.md has the commands, and says how the paper's tables are read."
)
_LEGEND = (
    "Every C is an estimate. The paper's value is in brackets, † marks an estimate that one draw "
    f"dominates, and {_MISSING} a cell that was not run. Losses are averaged over the posterior, "
    "and after a slash taken at its mean."
)


def write(out: pathlib.Path, destination: pathlib.Path) -> pathlib.Path:
    """Writes the Markdown file from whatever cells are finished in `out`."""
    prior, trained = store.read_cells(out / "prior"), store.read_cells(out / "training")
    if not prior and not trained:
        raise ValueError(f"{out} holds no results. Run the stages prior and train first.")
    parts = ["# Adi et al. (2020), recomputed", _ORIGIN, _LEGEND]
    for title, dataset, names in (
        ("Table 1", "mnist", paper.MLPS),
        ("Table 2", "fashion", paper.MLPS),
        ("ResNet-18", "cifar10", paper.RESNETS),
    ):
        parts += [f"## {title}: {TITLES[dataset]}", _main_table(dataset, names, prior, trained)]
    parts += [f"## The formulas at σ = {paper.FAVOURITE_STDDEV}, λ = √m", _formulas(prior)]
    parts += ["## What was run", _settings(prior, trained)]
    write_file(destination, ("\n\n".join(parts) + "\n").encode())
    return destination


def write_resnets(out: pathlib.Path) -> list[pathlib.Path]:
    """Sets what the prior predicts of each trained ResNet beside how it trained, if any did."""
    prior, trained = store.read_cells(out / "prior"), store.read_cells(out / "training")
    cells = itertools.product(["cifar10"], paper.RESNETS, paper.STDDEVS)
    lines = [
        _resnet(prior[cell], trained[cell]) for cell in cells if cell in prior.keys() & trained
    ]
    if not lines:
        return []
    header = [
        "Network",
        "σ",
        "Gradient norm²",
        _ROWS["c_root_m"],
        *_OUTCOMES,
        "KL/m",
        "Last change",
    ]
    write_file(out / "resnets.md", (_markdown(header, lines) + "\n").encode())
    return [out / "resnets.md"]


def _resnet(prior: store.Record, trained: store.Record) -> list[str]:
    norm = _number(statistics.fmean(prior["gradient_norms"]), 2)
    predicted = [prior["architecture"], str(prior["stddev"]), norm, _cell(prior, "c_root_m")]
    if "loss_by_epoch" not in trained or "kl" not in trained:
        return [*predicted, _cell(trained, "train_loss"), *[_MISSING] * (len(_OUTCOMES) + 1)]
    curve = trained["loss_by_epoch"]
    quarter = max(1, len(curve) // 4)
    change = curve[-1] - curve[max(0, len(curve) - 1 - quarter)]
    outcomes = [_number(trained[key]) for key in _OUTCOMES.values()]
    return [*predicted, *outcomes, _number(trained["kl"] / prior["m"], 2), f"{change:+.2f}"]


def _main_table(
    dataset: str, names: Sequence[str], prior: store.Cells, trained: store.Cells
) -> str:
    lines = []
    for name in names:
        for index, (row, title) in enumerate(_ROWS.items()):
            source = prior if row.startswith("c_") else trained
            cells = [_cell(source.get((dataset, name, stddev)), row) for stddev in paper.STDDEVS]
            if name in paper.MLPS:
                theirs = paper.printed(dataset, name, row)
                cells = [f"{ours} ({value})" for ours, value in zip(cells, theirs, strict=True)]
            lines.append(["" if index else name, title, *cells])
    return _markdown(["Network", "σ", *map(str, paper.STDDEVS)], lines)


def _cell(record: store.Record | None, row: str) -> str:
    if record is None:
        return _MISSING
    if row.startswith("c_"):
        result = paper.table_value(record, record["m"] if row == "c_m" else math.sqrt(record["m"]))
        return _number(result.value) + "†" * result.dominated
    if "diverged_in_epoch" in record:
        return "diverged"
    if row == "kl":
        return f"{record[row]:.0f}"
    return " / ".join(_number(record[key]) for key in (row, f"{row}_at_mean") if key in record)


def _formulas(prior: store.Cells) -> str:
    lines = []
    for (dataset, name, stddev), record in prior.items():
        if stddev == paper.FAVOURITE_STDDEV:
            cells = [_estimate(record["at_root_m"].get(method)) for method in _METHODS]
            lines.append([TITLES[dataset], name, *cells, _cell(record, "c_root_m")])
    return _markdown(["Data", "Network", *_METHODS.values(), "As in the tables"], lines)


def _estimate(estimate: store.Record | None) -> str:
    if estimate is None:
        return _MISSING
    if estimate["value"] == "inf":
        return "beyond float64"
    if estimate["dominated"]:
        return _number(estimate["value"]) + "†"
    return f"{_number(estimate['value'])} ± {_number(estimate['standard_error'], 2)}"


def _settings(prior: store.Cells, trained: store.Cells) -> str:
    groups: dict[tuple[str, str], collections.Counter[str]]
    groups = collections.defaultdict(collections.Counter)
    for (dataset, name, _), r in prior.items():
        groups[dataset, f"{r['draws']} prior draws on {r['examples']} examples"][name] += 1
    for (dataset, name, _), r in trained.items():
        epochs = "1 epoch" if r["epochs"] == 1 else f"{r['epochs']} epochs"
        length = f" of at most {r['steps_per_epoch']} steps" if r["steps_per_epoch"] else ""
        text = (
            f"{epochs}{length}, {r['optimizer']}, batch {r['batch_size']}, "
            f"losses on {r['evaluation_examples'] or 'all'} examples"
        )
        groups[dataset, text][name] += 1
    lines = [
        [TITLES[dataset], text, ", ".join(f"{name} ({n})" for name, n in counts.items())]
        for (dataset, text), counts in groups.items()
    ]
    return _markdown(["Data", "Setting", "Networks (prior scales)"], lines)


def _number(value: float, digits: int = 3) -> str:
    return f"{value:.{digits}g}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")


def _markdown(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    rows = [header, ["---"] * len(header), *lines]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
