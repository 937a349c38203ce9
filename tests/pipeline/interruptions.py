"""Runs one pipeline in processes that are killed, whose writes fail, or that race each other.

It forks before TensorFlow starts its threads, which spares an import for each process.
"""

import errno
import json
import os
import signal
import sys
from pathlib import Path

import tfpacbayes as pb
import tfpacbayes.complexity.scan
import tfpacbayes.report.page
import tfpacbayes.serving.verify
import tfpacbayes.tuning.tuner
from small_recipe import SOURCE, Small
from tfpacbayes import storage
from tfpacbayes.digests import folder_digests

# Each is part of the path of a folder that is written, but not yet recorded or renamed.
PLACES = (
    "ExampleGen", "Validator", "Tuner/*/search/*/*/epoch_2", "Trainer/*/*/epoch_2", "Certifier",
    "Evaluator", ".scratch/.1.", ".scratch/.model.",
)  # fmt: skip


def start(out, place=None, fault=None):
    if process := os.fork():
        return process
    flush = storage.flush

    def interrupted(folder):
        if any(path.match(f"{place}*") for path in (folder, *folder.parents)):
            fault()
        flush(folder)

    if place:
        storage.flush = interrupted
    try:
        pb.pipeline.run(SOURCE, Small(), out=out, trials=1)
    except OSError:
        os._exit(errno.ENOSPC)
    os._exit(0)


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def fail():
    raise OSError(errno.ENOSPC, "No space left on device")


def wait(process):
    return os.waitstatus_to_exitcode(os.waitpid(process, 0)[1])


def main(out):
    events = []
    for place in PLACES:
        for fault in (fail, kill):
            status = wait(start(out / "broken", place, fault))
            served = [*out.glob("broken/serving/*"), *out.glob("broken/model")]
            whole = [len(folder_digests(folder)) for folder in served]
            events.append([place, status, whole])
    events.append(["end", wait(start(out / "broken")), []])
    events += [["race", wait(process), []] for process in [start(out / "raced") for _ in range(2)]]
    (out / "events.json").write_text(json.dumps(events))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
