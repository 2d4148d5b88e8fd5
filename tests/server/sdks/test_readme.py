"""The README's way from an SDK's `track` calls to the page."""

import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.services.sdks import PYTHON_SDKS, sdk
from tests.test_docs import BLOCK, ROOT

pytestmark = pytest.mark.slow


def test_track_calls_become_a_live_experiment_on_the_page(product, browser, tmp_path):
    section = (ROOT / "README.md").read_text("utf-8").partition("## Start from your analytics")[2]
    config, commands, program = (block["body"] for block in list(BLOCK.finditer(section))[:3])
    install, run = (line.split("#")[0].split() for line in commands.splitlines())
    (package,) = (one for one in PYTHON_SDKS if one.startswith(f"{install[-1]}=="))
    (tmp_path / run[-1]).write_text(config)
    running = product(*run[1:], "--listen", "{listen}", cwd=tmp_path).ready()
    page = browser.new_page()
    page.goto(running.url)
    expect(page.locator("body")).to_contain_text("checkout", timeout=90_000)

    assert program.count("http://localhost:8420") == 1
    subprocess.run(
        [sys.executable, "-c", program.replace("http://localhost:8420", running.url)],
        env={"PYTHONPATH": str(sdk(package))},
        check=True,
        timeout=120,
    )
    for shown in ("one-page", "1,000", "20.0%"):
        expect(page.locator("body")).to_contain_text(shown, timeout=90_000)
    rows = running.get("/v1/report").json()["models"]["checkout"]["rows"]
    assert [(row["trials"], row["successes"]) for row in rows] == [(1_000, 100), (1_000, 200)]
