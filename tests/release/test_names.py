"""Every name, argument and flag that a released manual shows is still offered.

names.json lists them. Additions are welcome.
"""

import dataclasses
import functools
import importlib
import json
import re

import pytest

import processes
from release import signatures
from release.inputs import STORED

pytestmark = pytest.mark.slow

RELEASED = json.loads((STORED.parent / "names.json").read_text())
# The data and the model do not exist, so a command stops as soon as it has accepted its flags.
VALUES = {
    "architectures": "linear,mlp2",
    "categorical": "a,b",
    "data": "absent.csv",
    "ignore": "c,d",
    "label": "e",
    "max_error": "0.5",
    "model": "absent.keras",
    "out": "absent",
    "seed": "1",
    "trials": "2",
}


def find(module, path):
    return functools.reduce(getattr, path, importlib.import_module(module))


def problems_with(name, released):
    module, path = name.split(":")
    *owner, last = path.split(".")
    try:
        if released == "field":
            fields = [field.name for field in dataclasses.fields(find(module, owner))]
            return [] if last in fields or hasattr(find(module, owner), last) else ["it is gone"]
        found = find(module, [*owner, last])
    except (ImportError, AttributeError) as error:
        return [str(error)]
    return [] if released is None else signatures.breaks(released, signatures.parameters(found))


def command(*arguments, folder):
    return processes.python("-m", "tfpacbayes.cli", *arguments, cwd=folder)


def test_every_name_takes_its_released_arguments():
    problems = {name: problems_with(name, released) for name, released in RELEASED["names"].items()}

    assert {name: found for name, found in problems.items() if found} == {}


@pytest.mark.parametrize("module", RELEASED["exported"])
def test_a_star_import_gives_the_released_names(module):
    namespace = {}

    exec(f"from {module} import *", namespace)

    assert set(RELEASED["exported"][module]) - set(namespace) == set()


@pytest.mark.parametrize(
    ("today", "count"),
    [
        (lambda x, y=1, *, z=2: None, 0),
        (lambda x=0, y=1, z=2, *, added=3: None, 0),
        (lambda x, y=1: None, 1),
        (lambda x, y=1, *, z=3: None, 1),
        (lambda x, y=1, *, z=2, added: None, 1),
        (lambda x, *, y=1, z=2: None, 1),
        (lambda x, added=0, y=1, *, z=2: None, 1),
    ],
)
def test_the_comparison_allows_additions_and_nothing_else(today, count):
    released = signatures.parameters(lambda x, y=1, *, z=2: None)

    assert len(signatures.breaks(released, signatures.parameters(today))) == count


def test_the_help_names_every_command_and_flag(tmp_path):
    done = command("--help", folder=tmp_path)

    assert done.returncode == 0
    for name, flags in RELEASED["flags"].items():
        assert f"tfpacbayes {name}" in done.stdout
        assert set(flags) - set(re.findall(r"--(\w+)", done.stdout)) == set()


@pytest.mark.parametrize("name", RELEASED["flags"])
def test_a_command_accepts_its_released_flags(name, tmp_path):
    words = [name, "absent"] if name == "verify" else [name]
    for flag in RELEASED["flags"][name]:
        words.append(f"--{flag}={VALUES[flag]}" if flag in VALUES else f"--{flag}")

    accepted = command(*words, folder=tmp_path)
    misused = command(*words, "--unheard_of", folder=tmp_path)

    assert (accepted.returncode, misused.returncode) == (1, 2), accepted.stderr
    assert "absent" in accepted.stderr
    assert "Traceback" not in accepted.stderr
