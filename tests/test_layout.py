"""What a sceptic must read stays small."""

from pathlib import Path

import grimp

import tfpacbayes

PACKAGE = Path(tfpacbayes.__file__).parent
# Raise it only for a new theorem, measure, layer or refusal.
MOST_LINES = 8700


def lines_of(module):
    path = PACKAGE.joinpath(*module.split(".")[1:])
    source = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    return len(source.read_text("utf-8").splitlines())


def test_certify_imports_few_lines():
    certify = "tfpacbayes.certification.certify"
    graph = grimp.build_graph("tfpacbayes", cache_dir=None)
    # The checks of the data can only withhold a certificate.
    graph.squash_module("tfpacbayes.diagnostics")
    graph.remove_module("tfpacbayes.diagnostics")
    modules = graph.find_upstream_modules(certify)
    packages = {name.rpartition(".")[0] for name in modules} - {""}
    assert 1000 < sum(map(lines_of, {certify, *modules, *packages})) < MOST_LINES
