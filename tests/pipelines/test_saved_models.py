"""The committed records."""

from pathlib import Path

import pytest

import tfpacbayes as pb
from pipelines.macaulay.observed_error import measure_error
from tfpacbayes.readers.sources import read_data

pytestmark = pytest.mark.slow

SAVED = Path(__file__).parents[2] / "saved_models"


@pytest.mark.parametrize(("name", "target"), [("mnist", 0.045), ("fashion_mnist", 0.175)])
def test_a_committed_export_verifies(name, target):
    certificate = pb.verify(SAVED / name)
    assert (certificate.delta, certificate.sample_size) == (0.035, 60_000)
    assert certificate.error_bound < target


def test_the_mnist_record_holds_on_the_test_set(shared_folder):
    test = read_data(shared_folder / "data" / "mnist").test
    model, certificate = pb.load(SAVED / "mnist")
    assert measure_error(model, test.x, test.y, draws=1) < certificate.error_bound
