"""The examples in the docs run, and what the pages name exists.

Every `python` and `sh` block runs, in the order of its page. The one exception is a block whose
first line starts with "# Needs": its syntax, commands and flags are checked instead.
"""

import argparse
import ast
import dataclasses
import functools
import inspect
import os
import pkgutil
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
from absl import app, flags

import tfpacbayes as pb
from tfpacbayes import cli
from tfpacbayes.cli.arguments import COMMANDS, parse

ROOT = Path(__file__).parent.parent
MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = {
    **{path.stem: path for path in [ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL]},
    **{path.parent.name: path for path in (ROOT / "pipelines").glob("*/README.md")},
}
# The pages of one story share their variables and their folder, and so their cached runs.
STORIES = {
    "start": ["first-certificate", "README", "exports", "pipeline"],
    "trained": ["trained-model", "measures"],
    "year": ["monitoring"],
    "own": ["own-model"],
    "text": ["text"],
    "training": ["training"],
    "tuning": ["tuning"],
    "analysis": ["gradient-norms"],
    "reference": ["data", "reference", "results"],
}
# Of commands that start so, only the shell's syntax is checked.
NOT_OURS = ("for", "done", "export", "wait", "curl", "tensorflow_model_server")


class Block(NamedTuple):
    page: str
    language: str
    code: str

    @property
    def runs(self):
        return self.language != "text" and not self.code.startswith("# Needs ")


def read(page):
    return PAGES[page].read_text("utf-8")


def blocks_of(*pages):
    fenced = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.S | re.M)
    return [Block(page, *found) for page in pages for found in fenced.findall(read(page))]


def commands_of(block):
    lines = block.code.replace("\\\n", " ").splitlines()
    return list(filter(None, (shlex.split(line, comments=True) for line in lines)))


def test_no_example_is_left_out():
    told = {page for pages in STORIES.values() for page in pages}
    assert sum(read(page).count("```") for page in PAGES) == 2 * len(blocks_of(*PAGES))
    for block in blocks_of(*PAGES):
        assert block.language in ("python", "sh", "text"), block
        assert block.page in told or not block.runs, f"Add {block.page} to STORIES."
        if block.language == "text":  # Output and formulas only.
            assert not re.search(r"^(\$|tfpacbayes|python|import) |\bpb\.", block.code, re.M), block


def run_command(words):
    assert words[0] == "tfpacbayes", "Start this block with '# Needs', and say what."
    with mock.patch.object(cli.commands.quiet, "silence"), pytest.raises(SystemExit) as stopped:
        cli.main(words)
    assert stopped.value.code == 0, words


@pytest.fixture
def tell(tmp_path, monkeypatch, capsys):
    """Runs the examples of a story, and returns their variables and what they printed."""
    monkeypatch.chdir(tmp_path)
    Path("saved_models").mkdir()
    Path("saved_models/mnist").symlink_to(ROOT / "saved_models" / "mnist")

    def run(story):
        names = {"__name__": __name__}
        for block in blocks_of(*STORIES[story]):
            if block.runs and block.language == "python":
                exec(compile(block.code, block.page, "exec"), names)
            elif block.runs:
                for words in commands_of(block):
                    run_command(words)
        printed = capsys.readouterr().out
        assert "The bound is vacuous" not in printed
        return names, printed

    return run


@pytest.mark.slow
def test_the_first_certificate_and_the_pages_that_go_on_from_it(tell):
    names, printed = tell("start")
    assert np.mean(names["predictions"].numpy().astype(str) == names["labels"]) > 0.9
    assert "measured again" in printed
    assert np.mean(names["outputs"]["label"] == names["y"]) > 0.9
    arguments = names["served"].signatures["serving_default"].structured_input_signature[1]
    assert set(names["rows"][0]) == set(arguments)
    assert names["result"].certificate.error_bound < 0.1
    assert names["result"].certificate.delta_share == pytest.approx(0.8 * 0.9)
    (shown,) = (block.code for block in blocks_of("first-certificate") if block.language == "text")
    assert without_figures(shown) in without_figures(printed)


@pytest.mark.slow
@pytest.mark.usefixtures("brief_training")
def test_a_models_first_year(tell):
    _, printed = tell("year")
    (shown,) = (block.code for block in blocks_of("monitoring") if block.language == "text")
    assert without_figures(shown) in without_figures(printed)
    assert printed.index("No alarm.") < printed.index("This no longer holds")
    assert "The new model is better on the error." in printed


def without_figures(text):
    return " ".join(re.sub(r"[\d.,]+", "", text).split())


@pytest.mark.slow
def test_a_trained_model_gets_one_bound_from_python_and_the_shell(tell):
    names, _ = tell("trained")
    first_attempt = dataclasses.replace(names["certificate"], delta_share=0.8)
    assert pb.verify("runs/mine/model").error_bound == first_attempt.error_bound < 0.15
    assert f"bound=0.03)  # {pb.examples_needed(0.02, 0.03)}\n" in read("trained-model")


@pytest.mark.slow
def test_a_keras_file_gives_a_verified_export_and_keras_3_still_trains(tell):
    names, printed = tell("own")
    assert "The front end 'reader'" in printed
    assert pb.verify("runs/own/model").error_bound < 0.15
    assert names["teacher"].history.history["loss"][-1] < 1


@pytest.mark.slow
def test_text_is_served_as_strings(tell):
    names, _ = tell("text")
    assert names["answer"].numpy().tolist() == [b"good"]


@pytest.mark.slow
@pytest.mark.parametrize("story", ["training", "tuning"])
def test_a_guide_prints_a_useful_certificate(story, tell):
    _, printed = tell(story)
    assert "With probability at least 95%" in printed


@pytest.mark.slow
def test_the_analysis_prints_an_estimate(tell):
    _, printed = tell("analysis")
    assert "Estimate of C(lambda, p), not a certificate" in printed
    assert "With probability at least 95%" in printed
    assert Path("runs/digits/analysis/scales.png").exists()


@pytest.mark.slow
def test_the_reference_pages(tell):
    names, printed = tell("reference")
    table = names["pd"].DataFrame({"day": ["Mar 1, 2024", "Mar 2, 2024"], "y": [0, 1]})
    assert names["days"][0] == pb.read_data(table).train.x[0, 0]
    assert "Usage:" in printed
    assert "Verified" in printed


class ParsedError(Exception):
    """Stops a program once it has accepted its flags."""


def parse_flags_of(module, arguments, monkeypatch):
    own = flags.FlagValues()  # Two programs may define the same flag.
    parse_args = argparse.ArgumentParser.parse_args

    def parse_with_absl(_):
        own(sys.argv)
        raise ParsedError

    def parse_with_argparse(parser, *given):
        parse_args(parser, *given)
        raise ParsedError

    with monkeypatch.context() as patch:
        for name in ("DEFINE_enum", "DEFINE_integer", "DEFINE_string"):
            patch.setattr(flags, name, functools.partial(getattr(flags, name), flag_values=own))
        patch.setattr(app, "run", parse_with_absl)
        patch.setattr(argparse.ArgumentParser, "parse_args", parse_with_argparse)
        patch.setattr(sys, "argv", [module, *arguments])
        for optional in ("tfx", "mapie.risk_control"):
            patch.setitem(sys.modules, optional, mock.Mock())
        with pytest.raises(ParsedError):
            runpy.run_module(module, run_name="__main__")


def check_command(words, monkeypatch):
    program, *arguments = words
    if program == "tfpacbayes":
        parse(words)
    elif words[:2] == ["python", "-m"]:
        parse_flags_of(words[2], words[3:], monkeypatch)
    elif program == "make":
        assert re.search(f"^{arguments[0]}:", (ROOT / "Makefile").read_text(), re.M), words
    elif "=" not in program and program not in NOT_OURS:
        assert os.access(ROOT / program, os.X_OK), words


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
@pytest.mark.parametrize(
    "block",
    [block for block in blocks_of(*PAGES) if not block.runs and block.language != "text"],
    ids=lambda block: block.page,
)
def test_an_example_that_cannot_run_here(block, monkeypatch):
    if block.language == "python":
        ast.parse(block.code)
        for name in re.findall(r"tfpacbayes[\w.]*", block.code):
            pkgutil.resolve_name(name)
    else:
        subprocess.run(["bash", "-n"], input=block.code, text=True, check=True)
        for words in commands_of(block):
            check_command(words, monkeypatch)


def test_the_reference_has_every_public_name_with_its_real_options():
    text = read("reference")
    modules = (pb, pb.bounds, pb.complexity, pb.pipeline, pb.tuning)
    assert [name for module in modules for name in module.__all__ if f"`{name}" not in text] == []
    for name, arguments in re.findall(r"`(\w+)\(([^)]*=[^)]*)\)`", text):
        found = getattr(pb, name)
        parameters = inspect.signature(
            found.__init__ if inspect.isclass(found) else found
        ).parameters
        assert set(re.findall(r"(\w+)=", arguments)) <= set(parameters), name


def test_every_public_function_has_an_example_and_describes_each_argument():
    modules = (pb, pb.bounds, pb.complexity, pb.complexity.architectures, pb.pipeline, pb.tuning)
    offered = (getattr(module, name) for module in modules for name in module.__all__)
    functions = list(filter(inspect.isfunction, offered))
    assert pb.certify in functions
    for function in functions:
        text = inspect.getdoc(function)
        assert "Example:" in text, function
        described = set(re.findall(r"^    \**(\w+):", text.partition("Args:")[2], re.M))
        assert set(inspect.signature(function).parameters) <= described, function


def test_the_reference_gives_each_command_its_real_flags():
    rows = re.findall(r"^\| `--(\w+)\S* \| (.*?) \|", read("reference"), re.M)
    for command, (_, allowed, _) in COMMANDS.items():
        assert {flag for flag, users in rows if command in users or users == "all"} == allowed


def stored_certificate(name):
    path = ROOT / "saved_models" / name / "assets.extra" / "certificate.json"
    return pb.Certificate.from_json(path.read_text("utf-8"))


@pytest.mark.parametrize("name", ["mnist", "fashion_mnist"])
def test_the_records_are_the_stored_exports_bounds(name):
    bound = np.ceil(stored_certificate(name).error_bound * 10**4) / 10**4
    assert all(f"**{bound:.4f}**" in read(page) for page in ("README", "results"))


@pytest.mark.parametrize("page", ["architecture", "auditing"])
def test_the_maps_name_real_files(page):
    for path in re.findall(r"`([\w/]+(?:/|\.py))`", read(page)):
        assert (ROOT / path).exists() or (ROOT / "tfpacbayes" / path).exists(), path


def test_the_readme_lists_every_page():
    assert {*re.findall(r"\(docs/([\w-]+)\.md\)", read("README"))} == {page.stem for page in MANUAL}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links(page):
    for path, anchor in re.findall(r"(?<!\")\]\((?!http)([^)#]*)#?([^)]*)\)", read(page)):
        target = PAGES[page].parent / path if path else PAGES[page]
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
