import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tfpacbayes as pb
from tfpacbayes import cli

RANDOM = np.random.default_rng(0)
Y = RANDOM.integers(0, 2, 1000)
TABLE = pd.DataFrame(
    {
        "id": RANDOM.permutation(1000),
        "region": RANDOM.choice(["north", "south"], 1000),
        "truth": Y == 1,
        "guess": np.where(RANDOM.random(1000) < 0.9, Y, 1 - Y) * 1.0,
    }
)
CERTIFY = ["certify", "--data=rows.csv", "--label=truth", "--prediction=guess"]


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli.commands.quiet, "silence", lambda: None)

    def run(*words, table=TABLE):
        table.to_csv("rows.csv", index=False)
        with pytest.raises(SystemExit) as stopped:
            cli.main(["tfpacbayes", *words])
        return stopped.value.code, "".join(capsys.readouterr())

    return run


def test_a_table_gives_a_short_summary_and_a_certificate_that_verifies(command, tmp_path):
    status, said = command(*CERTIFY, "--out=a", "--max_error=0.2")
    assert (status, said.split()[0]) == (0, "Passed.")
    assert len(said.splitlines()) <= 13
    assert "never saw these examples" in said
    assert "Clopper" not in said
    assert "Clopper" in command(*CERTIFY, "--out=a", "--evidence")[1]
    assert "never saw these examples" in (tmp_path / "a" / "report.html").read_text("utf-8")
    wrong = (TABLE.guess != Y).sum()
    bound = stats.beta.isf(0.05 * 0.8, wrong + 1, 1000 - wrong)
    assert pb.verify("a", "rows.csv").error_bound == pytest.approx(bound)

    assert "Verified, without the data" in command("verify", "a/certificate.json")[1]
    assert "measured again" in command("verify", "a", "--data=rows.csv", table=TABLE[::-1])[1]
    status, said = command("verify", "a", "--data=rows.csv", table=TABLE.assign(guess=Y))
    assert (status, "not the predictions" in said) == (1, True)
    status, said = command(*CERTIFY, "--out=a", "--max_error=0.01")
    assert (status, said.startswith("Not passed.")) == (1, True)


@pytest.mark.parametrize("columns", [list(TABLE), ["truth", "guess"]])
def test_another_model_on_the_same_rows_is_another_attempt(command, columns):
    table = TABLE[columns].sort_values("truth")
    command(*CERTIFY, "--out=a", table=table)
    assert command(*CERTIFY, "--out=b", table=table.assign(guess=np.nan))[0] == 1  # No attempt.
    assert "attempt 2" in command(*CERTIFY, "--out=b", table=table.assign(guess=Y))[1]
    command(*CERTIFY, "--out=c", table=table[::-1])
    assert [pb.verify(out).delta_share for out in "abc"] == [0.8, 0.1, 0.8]


def test_copies_and_groups_are_refused_and_many_classes_are_not(command):
    assert "50% of the rows are copies" in command(*CERTIFY, table=pd.concat([TABLE] * 2))[1]
    patient = np.arange(1000) // 10
    visits = TABLE.assign(id=patient, guess=np.where(patient % 7, Y, 1 - Y))
    assert "--group=id" in command(*CERTIFY, table=visits)[1]
    assert "of 100 counted groups" in command(*CERTIFY, "--group=id", table=visits)[1]
    assert pb.verify("runs/rows", "rows.csv").grouped
    y = RANDOM.integers(0, 26, 1000)
    letters = TABLE.assign(truth=y, guess=np.where(TABLE.guess == Y, y, 0), other=y)
    assert command(*CERTIFY, table=letters)[0] == 0


def test_a_regression_with_decimal_commas(command):
    y = RANDOM.normal(size=1000).round(2)
    values = pd.DataFrame({"truth": y, "guess": y + 0.5 * (np.arange(1000) % 50 == 0)})
    values = values.map(lambda value: f"{value:.2f}".replace(".", ","))
    assert "erred on 2.00%" in command(*CERTIFY, "--regression", "--tolerance=0.4", table=values)[1]


@pytest.mark.slow
def test_neither_command_imports_tensorflow(tmp_path):
    TABLE.to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "costs.csv").write_text("true,predicted,cost\nTrue,False,5\n")
    goals = ["--slices=region", "--costs=costs.csv", "--measures=recall"]
    for words in ([*CERTIFY, *goals], ["verify", "runs/rows", "--data=rows.csv"]):
        program = [sys.executable, "-X", "importtime", "-m", "tfpacbayes.cli", *words]
        done = subprocess.run(program, capture_output=True, text=True, cwd=tmp_path, check=True)
        assert "A prediction costs at most" in done.stdout or "more bounds" in done.stdout
        assert " tensorflow\n" not in done.stderr


def test_the_certificate_of_an_export_is_not_overwritten(command, tmp_path):
    (tmp_path / "model").mkdir()
    for name in ("saved_model.pb", "certificate.json"):
        (tmp_path / "model" / name).write_text("kept")
    status, said = command(*CERTIFY, "--out=model")
    assert (status, "holds an export" in said) == (1, True)
    assert (tmp_path / "model" / "certificate.json").read_text() == "kept"


def test_a_measure_that_is_no_word_is_refused_in_words():
    with pytest.raises(ValueError, match="recall"):
        pb.pipeline.run(TABLE, measures=[pb.Recall()])
