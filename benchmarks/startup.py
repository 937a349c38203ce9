"""Commands that must not wait for TensorFlow, each in a new process."""

from __future__ import annotations

import functools
import subprocess
import sys
from pathlib import Path

from benchmarks.timing import race, spread, timed

_CERTIFICATE = Path(__file__).parents[1] / "saved_models/mnist/assets.extra/certificate.json"
_READ = "import sys, tfpacbayes as pb; print(pb.Certificate.from_json(open(sys.argv[1]).read()))"
_COMMANDS = {
    "--help": ["-m", "tfpacbayes.cli", "--help"],
    "reading a certificate": ["-c", _READ, str(_CERTIFICATE)],
}


def run(rounds: int) -> None:
    """Prints each command's seconds."""
    print("Starting")
    call = functools.partial(subprocess.run, check=True, capture_output=True)
    sides = {
        name: timed(functools.partial(call, [sys.executable, *arguments]))
        for name, arguments in _COMMANDS.items()
    }
    for name, seconds in race(sides, rounds).items():
        print(f"  {name:<48}{spread(seconds, ' s'):<46}under 1 s", flush=True)
