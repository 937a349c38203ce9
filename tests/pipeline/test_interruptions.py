import errno
import json
import signal
import sys
from pathlib import Path

import pytest

import processes
import tfpacbayes as pb
from tfpacbayes.digests import folder_digests

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork and SIGKILL")
def test_a_run_survives_kills_failed_writes_and_a_rival(tmp_path):
    result = processes.python(HERE / "interruptions.py", tmp_path)
    assert result.returncode == 0, result.stderr
    events = json.loads((tmp_path / "events.json").read_text())
    assert [status for _, status, _ in events] == [errno.ENOSPC, -signal.SIGKILL] * 8 + [0] * 3

    broken, raced = tmp_path / "broken", tmp_path / "raced"
    whole = len(folder_digests(broken / "model"))
    assert {count for *_, counts in events for count in counts} == {whole}
    # Equal posteriors show that the weights, Adam's state and its schedule were all restored.
    assert pb.load(broken / "serving" / "1")[1] == pb.load(raced / "serving" / "1")[1]
    assert len(list(broken.glob("artifacts/Trainer/*/posterior-*/logs/train/*"))) == 3

    assert "Waiting for another run" in result.stderr
    assert [path.name for path in (raced / "serving").iterdir()] == ["1"]
    runs = [json.loads(path.read_text())["stages"] for path in sorted(raced.glob("lineage/*"))]
    assert [{stage["reused"] for stage in stages} for stages in runs] == [{False}, {True}]
