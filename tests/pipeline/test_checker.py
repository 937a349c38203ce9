"""A run stops before it trains on doubtful data, and stores the word that lets it go on."""

import html
import importlib.util
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tf_keras

import tfpacbayes as pb
from benchmarks import independence_cases as cases
from helpers import blobs, main
from small_recipe import SOURCE, Small

PEOPLE = cases.people(np.random.default_rng(0), 40, 8, 6, 0.3)
X, Y = blobs(200)
TABLE = pd.DataFrame(X, columns=list("abcd")).assign(y=Y)
SPELLINGS = ["pP"[row % 2] + str(who) for row, who in enumerate(PEOPLE["who"])]
NOTES = [f"Case {row} was passed on after {row % 7} reminders" for row in range(200)]


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_linear(inputs, classes=2):
    net = tf_keras.Sequential([tf_keras.Input((inputs,)), tf_keras.layers.Dense(classes)])
    net.set_weights([np.eye(inputs, classes), np.zeros(classes)])
    net.save("net.keras")


def stages_run():
    return {path.parent.parent.name for path in Path().glob("out/artifacts/*/*/artifact.json")}


def in_one_line(text):
    return " ".join(text.split())


@pytest.mark.parametrize(
    ("table", "options", "remedy"),
    [
        (PEOPLE, {}, "--group=who"),
        (PEOPLE.assign(who=SPELLINGS), {"group": "who"}, "'P0' and 'p0'"),
        (TABLE.assign(outcome=7 - Y), {}, "--use=outcome"),
        (TABLE.assign(note=np.where(Y == 1, NOTES, "")), {"text": ["note"]}, "--use=note"),
    ],
    ids=["groups", "spellings", "leak", "text"],
)
def test_a_run_stops_before_it_trains(table, options, remedy):
    with pytest.raises(pb.CertificationError, match=remedy):
        pb.pipeline.run(table, out="out", **options)
    assert not stages_run()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flag", "declared"),
    [
        ("--independent", "the rows are independent, although"),
        ("--categorical=who", "the same values of 'who'"),
    ],
)
def test_a_declaration_travels_with_the_export_and_leads_the_report(flag, declared):
    save_linear(6)
    PEOPLE.to_csv("t.csv", index=False)
    command = ("certify", "net.keras", "--data=t.csv", "--ignore=who", "--out=out")
    assert "--group=who" in main(*command)
    assert not Path("out/model").exists()
    assert "rests on what you declared" in main(*command, flag)
    certificate = pb.verify("out/model")
    assert (certificate.independent, certificate.delta_share) == (flag == "--independent", 0.8)
    trusted = main("verify", "out/model").split("Taken on trust:")[1]
    assert declared in in_one_line(trusted)
    assert "not checked: pass --data" in in_one_line(trusted)
    page = html.unescape(Path("out/report.html").read_text("utf-8")).split("<body")[1]
    assert page.index(declared) < page.index("at most")


@pytest.mark.slow
def test_values_may_recur_in_a_column_that_the_users_network_takes_as_numbers():
    save_linear(7)
    PEOPLE.rename(columns={"who": "region"}).to_csv("t.csv", index=False)
    command = ("certify", "net.keras", "--data=t.csv", "--out=out")
    assert "--categorical=region" in main(*command)
    assert "Pushed to" in main(*command, "--categorical=region")


@pytest.mark.slow
def test_relatives_in_the_training_file_are_refused_until_whole_groups_are_held_out():
    save_linear(6)
    people = cases.people(np.random.default_rng(0), 300, 2, 6, 0.02)
    firsts = ~people["who"].duplicated()
    people[firsts].to_csv("train.csv", index=False)
    people[~firsts].to_csv("held.csv", index=False)
    command = ("certify", "net.keras", "--data=held.csv", "--train_data=train.csv", "--out=out")
    assert "--group" in main(*command, "--ignore=who")
    assert not Path("out/model").exists()
    people[people["who"] % 2 == 0].to_csv("train.csv", index=False)
    people[people["who"] % 2 == 1].to_csv("held.csv", index=False)
    assert "Pushed to" in main(*command, "--group=who")


@pytest.mark.slow
def test_drift_stops_nothing_and_is_stated():
    table = cases.DEPENDENT["an input drifts"][1](np.random.default_rng(0))
    save_linear(table.shape[1] - 1)
    table.to_csv("t.csv", index=False)
    assert "Pushed to" in main("certify", "net.keras", "--data=t.csv", "--out=out")
    assumed = " ".join(pb.verify("out/model").assumptions)
    assert "mixture" in assumed
    assert "do not drift" not in assumed


@pytest.mark.slow
@pytest.mark.usefixtures("brief_training")
def test_an_identifier_is_left_out_of_a_default_model_and_refused_for_the_users():
    table = TABLE.assign(account=[f"AC{7919 * row}" for row in range(200)])
    result = pb.pipeline.run(table, method="holdout", out="out")
    assert [column.name for column in pb.load(result.pushed)[0].schema.columns] == list("abcd")
    assert "--use=account" in str(result)
    assert pb.verify(result.pushed, table.drop(columns="y"), Y) == result.certificate

    save_linear(5, classes=3)
    TABLE.assign(row_id=range(200)).to_csv("t.csv", index=False)
    command = ("certify", "net.keras", "--data=t.csv", "--out=own")
    assert "--ignore=row_id" in main(*command)
    assert "Pushed to" in main(*command, "--use=row_id")


class Forgetful(Small):
    def certify(self, model, x, y, **options):
        return model, pb.certify(model, x, y, draws=1)


@pytest.mark.slow
def test_a_recipe_cannot_drop_a_declaration():
    with pytest.raises(pb.CertificationError, match="Pass its options on"):
        pb.pipeline.run(SOURCE, Forgetful(epochs=1), independent=True, out="out")


def test_an_encoder_in_a_folder_needs_a_declaration(tmp_path):
    if not importlib.util.find_spec("keras_hub"):
        pytest.skip("needs the extra `encoders`")
    (tmp_path / "mine").mkdir()
    assert "--fitted_elsewhere" in main("run", "--encoder=mine")
    assert "no config.json" in main("run", "--encoder=mine", "--fitted_elsewhere")
