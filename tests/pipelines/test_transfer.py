import numpy as np
import pytest
from sklearn.datasets import load_digits

from pipelines import transfer

pytestmark = pytest.mark.slow


def test_a_backbone_from_some_digits_serves_a_head_on_the_others(tmp_path, monkeypatch):
    monkeypatch.setattr("tfpacbayes.report.page.render", lambda *_: "")
    digits = load_digits()
    x = np.kron(digits.images * 15, np.ones((2, 2))).astype(np.uint8)
    for name, rows in (("low", digits.target < 7), ("high", digits.target >= 7)):
        np.savez(tmp_path / name, x=x[rows], y=digits.target[rows] % 7)
    low, high = tmp_path / "low.npz", tmp_path / "high.npz"
    certificate = transfer.run(low, high, tmp_path / "out", epochs=1).certificate
    assert certificate.sample_size == (digits.target >= 7).sum()
    assert not certificate.vacuous
    with pytest.raises(ValueError, match="other data"):
        transfer.run(high, high, tmp_path / "out")
