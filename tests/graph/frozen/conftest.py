import pytest

from tests.graph.frozen.backbones import RowCounter
from tfpacbayes.certification import sampler
from tfpacbayes.graph.frozen import cache, frozen_graph


def forget():
    """Leaves this process with nothing that a new one would lack."""
    cache.cache_of.cache_clear()
    frozen_graph._alive.clear()
    sampler._idle.clear()


@pytest.fixture(autouse=True)
def new_process(monkeypatch):
    monkeypatch.delenv(cache.FOLDER_VARIABLE, raising=False)
    forget()
    return forget


@pytest.fixture
def counter(monkeypatch, tmp_path):
    return RowCounter(monkeypatch, tmp_path / "rows.txt")
