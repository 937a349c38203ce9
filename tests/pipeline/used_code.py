"""Checks the cache's idea of what each stage depends on against the code that it really calls."""

import contextlib
import sys
import traceback
from pathlib import Path
from unittest import mock

import tfpacbayes
from tfpacbayes.pipeline import runner, stage_code

PACKAGE = f"{Path(tfpacbayes.__file__).parent}/"
# These only hand a stage its inputs and settings, which are in its key anyway.
PLUMBING = {f"pipeline/{name}.py" for name in ("quiet", "runner", "shared_stages", "stages")}


@contextlib.contextmanager
def checking_the_code_of_stages():
    produce, called = runner._produce, set()

    def watched(folder, make, origin, resumes):
        known = set()

        def note(frame, *_):
            path = frame.f_code.co_filename
            if path not in known and not (path.startswith(PACKAGE) and is_importing(frame)):
                known.add(path)

        earlier = sys.gettrace()
        sys.settrace(note)
        try:
            return produce(folder, make, origin, resumes)
        finally:
            sys.settrace(earlier)
            ours = {path.removeprefix(PACKAGE) for path in known if path.startswith(PACKAGE)}
            called.update((origin["stage"], path) for path in ours - PLUMBING)

    with mock.patch.object(runner, "_produce", watched):
        yield
    assert ("Trainer", "training/loss.py") in called
    missed = sorted(use for use in called if not stage_code.depends_on(*use))
    assert not missed, f"pipeline/stage_code.py says that these stages do not use them: {missed}"


def is_importing(frame):
    return any(f.f_code.co_name == "_find_and_load" for f, _ in traceback.walk_stack(frame))
