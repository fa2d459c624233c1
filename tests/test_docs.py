"""The code and commands in the README run, and the manual's links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def test_the_readmes_example_gives_what_it_says(capsys):
    (code,) = (code for language, code in blocks("README.md") if language == "python")
    exec(code, {})
    assert float(capsys.readouterr().out.split()[-1]) == pytest.approx(184, abs=1)


def test_the_readmes_make_targets_exist():
    (commands,) = (code for language, code in blocks("README.md") if language == "sh")
    targets = re.findall(r"^(\w+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert {"audit", "test"} == set(re.findall(r"make (\w+)", commands)) <= set(targets)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_in_the_manual_has_its_file_and_heading():
    pages = [ROOT / "README.md", ROOT / "data" / "README.md", *(ROOT / "docs").glob("*.md")]
    links = [
        (page.name, page.parent / (file or page.name), anchor)
        for page in pages
        for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text())
    ]
    assert len(links) > 20
    assert [(name, file.name) for name, file, _ in links if not file.exists()] == []
    assert [(name, anchor) for name, file, anchor in links if anchor and anchor not in anchors(file)] == []
