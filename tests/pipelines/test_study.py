import ast
from pathlib import Path

import pandas as pd
import pytest

from helpers import blobs
from pipelines.study import comparison


def test_it_uses_public_names_alone():
    for path in Path(comparison.__file__).parent.glob("*.py"):
        imports = [n for n in ast.walk(ast.parse(path.read_text())) if type(n) is ast.ImportFrom]
        assert not [one for one in imports if one.module.startswith("tfpacbayes")]


@pytest.mark.slow
def test_a_short_study_gives_the_table_and_the_plot(tmp_path, monkeypatch):
    monkeypatch.setattr(comparison, "ROWS", [comparison.ROWS[i] for i in (0, 4, -3)])
    x, y = blobs(5000, classes=2)
    table = comparison.study(255 * x, y, tmp_path, epochs=5, seeds=1)
    assert (table.error < table.bound).all()
    assert table.bound.max() < 0.45
    assert table.pruned.notna().tolist() == [False, True, False]
    assert pd.read_csv(tmp_path / "runs.csv").bound.tolist() == pytest.approx(table.bound.tolist())
    assert (tmp_path / "study.png").read_bytes().startswith(b"\x89PNG")
