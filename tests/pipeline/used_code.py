"""Checks the cache's idea of what each stage depends on against the code that it really calls."""

import contextlib
import cProfile
import inspect
from pathlib import Path
from unittest import mock

# Imported now, since what a module calls as it is imported is no part of a stage.
from tfpacbayes.pipeline import components, runner, stage_code

PACKAGE = f"{Path(components.__file__).parents[1]}/"
# These only hand a stage its inputs and settings, which are in its key anyway.
PLUMBING = {f"pipeline/{name}.py" for name in ("quiet", "runner", "shared_stages", "stages")}


@contextlib.contextmanager
def checking_the_code_of_stages():
    produce, called = runner._produce, set()

    def watched(folder, make, origin, resumes):
        with cProfile.Profile(subcalls=False, builtins=False) as profile:
            files = produce(folder, make, origin, resumes)
        for code in (entry.code for entry in profile.getstats()):
            if is_our_function(code):
                called.add((origin["stage"], code.co_filename.removeprefix(PACKAGE)))
        return files

    with mock.patch.object(runner, "_produce", watched):
        yield
    assert ("Trainer", "training/loss.py") in called
    missed = [use for use in called if use[1] not in PLUMBING and not stage_code.depends_on(*use)]
    assert not missed, f"pipeline/stage_code.py says that these stages do not use them: {missed}"


def is_our_function(code):
    is_function = inspect.iscode(code) and code.co_flags & inspect.CO_OPTIMIZED
    return is_function and code.co_filename.startswith(PACKAGE)
