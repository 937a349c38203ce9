"""`monitor`, batch by batch."""

import concurrent.futures
import json
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import tfpacbayes as pb
from helpers import main, stored_table
from monitoring.shops import export, table

pytestmark = pytest.mark.slow

EARLIER = Path(__file__).parents[1] / "serving" / "format_1" / "table"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    frame = table(2000, 0)
    measures = [pb.Recall("shut"), pb.BalancedError(), pb.Slices(town=frame["town"])]
    return export(tmp_path_factory.mktemp("served"), [1, 1, 0], frame, measures=measures)


def test_a_zeroed_column_is_named_and_nothing_is_said_of_the_error(served, tmp_path):
    good, broken = (table(300, seed).drop(columns="fate") for seed in (1, 2))
    assert not pb.monitor(served, good, out=tmp_path / "out").alarm
    broken.assign(noise=0).to_csv(tmp_path / "new.csv", index=False)
    said = main("monitor", served, f"--data={tmp_path / 'new.csv'}", f"--out={tmp_path / 'out'}")
    assert "A change in the column 'noise': 100.0% were 0 in batch 2" in said
    assert said.count("A change") == 1
    assert "at most" not in said
    assert said.endswith("tfpacbayes: Alarm.\n")
    assert pb.monitor(served, table(50, 3), out=tmp_path / "out").alarm
    assert (tmp_path / "out" / "report.html").read_text("utf-8").count("<svg") == 2


def test_other_shares_of_the_predictions_show_where_each_column_is_as_before(served, tmp_path):
    frame = table(1500, 4).drop(columns="fate")
    frame["age"] = -frame["size"] + 0.01
    (change,) = pb.monitor(served, frame, out=tmp_path).changes
    assert change.startswith("A change in the predictions")


def test_the_bound_that_breaks_is_named_whatever_the_order(served, tmp_path):
    frame = table(1000, 5)
    frame.loc[frame["town"] == "<York>", "fate"] = table(1000, 5, flipped=0.3)["fate"]
    found = pb.monitor(served, frame, out=tmp_path / "a")
    assert "town=<York>" in found.broken_bounds[0]
    assert any("balanced error" in text for text in found.broken_bounds)
    assert "Bath" not in str(found.broken_bounds)
    assert not found.changes
    assert "<York>" not in found.report.read_text("utf-8")
    good = table(3000, 6)
    mistakes_first = np.argsort((good["size"] + good["age"] > 0) == (good["fate"] == "shut"))
    assert not pb.monitor(served, good.iloc[mistakes_first], out=tmp_path / "b").alarm


def test_a_batch_counts_once_however_it_comes_again(served, tmp_path):
    frame, out = table(200, 7), tmp_path / "out"

    def counts(rows):
        status = pb.monitor(served, rows, out=out)
        return status.count, status.labelled

    assert counts(frame.drop(columns="fate")) == (200, 0)
    assert counts(frame.assign(fate=frame["fate"][:50])) == (200, 50)
    assert counts(frame.iloc[[*range(200), *range(200)]]) == (200, 200)
    before = (out / "monitor.json").read_bytes()
    frame.iloc[::-1, ::-1].to_csv(tmp_path / "again.csv", sep=";", decimal=",", index=False)
    assert counts(tmp_path / "again.csv") == (200, 200)
    assert (out / "monitor.json").read_bytes() == before


def test_the_certified_data_does_not_count_and_hides_no_change(served, tmp_path):
    original = table(2000, 0)
    status = pb.monitor(served, original, out=tmp_path / "alone")
    assert (status.count, status.labelled) == (0, 0)
    assert "2,000 rows are the data" in str(status)
    grown = pd.concat([original, table(150, 16, flipped=0.3)])
    status = pb.monitor(served, grown, out=tmp_path / "grown")
    assert (status.labelled, status.alarm) == (150, True)
    assert "use a new folder" in str(status)


def test_calls_at_once_and_a_kill_lose_nothing(served, tmp_path):
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda seed: pb.monitor(served, table(20, seed), out=tmp_path), (8, 9, 10)))
    with mock.patch("os.fsync", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        pb.monitor(served, table(20, 11), out=tmp_path)
    assert pb.monitor(served, table(20, 11), out=tmp_path).labelled == 80


def test_a_folder_that_is_not_its_own_is_left_alone(served, tmp_path):
    frame, state = table(20, 12), tmp_path / "monitor.json"
    pb.monitor(served, frame, out=tmp_path)
    stored = json.loads(state.read_text())
    for change, words in [({"format_version": 2}, "Upgrade"), ({"batches": []}, "damaged")]:
        state.write_text(json.dumps({**stored, **change}))
        with pytest.raises(ValueError, match=words):
            pb.monitor(served, frame, out=tmp_path)
    state.write_text(json.dumps(stored))
    with pytest.raises(ValueError, match="another export"):
        pb.monitor(EARLIER, *stored_table(), out=tmp_path)
    state.unlink()
    with pytest.raises(FileExistsError, match="folder of its own"):
        pb.monitor(served, frame, out=tmp_path)
    assert "needs --out" in main("monitor", served, "--data=new.csv")


def test_an_earlier_releases_export_takes_its_first_batch_as_the_reference(tmp_path):
    old, (frame, _) = EARLIER, stored_table()
    assert "compared with this one" in pb.monitor(old, frame[:200], out=tmp_path).notes[1]
    found = pb.monitor(old, frame[200:300].assign(kind="ash"), out=tmp_path)
    assert any("the column 'kind'" in change for change in found.changes)


def test_groups_count_once_each(tmp_path):
    frame = table(600, 13).assign(chain=np.arange(600) // 3)
    served = export(tmp_path / "model", [1, 1, 0], frame, groups=frame["chain"], with_source=False)
    new = table(600, 14).assign(chain=np.r_[np.zeros(400, int), np.arange(200) // 2 + 1])
    new.loc[:399, "fate"] = table(600, 14, flipped=1)["fate"]
    status = pb.monitor(served, new, out=tmp_path / "out")
    assert (status.alarm, status.labelled) == (False, 101)
    assert pb.monitor(served, table(50, 15).assign(chain=0), out=tmp_path / "out").labelled == 101
    with pytest.raises(pb.DataError, match="--group"):
        pb.monitor(served, table(50, 15), out=tmp_path / "out")
