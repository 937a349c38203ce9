"""New Python processes that need not wait for TensorFlow's import.

Each is forked from a server that has imported TensorFlow and tf_keras, and has run nothing. So it
has its own devices and noise, and nothing of tfpacbayes or TensorFlow Probability. A test about
what happens during TensorFlow's import, or at the interpreter's exit, needs `subprocess` instead.
"""

import gc
import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tensorflow", "tf_keras"])
_TIMEOUT = 900


def python(*arguments, cwd=".", env=None):
    """Like `subprocess.run` of Python, with its output as text."""
    (done,) = together([env or os.environ], *arguments, cwd=cwd)
    return done


def output(*arguments):
    """What a program prints. It must succeed."""
    done = python(*arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def together(environments, *arguments, cwd="."):
    """Runs one program in each environment, all at once."""
    words = [str(argument) for argument in arguments]
    with tempfile.TemporaryDirectory() as folder:
        logs = [[Path(folder, f"{i}.{name}") for name in "12"] for i in range(len(environments))]
        processes = [
            _CONTEXT.Process(target=_run, args=(words, cwd, dict(environment), paths))
            for environment, paths in zip(environments, logs, strict=True)
        ]
        try:
            for process in processes:
                process.start()
            for process in processes:
                process.join(_TIMEOUT)
        finally:
            for process in processes:
                if process.is_alive():
                    process.kill()
        return [
            subprocess.CompletedProcess(words, process.exitcode, *map(Path.read_text, paths))
            for process, paths in zip(processes, logs, strict=True)
        ]


def _run(words, cwd, environment, logs):
    gc.freeze()
    for descriptor, path in enumerate(logs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    first, *rest = words
    if first == "-c":
        sys.argv = [first, *rest[1:]]
        exec(rest[0], {"__name__": "__main__"})
    elif first == "-m":
        sys.argv = rest
        runpy.run_module(rest[0], run_name="__main__")
    else:
        sys.argv = words
        runpy.run_path(first, run_name="__main__")
