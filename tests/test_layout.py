"""What a sceptic must read stays small."""

from pathlib import Path

import grimp
import pytest

import tfpacbayes
from tfpacbayes.bounds.balance import AtBalance
from tfpacbayes.bounds.measures import GUARANTEES
from tfpacbayes.bounds.priors import PRIORS, Gaussian
from tfpacbayes.bounds.theorems import THEOREMS
from tfpacbayes.bounds.theorems.maurer import Maurer
from tfpacbayes.certification.encoder_features import EncoderOperation
from tfpacbayes.certification.traced_layers import TracedOperation
from tfpacbayes.graph import allow_list

PACKAGE = Path(tfpacbayes.__file__).parent
CERTIFY = "tfpacbayes.certification.certify"
# Raise this only for a new prior, measure, theorem, layer or refusal.
MOST_IMPORTED = 11_880
# And this only for a new refusal: the other four are members of a list.
MOST_FOR_EVERY_AUDIT = 7_760


@pytest.fixture
def graph():
    graph = grimp.build_graph("tfpacbayes", cache_dir=None)
    # The checks of the data can only withhold a certificate.
    graph.squash_module("tfpacbayes.diagnostics")
    graph.remove_module("tfpacbayes.diagnostics")
    return graph


def lines_of(module):
    path = PACKAGE.joinpath(*module.split(".")[1:])
    source = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    return len(source.read_text("utf-8").splitlines())


def lines_behind_certify(graph):
    modules = {CERTIFY, *graph.find_upstream_modules(CERTIFY)}
    packages = {name.rsplit(".", up)[0] for name in modules for up in (1, 2, 3)}
    return sum(map(lines_of, modules | packages))


def test_certify_imports_few_lines(graph):
    assert 1000 < lines_behind_certify(graph) < MOST_IMPORTED


def test_every_audit_reads_fewer(graph):
    """An audit of a plain certificate skips the kinds that it does not use, and what only they use.

    It still reads one theorem and one prior.
    """
    fixed_layers = filter(None, map(allow_list.function_of, [*allow_list.FIXED_LAYERS, "Columns"]))
    kinds = {*THEOREMS, *PRIORS, *GUARANTEES, *fixed_layers, EncoderOperation, TracedOperation}
    kinds.add(AtBalance)
    for module in {kind.__module__ for kind in kinds - {Maurer, Gaussian}}:
        graph.remove_module(module)
    assert 1000 < lines_behind_certify(graph) < MOST_FOR_EVERY_AUDIT
