"""Runs each page's `sh` and `python` blocks in order, and saves those that begin `# file: NAME`."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]
PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
RUNNERS = {"sh": ["bash", "-euo", "pipefail", "-c"], "python": [sys.executable, "-c"]}
NEEDS = {"frameworks": r"pandas|optuna|torch|keras|lightning", "tools": r"grpcurl"}


def runnable_pages():
    for page in PAGES:
        code = "".join(text for kind, text in BLOCK.findall(page.read_text()) if kind in RUNNERS)
        marks = [getattr(pytest.mark, name) for name in NEEDS if re.search(NEEDS[name], code)]
        if code:
            yield pytest.param(page, id=page.name, marks=marks)


@pytest.mark.parametrize("page", list(runnable_pages()))
def test_the_examples_work(page, start_service, tmp_path):
    service = start_service()
    directory = tmp_path / "work"
    directory.mkdir()
    shutil.copytree(CHECKOUT / "examples", directory / "examples")
    for kind, text in BLOCK.findall(page.read_text()):
        if named := re.match(r"# file: (\S+)", text):
            (directory / named[1]).parent.mkdir(parents=True, exist_ok=True)
            (directory / named[1]).write_text(text)
        elif kind in RUNNERS:
            done = subprocess.run(
                [*RUNNERS[kind], text],
                cwd=directory,
                env=service.client_environment(),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
            )
            assert done.returncode == 0, f"{text}\n{done.stdout}{done.stderr}"


def test_every_link_between_pages_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}

    links = [
        (page, path, anchor)
        for page in PAGES
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    broken = [
        f"{page.name}: {path}#{anchor}"
        for page, path, anchor in links
        if not (target := page.parent / path if path else page).exists()
        or (anchor and anchor not in anchors(target))
    ]

    assert links
    assert broken == []
