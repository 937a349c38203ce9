"""The examples in the docs run, and their links lead somewhere."""

import re
from pathlib import Path

import pytest
import tf_keras

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", ["README.md", "docs/training.md", "docs/linear-nll.md"])
def test_the_example_prints_a_useful_certificate(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tf_keras.utils.set_random_seed(0)
    exec("\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)), {})
    printed = capsys.readouterr().out
    assert "With probability at least 95%" in printed
    assert "vacuous" not in printed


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
