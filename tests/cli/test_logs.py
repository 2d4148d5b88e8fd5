import json
import logging
from datetime import datetime

import pytest

from stream_bayes.cli import session

RATE = ("rate", "-", "--success", "ok", "--json")


@pytest.fixture
def logged(cli, monkeypatch):
    """A command's stderr, with a line of each level in it."""

    def log_some(*_, **__):
        own = logging.getLogger("stream_bayes.engine")
        for level in ("debug", "info", "warning"):
            getattr(own, level)("%s\nline", level)
        logging.getLogger("uvicorn.error").error("error", exc_info=ValueError("why"))

    monkeypatch.setattr(session, "write_report", log_some)
    return lambda *flags: cli(*RATE, *flags, stdin='{"ok": 1}\n').err.splitlines()


def test_a_level_leaves_out_what_is_below_it(logged, monkeypatch):
    def words(*flags):
        return [line.partition(" ")[2] for line in logged(*flags)]

    assert words() == [r"info\nline", r"warning\nline", "error", "why"]
    assert words("--log-level", "debug")[0] == r"debug\nline"
    monkeypatch.setenv("STREAM_BAYES_LOG_LEVEL", "error")
    assert words() == ["error", "why"]


def test_in_json_every_line_is_an_object_and_so_is_the_last_error(logged, cli, monkeypatch):
    monkeypatch.setenv("STREAM_BAYES_LOG_FORMAT", "json")
    info, _, error = map(json.loads, logged())
    assert datetime.fromisoformat(info.pop("time")).tzinfo
    assert info == {"level": "info", "logger": "stream_bayes.engine", "message": "info\nline"}
    assert error["traceback"] == "ValueError: why\n"
    last = json.loads(cli("run", "missing.toml").err)
    assert (last["level"], "missing.toml" in last["message"]) == ("error", True)
