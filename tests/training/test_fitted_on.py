import json

import numpy as np
import pytest

from tfpacbayes.data.sample import fingerprints
from tfpacbayes.training.fit.data_summary import FittedOn, summarise


def examples(size, seed=0):
    x = np.random.default_rng(seed).normal(size=(size, 2)).astype(np.float32)
    return x, (x[:, 0] > 0).astype(np.int64)


def fitted_on(x, y, earlier=None, **options):
    record = (earlier or FittedOn()).including(
        summarise({"x": x, "y": y, **options}, (2,), 2, None).sketch
    )
    return FittedOn.from_config(json.loads(json.dumps(record.to_config())))


def is_subset(record, x, y, rows_recur=False):
    return record.superset(fingerprints(x, y), rows_recur=rows_recur) is not None


@pytest.mark.parametrize("size", [200, 20_000])
def test_only_a_strict_subset_is_noticed(size):
    (x, y), (new_x, new_y) = examples(size), examples(size, seed=1)
    record = fitted_on(x, y)
    for kept in (np.abs(x[:, 0]) > 0.02, x[:, 1] > 0, np.arange(size) < size // 10):
        assert is_subset(record, x[kept], y[kept])
    assert not is_subset(record, x[::-1], y[::-1])
    assert not is_subset(record, new_x[:50], new_y[:50])
    assert not is_subset(record, np.r_[x, new_x], np.r_[y, new_y])
    half, fifth = size // 2, size // 5
    assert not is_subset(record, np.r_[x[:half], new_x[:fifth]], np.r_[y[:half], new_y[:fifth]])
    assert len(record.sketches[0].packed_fingerprints) == 8 * min(size, 2048)


def test_the_sides_of_a_validation_split_are_no_chosen_subsets():
    x, y = examples(500)
    record = fitted_on(x, y, validation_split=0.2)
    assert not any(is_subset(record, x[rows], y[rows]) for rows in np.s_[:, :400, 400:])
    assert is_subset(record, x[x[:, 1] > -1], y[x[:, 1] > -1])


def test_fitting_again_on_the_cleaned_rows_hides_nothing():
    x, y = examples(500)
    record = fitted_on(x, y)
    for size in (450, 440, 430, 420, 410):
        record = fitted_on(x[:size], y[:size], record)
    assert record.superset(fingerprints(x[:410], y[:410]), rows_recur=False) == 500


def test_copies_raise_no_false_alarm():
    x, y = examples(300)
    assert not is_subset(fitted_on(np.r_[x, x[y == 1]], np.r_[y, y[y == 1]]), x, y)
    x, new_x = examples(5000)[0].round(), examples(100, seed=1)[0].round()
    record = fitted_on(x, x[:, 0] > 0)
    assert not is_subset(record, new_x, new_x[:, 0] > 0, rows_recur=True)
    kept = x[x[:, 0] != 0]
    assert is_subset(record, kept, kept[:, 0] > 0, rows_recur=True)
