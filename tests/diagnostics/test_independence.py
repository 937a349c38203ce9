"""Each case is drawn so that its rows are honest, or mislead in one known way."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits

from benchmarks import independence_cases as cases
from benchmarks.independence import check
from tfpacbayes.data.schema import MISSING, Column, Schema
from tfpacbayes.data.source import Examples, Source
from tfpacbayes.declarations import Declarations
from tfpacbayes.diagnostics import reading
from tfpacbayes.diagnostics.diagnosis import diagnose_source
from tfpacbayes.errors import CertificationError
from tfpacbayes.readers.sources import read_data


@pytest.fixture
def random():
    return np.random.default_rng(0)


def said_of(data, trained_on=(), **options):
    """Why the checks stop, or else what they state."""
    if isinstance(data, pd.DataFrame):
        stops, statements, _ = check(data, **options)
        return [*stops, *statements]
    try:
        return list(diagnose_source(data, data.train, Declarations(), trained_on).statements)
    except CertificationError as refusal:
        return list(refusal.violations)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "2 columns",
        "2 columns, rounded, with ids",
        "60 blobs, a class each",
        "sorted by class",
        "small classes, sorted",
        "8 bits, with ids",
        "categories",
        "amount: hours and ages",
        "amount: on a curve",
        "amount: sorted by it",
        "a strong category",
        "a threshold on an age",
        "one flag or another",
        "a flag that is sure one way",
        "amount: nearly linear",
        "held out, with ids",
        "held out, blobs",
        "training augmented, 2 columns",
        "training augmented, unlabelled",
        "training oversampled",
        "training with SMOTE",
        "training on other people",
    ],
)
def test_independent_rows_raise_no_doubt(name, random):
    assert said_of(cases.INDEPENDENT[name](random)) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "people with age and height",
        "people numbered by class",
        "amount: an effect for each",
        "14 speakers",
        "bootstrap of 2 columns",
        "rare class jittered",
        "SMOTE",
        "jitter, 2 columns",
        "flipped bits",
        "100 people, unnamed",
        "40 people in turn, unnamed",
        "an input drifts",
        "the labels drift",
        "their relation drifts",
        "a copy of the label",
        "a recoding",
        "a copy with 4% slips",
        "a date after one outcome",
        "a reason after one outcome",
        "a fee after 70% of one",
        "a fee after a rare one",
        "amount: in other units",
        "amount: the same with slips",
        "split pairs, 25 held out",
        "split pairs, unlabelled",
        "split after SMOTE",
        "split after resampling",
        "split people, 40 held out",
        "split people, unlabelled",
        "amount: split, an effect each",
    ],
)
def test_one_cause_gives_one_message_with_its_remedy(name, random):
    expected, case = cases.DEPENDENT[name]
    (said,) = said_of(case(random))
    assert expected in said


@pytest.mark.slow
def test_given_groups_leave_only_what_they_do_not_cover(random):
    frame = cases.people(random, 40, 12, 6, 0.3).assign(visit=lambda frame: frame.index // 3)
    assert said_of(frame, group="who") == []
    (said,) = said_of(frame, group="visit")
    assert "--group=who instead" in said
    twice = pd.concat([frame, frame.assign(who=frame.who + 40)])
    assert "50% of the rows are copies" in said_of(twice, group="who")[0]
    within = pd.concat([frame, frame]).drop(columns="visit").assign(row=random.permutation(960))
    assert "--ignore=row" in said_of(within, group="who")[0]


def test_an_ignored_column_is_named_and_quoted_for_the_shell(random):
    frame = cases.people(random, 40, 8, 6, 0.3).rename(columns={"who": "seen by; x"})
    (said,) = said_of(frame, ignore=["seen by; x"])
    assert "--group='seen by; x'." in said


@pytest.mark.slow
def test_a_person_in_both_files_is_found_by_a_column_that_the_model_does_not_take(random):
    frame = cases.shuffled(random, cases.people(random, 400, 3, 10, 0.8))
    frame["who"] = frame.who.map("P{}".format)
    schema = Schema(columns=tuple(Column(f"f{i}", False) for i in range(10)))

    def said(held_out, training):
        source, seen = (read_data(part, label="y", schema=schema) for part in (held_out, training))
        return said_of(source, [seen.train])

    (stop,) = said(frame[:50], frame[50:])
    assert "also in the training data" in stop
    assert "--group=who" in stop
    new = frame.drop_duplicates("who")[:50]
    assert said(new, frame[~frame.who.isin(new.who)]) == []


def test_the_seam_between_two_files_is_no_drift(random):
    frame = cases.gaussian(random, 800, 3)
    frame.loc[400:, "f2"] += 3
    assert "They drift: the values of 'f2'" in said_of(frame)[0]
    assert said_of(frame.assign(training=frame.index < 400)) == []


def test_an_ignored_copy_of_the_label_is_no_group(random):
    y = random.integers(25, size=500)
    frame = cases.table(random.normal(size=(25, 5))[y] + random.normal(size=(500, 5)), y)
    assert said_of(frame.assign(name=random.permutation(25)[y]), ignore=["name"]) == []


def test_noisy_copies_of_images_are_found(random):
    digits = load_digits()
    chosen = np.tile(random.permutation(1797)[:300], 3)
    x = np.kron(digits.images[chosen], np.ones((3, 3))) + random.normal(0, 3, (900, 24, 24))
    source = Source("images", Examples(x, digits.target[chosen]), None, 10, (24, 24, 1), None)
    assert "near-copies, typically 2 each" in said_of(source)[0]
    originals = Examples(x[:300], digits.target[chosen[:300]])
    assert said_of(dataclasses.replace(source, train=originals)) == []


def test_of_large_data_only_stretches_are_read_and_they_show_its_groups(random, monkeypatch):
    monkeypatch.setattr(reading, "_MOST_ROWS", 1024)
    source = read_data(cases.people(random, 1000, 4, 6, 0.2))
    assert len(reading.of_source(source, source.train)[0]) == 1024
    assert "--group=who" in said_of(source)[0]


@pytest.mark.filterwarnings("error")
def test_empty_constant_and_huge_columns_pass_quietly(random):
    columns = [np.full(80, MISSING), np.zeros(80), *random.uniform(-3e38, 3e38, (2, 80))]
    x, names = np.float32(columns).T, tuple(Column(name, False) for name in "abcd")
    for groups in (None, np.full(80, "one")):
        examples = Examples(x, np.float32(random.normal(size=80) * 1e37), groups)
        assert said_of(Source("odd", examples, None, 0, None, None, columns=names)) == []
