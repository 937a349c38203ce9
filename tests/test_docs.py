"""The examples in the docs run, and their links lead somewhere."""

import inspect
import re
from pathlib import Path

import numpy as np
import pytest
import tf_keras

import tfpacbayes as pb
from helpers import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run_examples(*pages):
    names = {"__name__": "example"}
    for page in pages:
        text = (ROOT / page).read_text("utf-8")
        exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.S)), names)
    return names


def test_the_examples_of_the_analysis_print_an_estimate(capsys):
    run_examples("docs/gradient-norms.md")
    assert "not a certificate" in capsys.readouterr().out


@pytest.fixture
def useful(tmp_path, monkeypatch, capsys):
    """Runs pages whose examples must print useful certificates, and returns their variables."""
    monkeypatch.chdir(tmp_path)
    tf_keras.utils.set_random_seed(0)

    def run(*pages):
        names, printed = run_examples(*pages), capsys.readouterr().out
        assert "With probability at least 95%" in printed
        assert "vacuous" not in printed
        return names

    return run


@pytest.mark.parametrize("page", ["training", "linear-nll", "tuning", "pipeline"])
def test_the_guides(page, useful):
    useful(f"docs/{page}.md")


def test_the_readme_and_the_pages_that_go_on_from_it(useful):
    names = useful("README.md", "docs/exports.md", "docs/scale-out.md")
    assert np.mean(names["outputs"]["label"] == names["y"]) > 0.9


def test_a_csv_file_gives_an_export_that_takes_its_columns(useful):
    names = useful("docs/data.md")
    assert names["result"].certificate.error_bound <= 0.2
    assert np.mean(names["predictions"].numpy().astype(str) == names["labels"]) > 0.9
    assert "measured again" in main("verify", "runs/cancer/model", "--data=cancer.csv")


def test_a_keras_file_gives_a_verified_export_and_keras_3_still_trains(useful):
    names = useful("docs/own-model.md")
    assert pb.verify("runs/own/model").error_bound < 0.15
    assert names["teacher"].history.history["loss"][-1] < 1


def test_the_reference_has_every_public_name_with_its_real_options():
    text = (ROOT / "docs/api.md").read_text("utf-8")
    modules = (pb, pb.bounds, pb.complexity, pb.pipeline, pb.tuning)
    assert all(f"`{name}" in text for module in modules for name in module.__all__)
    for name, arguments in re.findall(r"`(\w+)\(([^)]*=[^)]*)\)`", text):
        parameters = inspect.signature(getattr(pb, name)).parameters
        assert set(re.findall(r"(\w+)=", arguments)) <= set(parameters), name


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(
        r"(?<!\")\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
    ):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
