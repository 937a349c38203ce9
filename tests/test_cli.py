import gzip
import os
import re
import struct
import subprocess
import sys

import numpy as np
import pytest
from sklearn.datasets import load_digits

import processes
import tfpacbayes as pb

pytestmark = pytest.mark.slow


def command(*arguments, cwd=None):
    environment = {k: v for k, v in os.environ.items() if k != "TF_CPP_MIN_LOG_LEVEL"}
    program = [sys.executable, "-m", "tfpacbayes.cli", *map(str, arguments)]
    return subprocess.run(program, capture_output=True, text=True, env=environment, cwd=cwd)


def forked_command(*arguments, cwd="."):
    """Quicker, but blind to what TensorFlow prints as it is imported."""
    return processes.python("-m", "tfpacbayes.cli", *arguments, cwd=cwd)


def test_run_and_verify_on_digits(tmp_path):
    result = command("run", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    stages = "Checker ExampleGen Validator Tuner Trainer Certifier Observer Evaluator Reporter"
    assert result.stderr.splitlines() == [f"Running {name}" for name in stages.split()]
    export = tmp_path / "runs" / "digits" / "model"
    certificate = pb.verify(export, *load_digits(return_X_y=True))
    assert certificate.error_bound <= 0.04
    assert result.stdout.startswith("Pushed without a gate.")
    assert certificate.claim() in " ".join(result.stdout.split())
    assert len(result.stdout.splitlines()) <= 12

    program = [sys.executable, "-X", "importtime", "-m", "tfpacbayes.cli", "run"]
    again = subprocess.run(program, capture_output=True, text=True, cwd=tmp_path, check=True)
    assert again.stdout == result.stdout
    assert not re.search("Running|tensorflow|keras_tuner|matplotlib", again.stderr)

    refused = command("run", "--max_error=0.01", "--evidence", cwd=tmp_path)
    assert (refused.returncode, refused.stdout.startswith(f"Not pushed.\n\n{certificate}")) == (
        1,
        True,
    )
    assert re.search(r"Not pushed. The error bound of .*% is above the limit of 1%", refused.stderr)

    verified = command("verify", export)
    assert (verified.returncode, verified.stderr) == (0, "")
    assert "were not checked" in verified.stdout


def write_idx(path, array):
    header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
    path.write_bytes(gzip.compress(header + array.astype(np.uint8).tobytes()))


def test_run_and_verify_on_an_idx_folder(tmp_path):
    digits = load_digits()
    for name, rows in (("train", slice(400)), ("t10k", slice(400, 500))):
        write_idx(tmp_path / f"{name}-images-idx3-ubyte.gz", digits.images[rows] * 15)
        write_idx(tmp_path / f"{name}-labels-idx1-ubyte.gz", digits.target[rows])
    result = forked_command("run", f"--data={tmp_path}", "--out", tmp_path / "out")
    assert result.returncode == 0, result.stderr
    assert re.search(r"the error on the test set is \d", result.stdout)

    verified = forked_command("verify", tmp_path / "out" / "model", f"--data={tmp_path}")
    assert verified.returncode == 0, verified.stderr
    assert "measured again" in verified.stdout

    (tmp_path / "out" / "model" / "saved_model.pb").write_bytes(b"")
    damaged = forked_command("verify", tmp_path / "out" / "model")
    assert (damaged.returncode, damaged.stdout) == (1, "")
    assert re.fullmatch(r"tfpacbayes: The export at .* is damaged.*\n", damaged.stderr)


def test_analyze(tmp_path):
    result = command("analyze", "--architectures=linear", "--centered", f"--out={tmp_path}")
    assert (result.returncode, result.stderr) == (0, "")
    assert re.search(
        r"(?s)around each network's weights.*linear .*not a certificate", result.stdout
    )
    assert (tmp_path / "analysis" / "scales.png").exists()


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "Expected one of the commands"),
        (["train"], 2, "received 'train'"),
        (["run", "digits"], 2, "only flags"),
        (["run", "--bogus"], 2, "bogus"),
        (["run", "--seed=x"], 2, "seed"),
        (["run", "--data="], 2, "--data is empty"),
        (["run", "--max_error=5"], 2, "0.05 for 5%"),
        (["run", "--trials=-1"], 2, "trials"),
        (["run", "--method=svm"], 2, "spike-and-slab"),
        (["certify"], 2, "one .keras file"),
        (["certify", "net.keras"], 2, "needs --data"),
        (["certify", "net.keras", "--data=digits"], 1, "no file net.keras"),
        (["certify", "net.keras", "--data=a.csv", "--prediction=p"], 2, "only flags"),
        (["certify", "--data=a.csv", "--prediction=p"], 1, "no table 'a.csv'"),
        (["verify"], 2, "folder of one export"),
        (["verify", "model", "--out=x"], 2, "does not take --out"),
        (["run", "--data=absent"], 1, "no data set, file or folder called 'absent'"),
    ],
)
def test_mistakes_get_one_message_and_the_right_status(arguments, status, message, tmp_path):
    result = forked_command(*arguments, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (status, "")
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert not list(tmp_path.iterdir())


def test_help_does_not_import_tensorflow():
    program = [sys.executable, "-X", "importtime", "-m", "tfpacbayes.cli", "--help"]
    result = subprocess.run(program, capture_output=True, text=True, check=True)
    assert "tfpacbayes verify EXPORT" in result.stdout
    assert "absl" in result.stderr
    assert "tensorflow" not in result.stderr


def test_every_public_name_resolves():
    assert all(getattr(pb, name) for name in pb.__all__)
    assert not hasattr(pb, "absent")
