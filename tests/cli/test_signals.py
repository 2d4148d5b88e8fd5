import json
import os
import pty
import signal
import subprocess
import sys
import threading

import pytest

from stream_bayes.cli.signals import signals
from tests.services import eventually

pytestmark = pytest.mark.slow

RATE = ("rate", "-", "--success", "ok")
BEFORE = """
import os, signal, time
from stream_bayes.cli import session
def before(*arguments, real=session.{function}, **options):
    {action}
    return real(*arguments, **options)
session.{function} = before
"""
CTRL_C = "os.kill(os.getpid(), signal.SIGINT); "


@pytest.fixture
def temporary(tmp_path):
    """An environment with a folder for temporary files, which must end up empty."""
    (folder := tmp_path / "tmp").mkdir()
    yield {"TMPDIR": str(folder)}
    assert not list(folder.iterdir())


def feed(running):
    """Two events, once they are counted. The pipe stays open."""
    running.process.stdin.write(b'{"ok": 1}\n{"ok": 0}\n')
    running.process.stdin.flush()
    eventually(lambda: running.get("/v1/report").json()["models"]["rate"]["events"] == 2)


@pytest.mark.parametrize("names", ["INT", "TERM", "HUP", "INT INT", "HUP TERM HUP"])
def test_a_signal_gives_the_report_of_what_was_read(product, temporary, names):
    running = product(*RATE, "--json", "--listen", "{listen}", stdin=subprocess.PIPE, env=temporary)
    with running.process.stdin:
        feed(running)
        for name in names.split():
            running.process.send_signal(signal.Signals[f"SIG{name}"])
        assert running.wait() == 0
    assert running.json["models"]["rate"]["events"] == 2


def test_a_signal_may_interrupt_the_handling_of_another():
    class Interrupted(list):
        def append(self, number):
            super().append(number)
            if len(self) == 1:
                signal.raise_signal(signal.SIGTERM)

    with signals.handled(), signals.setting(stopping := threading.Event()):
        signals.received = Interrupted()
        signal.raise_signal(signal.SIGINT)
        assert stopping.wait(3)
    assert signals.received == [signal.SIGINT, signal.SIGTERM]


def test_under_nohup_a_hangup_is_ignored(product, temporary):
    ignoring = "import signal; signal.signal(signal.SIGHUP, signal.SIG_IGN)\n"
    action = "os.kill(os.getpid(), signal.SIGHUP)"
    running = product(
        "demo",
        "--json",
        env=temporary,
        prelude=ignoring + BEFORE.format(function="showing_progress", action=action),
    )
    assert running.wait() == 0
    assert "Stopped" not in running.err


@pytest.mark.parametrize(
    ("function", "action", "code"),
    [
        ("Worker", "os.kill(os.getpid(), signal.SIGHUP)", 130),
        ("write_report", CTRL_C * 2, 0),
        ("write_report", f"{CTRL_C * 2} time.sleep(600)", 130),
    ],
    ids=["starting", "reporting", "stuck"],
)
def test_the_demo_leaves_no_folder_whenever_it_is_stopped(
    product, temporary, function, action, code
):
    running = product(
        "demo", "--json", env=temporary, prelude=BEFORE.format(function=function, action=action)
    )
    assert running.wait() == code
    assert "Traceback" not in running.err
    assert code or running.json["models"]["signups"]["events"]


@pytest.mark.parametrize("command", ["rate e.jsonl --success ok --by plan --follow", "run e.toml"])
def test_a_closed_terminal_leaves_the_page(tmp_path, temporary, command):
    (tmp_path / "e.toml").write_text(
        'listen = "127.0.0.1:0"\nsources.e.url = "e.jsonl"\nrates.r = {success = "ok", by = "plan"}'
    )
    (tmp_path / "e.jsonl").write_text(json.dumps({"ok": 1, "plan": "platinum"}) + "\n")
    screen, terminal = pty.openpty()
    adopt = (
        "import fcntl, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0); import stream_bayes.__main__"
    )
    with subprocess.Popen(
        [sys.executable, "-c", adopt, *command.split(), "--html", "page.html"],
        cwd=tmp_path,
        env=os.environ | temporary | {"TERM": "xterm"},
        start_new_session=True,
        **dict.fromkeys(["stdin", "stdout", "stderr"], terminal),
    ) as process:
        os.close(terminal)
        shown = b""
        while b"platinum" not in shown:
            shown += os.read(screen, 65_536)
        os.close(screen)
        try:
            process.wait(60)
        finally:
            process.kill()  # Or leaving the block would wait for ever.
    assert "platinum" in (tmp_path / "page.html").read_text()
