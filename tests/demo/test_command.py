import os
import pty
import re
import signal
import socket
import subprocess
import sys
import threading
from collections import Counter
from contextlib import suppress
from itertools import takewhile

import httpx
import pytest

from stream_bayes.demo import shop
from tests.services import eventually

pytestmark = pytest.mark.slow


def test_without_a_terminal_it_prints_the_report_and_then_the_true_rates(cli, tmp_path):
    result = cli("demo")
    assert (result.code, result.err) == (0, "")
    report, _, truth = result.out.partition("the true rates are known")
    assert "one-page is better than control" in report
    assert "control 20%, one-page 28%" in truth
    assert [path.name for path in tmp_path.iterdir()] == [".stdin"]


def test_its_json_equals_a_recount_and_its_page_is_written(cli, tmp_path):
    result = cli("demo", "--json", "--html", "demo.html")
    first = [
        due.event for due in takewhile(lambda d: d.second < shop.FULL_SPEED_SECONDS, shop.events())
    ]
    kinds, models = Counter(event["event"] for event in first), result.json["models"]
    (parcels,) = models["late_parcels"]["rows"]
    assert parcels["trials"] == kinds["Delivery"]
    assert parcels["successes"] == sum(event.get("late", 0) for event in first)
    purchases = [row for row in models["checkout"]["rows"] if row["group"]["goal"] == "purchase"]
    assert sum(row["trials"] for row in purchases) == kinds["Checkout"]
    assert sum(row["successes"] for row in purchases) == kinds["Purchase"]
    assert models["phishing"]["tested"] == kinds["Page"]
    assert "the true rates are known" in result.err
    assert "late_parcels" in (tmp_path / "demo.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["--produce", "shop.jsonl"], "kafka://host:port/topic"),
        (["--produce", "shop.jsonl", "--json"], "drop --listen, --json and --html"),
        (["--listen", "nonsense"], "HOST:PORT"),
    ],
)
def test_a_wrong_call_says_what_to_do(cli, arguments, advice):
    result = cli("demo", *arguments)
    assert result.code == 2
    assert advice in result.err


@pytest.fixture
def on_a_terminal(tmp_path):
    """The demo on 80 by 24, with its default port taken, and a function that gives its output."""
    screen, keyboard = pty.openpty()
    chunks = []

    def read():
        with os.fdopen(screen, "rb", buffering=0) as output, suppress(OSError):
            while chunk := output.read(65_536):
                chunks.append(chunk)

    with socket.create_server(("127.0.0.1", 0)) as busy:
        program = (
            "import sys, stream_bayes.cli, stream_bayes.config;"
            f"stream_bayes.config.DEFAULT_LISTEN = '127.0.0.1:{busy.getsockname()[1]}';"
            "sys.exit(stream_bayes.cli.main(['demo']))"
        )
        terminal = {"TERM": "xterm", "COLUMNS": "80", "LINES": "24", "TMPDIR": str(tmp_path)}
        with subprocess.Popen(
            [sys.executable, "-c", program],
            env=os.environ | terminal,
            stdin=subprocess.DEVNULL,
            stdout=keyboard,
            stderr=keyboard,
        ) as process:
            os.close(keyboard)
            threading.Thread(target=read, daemon=True).start()
            yield (
                process,
                lambda: re.sub(r"\x1b\[[0-9;?]*\w", "", b"".join(chunks).decode(errors="replace")),
            )
            process.kill()


def test_on_a_terminal_it_is_live_on_a_free_port_until_it_is_stopped(on_a_terminal, tmp_path):
    process, shown = on_a_terminal
    address = eventually(lambda: re.search(r"Live page: (\S+) ", shown()))[1]
    eventually(lambda: len(set(re.findall(r"signups ads +(\d+) ", shown()))) >= 2)
    assert httpx.get(f"{address}/v1/report", trust_env=False, timeout=60).json()["models"]
    assert max(map(len, re.split(r"[\r\n]+", shown()))) <= 80
    process.send_signal(signal.SIGINT)
    assert process.wait(90) == 0
    eventually(lambda: shown().count("the true rates are known") == 2)
    assert not list(tmp_path.iterdir())
