import pytest

from tests.graph.backbones import RowCounter
from tfpacbayes.certification import sampler
from tfpacbayes.graph.traced import cache_files, feature_cache


def forget():
    """Leaves this process with nothing that a new one would lack."""
    feature_cache._cache_by_digest.cache_clear()
    sampler._idle.clear()


@pytest.fixture(autouse=True)
def new_process(monkeypatch):
    monkeypatch.delenv(cache_files.FOLDER_VARIABLE, raising=False)
    forget()
    return forget


@pytest.fixture
def counter(monkeypatch, tmp_path):
    return RowCounter(monkeypatch, tmp_path / "rows.txt")
