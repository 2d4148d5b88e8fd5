"""The manual's commands and code run, and print what it says that they print."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from docs.reference import reference
from tests.services import free_port

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(
    r"(?P<exempt><!-- not run: [^\n]+-->\s*)?^```(?P<language>\w*)\n(?P<body>.*?)^```$"
    r"(?:\n\n```text\n(?P<output>.*?)^```$)?",
    re.DOTALL | re.MULTILINE,
)


def steps(page):
    runnable = ("sh", "python", "toml")
    blocks = BLOCK.finditer(page.read_text(encoding="utf-8"))
    return [block for block in blocks if block["language"] in runnable and not block["exempt"]]


def by_name(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@by_name([page for page in PAGES if any(step["language"] != "toml" for step in steps(page))])
def test_the_examples_run_and_print_what_is_shown(page, tmp_path, monkeypatch, capfd):
    shutil.copytree(ROOT / "examples", tmp_path, dirs_exist_ok=True)
    (tmp_path / "examples").symlink_to(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    names, port = {}, str(free_port())
    for config in tmp_path.glob("*.toml"):
        config.write_text(config.read_text().replace("8420", port))
    for step in steps(page):
        body = step["body"].replace("8420", port)
        if step["language"] == "python":
            exec(body, names)
        elif step["language"] == "sh":
            assert subprocess.call(["bash", "-eo", "pipefail", "-c", body], timeout=300) == 0, body
        elif name := re.match(r"# (\S+\.toml)\n", body):
            Path(name[1]).write_text(body, encoding="utf-8")
        printed = "".join(capfd.readouterr())
        missing = first_missing(step["output"] or "", printed)
        assert missing is None, f"{body}\nprinted:\n{printed}"


def first_missing(shown, printed):
    """The first fragment of the shown output that isn't printed after the one before it."""
    for line in shown.splitlines():
        for fragment in line.rstrip().split("…"):
            if fragment not in printed:
                return fragment
            printed = printed[printed.index(fragment) + len(fragment) :]
    return None


@pytest.mark.parametrize(
    ("shown", "missing"), [("a … 1\n…\nb", None), ("b\na", "a"), ("1…a", "a"), ("b\nb", "b")]
)
def test_shown_output_must_come_in_order(shown, missing):
    assert first_missing(shown, "a is 1\nb is 2\n") == missing


@by_name(PAGES)
def test_every_link_leads_somewhere(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / (path or page.name)
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}")
    assert not broken


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_readme_lists_every_page():
    assert [page for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()] == []


def test_the_reference_is_current():
    assert (ROOT / "docs" / "reference.md").read_text("utf-8") == reference(), "make reference"
