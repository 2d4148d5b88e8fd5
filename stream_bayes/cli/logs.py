"""Messages and logs: all that goes to stderr, as lines of text or of JSON."""

import json
import logging
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_LOGGERS = ("stream_bayes", "uvicorn", "asyncio")


def say(message: str, level: str = "info") -> None:
    """Write one line to stderr, whatever the events that it quotes may hold."""
    if _handler.as_json:
        _write(_json_line(level, "stream_bayes", message))
    else:
        _write(_printable(message))


@contextmanager
def logging_to_stderr() -> Iterator[None]:
    configure_logs("info", as_json=False)
    for name in _LOGGERS:
        logging.getLogger(name).addHandler(_handler)
    try:
        yield
    finally:
        _handler.as_json = False
        for name in _LOGGERS:
            logging.getLogger(name).removeHandler(_handler)


def configure_logs(level: str, *, as_json: bool) -> None:
    logging.getLogger("stream_bayes").setLevel(level.upper())
    _handler.setLevel(level.upper())
    _handler.as_json = as_json


class _StderrHandler(logging.Handler):
    as_json = False

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage().strip()
        error = record.exc_info[1] if record.exc_info else None
        if error is not None and not isinstance(error, Exception):
            return  # A request was cancelled at the exit, and one line has said how many were.
        trace = {"traceback": "".join(traceback.format_exception(error))} if error else {}
        if self.as_json:
            _write(_json_line(record.levelname.lower(), record.name, message, **trace))
        else:
            lines = [f"{_now('seconds')} {message}", *trace.get("traceback", "").splitlines()]
            _write("\n".join(map(_printable, lines)))


_handler = _StderrHandler()


def _json_line(level: str, logger: str, message: str, **more: str) -> str:
    time = _now("milliseconds")
    return json.dumps({"time": time, "level": level, "logger": logger, "message": message, **more})


def _now(precision: str) -> str:
    return datetime.now(UTC).isoformat(timespec=precision).replace("+00:00", "Z")


def _printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda found: repr(found[0])[1:-1], text)


def _write(line: str) -> None:
    with suppress(OSError):  # The terminal may have closed, or the log's disk be full.
        print(f"{line}\n", end="", file=sys.stderr, flush=True)
