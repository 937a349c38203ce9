"""One group under two spellings must not count as two."""

import string

import numpy as np
import pandas as pd
import pytest

import tfpacbayes as pb
from helpers import blobs, certify, fit, learn_prior, main, mlp
from tfpacbayes.data.groups import group_ids

OTHERS = [f"P{number:02}" for number in range(2, 40)]
BASE_62 = string.digits + string.ascii_letters
X, Y = blobs()
GROUPS = np.array([f"P{row % 30:02}" for row in range(len(Y))])
MISSPELLED = np.where(np.arange(len(Y)) == 1, "p01", GROUPS)


def refused(first="P01", second="p01"):
    return pytest.raises(pb.CertificationError, match=f"'{first}' and '{second}' differ only")


def random_names(count, length, alphabet=BASE_62, seed=0):
    letters = np.random.default_rng(seed).choice(list(alphabet), (count, length))
    return sorted({"".join(row) for row in letters})


@pytest.mark.parametrize(
    "pair",
    [
        ("P01", "p01"),
        ("007", 7),
        ("P001", "P1"),
        ("Ann  Lee", "Ann Lee"),
        ("Ann Lee", "Ann\u00a0Lee"),
        ("P-01", "P01"),
        ("P-01", "P_01"),
        ("P01", "\uff30\uff10\uff11"),
        ("P01", "P01\u200b"),
        ("Jose", "Jos\u00e9"),
        ("STRASSE", "Stra\u00dfe"),
    ],
)
def test_two_spellings_are_refused_and_both_remedies_work(pair):
    names = np.array([*pair, *OTHERS], object)
    with pytest.raises(pb.CertificationError, match="differ only in their spelling") as refusal:
        group_ids(names)
    assert all(repr(str(name)) in str(refusal.value) for name in pair)
    assert len(set(group_ids(pd.factorize(names)[0]))) == 40
    assert len(set(group_ids([pair[0], pair[0], *OTHERS]))) == 39


@pytest.mark.parametrize("pair", [(" P01 ", "P01"), ("Jose\u0301", "Jos\u00e9"), ("7.0", 7)])
def test_forms_that_cannot_mean_two_groups_are_one(pair):
    assert len(set(group_ids(np.array(pair, object)))) == 1


@pytest.mark.parametrize(
    "pair",
    [("1-12", "11-2"), ("1_12", "112"), (1.05, 1.5), (-1, 1), (10, 100), ("A+", "A-"), ("A", "A-")],
)
def test_other_names_stay_apart(pair):
    assert len(set(group_ids([*map(str, pair), *OTHERS]))) == 40


@pytest.mark.parametrize(
    "names",
    [
        random_names(300, 2),
        random_names(3000, 3),
        random_names(5000, 4),
        random_names(5000, 4, "0123456789abcdef"),
        [f"0015Gv{a}{b}" for a in BASE_62[5:45] for b in BASE_62],
    ],
    ids=["2", "3", "4", "hex", "counter"],
)
def test_identifiers_that_collide_by_chance_are_let_through(names):
    assert len(set(group_ids(names))) == len(names)


@pytest.mark.parametrize(
    "names",
    [
        random_names(2000, 11),
        [f"{letter}{number:02}" for letter in string.ascii_uppercase for number in range(100)],
        [f"patient{letter}{number}" for letter in string.ascii_uppercase for number in range(10)],
    ],
    ids=["long", "dense", "camel"],
)
def test_one_slip_is_found_where_chance_does_not_explain_it(names):
    with refused(names[700 % len(names)], names[700 % len(names)].lower()):
        group_ids([*names, names[700 % len(names)].lower()])


@pytest.mark.slow
def test_training_and_certifying_refuse_them(tmp_path):
    model = pb.convert(mlp(), seed=0)
    frame = pd.DataFrame(X, columns=list("abcd")).assign(patient=MISSPELLED)
    for use in (
        lambda: learn_prior(mlp(), X, Y, groups=MISSPELLED),
        lambda: fit(model, X, Y, groups=MISSPELLED),
        lambda: certify(model, frame, Y, groups="patient"),
        lambda: pb.certify_holdout(mlp(), X, Y, groups=MISSPELLED),
    ):
        with refused():
            use()
    frame.assign(label=Y).to_csv(tmp_path / "t.csv", index=False)
    printed = main("run", f"--data={tmp_path}/t.csv", "--group=patient", f"--out={tmp_path}/out")
    assert "'P01' and 'p01' differ only" in printed
    assert not list(tmp_path.glob("out/**/*.keras"))


@pytest.mark.slow
def test_a_stored_certificate_that_counted_both_verifies_with_a_warning(tmp_path, monkeypatch):
    net = mlp()
    with monkeypatch.context() as as_released:
        as_released.setattr("tfpacbayes.data.groups.two_spellings", lambda names: None)
        certificate = pb.certify_holdout(net, X, Y, groups=MISSPELLED)
    pb.export(net, certificate, tmp_path)
    with pytest.warns(UserWarning, match="may be false. The groups 'P01' and 'p01'"):
        assert pb.verify(tmp_path, X, Y, groups=MISSPELLED).sample_size == 31


@pytest.mark.slow
def test_held_out_and_training_groups_are_compared_by_spelling():
    net = mlp()
    assert pb.certify_holdout(net, X, Y, groups=GROUPS, training_groups=["P30"]).sample_size == 30
    with refused("P01", "p1"):
        pb.certify_holdout(net, X, Y, groups=GROUPS, training_groups=["P30", "p1"])
