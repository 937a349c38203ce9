"""Real processes that talk over the loopback interface."""

import json
import os
import socket
from pathlib import Path

import pytest

import processes
import tfpacbayes as pb

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def run_together(role, folder, environments):
    shared = {key: value for key, value in os.environ.items() if "proxy" not in key.lower()}
    shared["TF_NUM_INTEROP_THREADS"] = "4"  # A collective operation waits in a thread.
    each = [shared | environment for environment in environments]
    done = processes.together(each, HERE / "worker.py", role, folder)
    assert [one.returncode for one in done] == [0] * len(done), [one.stderr[-3000:] for one in done]


def test_two_workers_train_one_posterior(tmp_path):
    cluster = {"worker": [f"127.0.0.1:{free_port()}" for _ in range(2)]}
    tasks = ({"cluster": cluster, "task": {"type": "worker", "index": i}} for i in range(2))
    run_together("train", tmp_path, [{"TF_CONFIG": json.dumps(task)} for task in tasks])
    first, second = (json.loads((tmp_path / f"{i}.json").read_text()) for i in range(2))
    # The gradient of KL / lambda, where KL = offset^2 / (2 stddev^2): once, not once a replica.
    assert first["kl_step"] == second["kl_step"] == pytest.approx([1 / 0.5**2 / 100] * 4, rel=1e-4)
    assert first["noisy"] != second["noisy"]
    certificate = pb.load(tmp_path / "model")[1]
    assert first["kl"] == second["kl"] == pytest.approx(certificate.kl, rel=1e-3)
    assert first["kl_over_n"] == pytest.approx(certificate.kl / 512, rel=0.2)
    assert certificate.error_bound < 0.5


def test_a_chief_certifies_what_its_mirrored_workers_found(tmp_path):
    oracle = {"KERASTUNER_ORACLE_IP": "127.0.0.1", "KERASTUNER_ORACLE_PORT": str(free_port())}
    names = ("chief", "tuner0", "tuner1")
    run_together("search", tmp_path, [{**oracle, "KERASTUNER_TUNER_ID": name} for name in names])
    trials = json.loads((tmp_path / "trials.json").read_text())
    assert sorted(bool(trial["failure"]) for trial in trials) == [False, False, True, True]
    certificate = pb.load(tmp_path / "model")[1]
    assert certificate.candidates == 2
    assert certificate.error_bound < 0.5
