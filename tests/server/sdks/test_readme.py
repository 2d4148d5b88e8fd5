"""The README's way from an SDK's `track` calls to the page."""

import subprocess
import sys
from functools import partial

import pytest
from playwright.sync_api import expect

from tests.services import eventually
from tests.services.sdks import PYTHON_SDKS, sdk
from tests.test_docs import BLOCK, ROOT

pytestmark = pytest.mark.slow


def report_with(running, users):
    report = running.get("/v1/report").json()["models"]["checkout"]
    return sum(row["trials"] for row in report["rows"]) == users and report


def test_track_calls_reach_their_verdict_on_the_page_and_trip_no_alarm(product, browser, tmp_path):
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
    # The decision is looked at after every 100 users, as it would be over a slow connection.
    slowed = program.replace("http://localhost:8420", running.url).replace(
        "    user, variant =",
        "    n % 100 or (analytics.flush(), print(flush=True), input())\n    user, variant =",
    )
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    on_the_way = []
    environment = {"PYTHONPATH": str(sdk(package))}
    with subprocess.Popen([sys.executable, "-c", slowed], env=environment, **options) as sending:
        for users in range(0, 2_000, 100):
            sending.stdout.readline()
            on_the_way += eventually(partial(report_with, running, users))["experiments"]
            sending.stdin.write(b"\n")
    assert sending.returncode == 0
    assert {status["decision"] for status in on_the_way} == {"wait", "ship"}
    assert not any(status["early_warning"] or status["warnings"] for status in on_the_way)
    for shown in ("Ship one-page", "1,000", "20.0%"):
        expect(page.locator("body")).to_contain_text(shown, timeout=90_000)
    rows = eventually(partial(report_with, running, 2_000))["rows"]
    assert [(row["trials"], row["successes"]) for row in rows] == [(1_000, 100), (1_000, 200)]
    changes = eventually(lambda: running.get("/v1/changes").json()["changes"])
    assert [(change["type"], change["state"]) for change in changes] == [("decision", "ship")]
