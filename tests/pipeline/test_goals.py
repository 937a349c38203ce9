"""Groups, targets and regression from the shell: what is asked for is certified and gated."""

import json
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from scipy import special

import tfpacbayes as pb
from helpers import main
from tfpacbayes.cli import arguments

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(900, 2)).round(4), columns=["a", "b"]).assign(
    patient=np.arange(900) // 3, sex=RNG.choice(["f", "m"], 900)
)
TABLE["sick"] = RNG.random(900) < special.expit(3 * TABLE.a - 2)
TABLE["level"] = (3 * TABLE.a - 2 + RNG.normal(size=900)).round(3)
SICK = ("--data=table.csv", "--label=sick", "--ignore=level,sex", "--group=patient")
LEVEL = ("--data=table.csv", "--label=level", "--ignore=sick,sex", "--group=patient")


@pytest.fixture
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    net.set_weights([np.float32([[3], [0]]), np.float32([-2])])
    net.save("net.keras")
    TABLE.to_csv("table.csv", index=False)


def pushed():
    return json.loads(Path("runs/table/model/assets.extra/certificate.json").read_text("utf-8"))


@pytest.mark.slow
@pytest.mark.usefixtures("_files")
def test_targets_gate_and_verify_reads_groups_and_slices():
    certify = ("certify", "net.keras", *SICK, "--min_recall=true:70%", "--slices=sex")
    missed = main(*certify, "--min_precision=True:0.95")
    assert "misses the target of 95%" in missed
    assert "better model" in missed
    assert not Path("runs/table/model").exists()
    assert "Pushed" in main(*certify)
    stored = pushed()
    assert (stored["sample_size"], stored["delta_share"]) == (300, 0.1)
    asked = [(guarantee["measure"], guarantee["of"]) for guarantee in stored["guarantees"]]
    assert asked[:2] == [("recall", "True"), ("precision", "True")]
    assert asked[2:] == [("slice_error", "sex=f"), ("slice_error", "sex=m")]
    assert "measured again" in main("verify", "runs/table/model", *SICK)
    assert "--group" in main("verify", "runs/table/model", *SICK[:2], "--ignore=level,sex,patient")


@pytest.mark.slow
@pytest.mark.usefixtures("_files")
def test_a_table_of_costs_sets_the_rule():
    Path("costs.csv").write_text("true;predicted;cost\nTrue;False;4,5\n")
    assert "A prediction costs at most" in main("certify", "net.keras", *SICK, "--costs=costs.csv")
    assert pushed()["decision"]["costs"] == [[0, 1], [4.5, 0]]
    Path("costs.csv").write_text("x,True,False\nTrue,0,1\nFalse,1,0\n")
    assert "true, predicted and cost" in main("certify", "net.keras", *SICK, "--costs=costs.csv")


@pytest.mark.slow
@pytest.mark.usefixtures("_files", "brief_training")
def test_a_regression_is_learned_by_group_and_holds_on_new_data():
    summary = main("run", *LEVEL, "--regression", "--max_error=0.2", "--clip=5")
    stored = pushed()
    assert (stored["error_bound"], stored["theorem"], stored["classes"]) == (0.2, "betting", 0)
    assert "absolute error, clipped at 5" in summary
    assert "Predicted against true values" in Path("runs/table/report.html").read_text("utf-8")
    new = pd.DataFrame(np.random.default_rng(1).normal(size=(4000, 2)), columns=["a", "b"])
    truth = 3 * new.a - 2 + np.random.default_rng(2).normal(size=4000)
    misses = np.abs(np.asarray(pb.predict("runs/table/model", new)) - truth)
    assert 0.05 < np.mean(misses > stored["guarantees"][0]["of"]) < 0.2
    assert "measured again" in main("verify", "runs/table/model", *LEVEL)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--min_recall=0.8", "CLASS:SHARE"),
        ("--min_recall=a:80", "between 0 and 1"),
        ("--abstain", "needs --max_error"),
        ("--abstain --max_error=0.1 --min_recall=a:0.5", "one threshold"),
        ("--tolerance=3", "Add --regression"),
        ("--regression --tolerance=-1", "above 0"),
        ("--regression --measures=recall", "no classes"),
        ("--measures=f1", "worst_class"),
    ],
)
def test_goals_that_make_no_sense_are_bad_usage(flags, message):
    with pytest.raises(arguments.app.UsageError, match=message):
        arguments.parse(["tfpacbayes", "run", *flags.split()])
