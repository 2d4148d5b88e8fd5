"""Results go to stdout. Everything else goes to stderr."""

import logging
import re
import sys
import time
from contextlib import suppress

from rich.console import Console

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_WIDTH_OF_A_FILE = 1_000


def results() -> Console:
    return Console(width=None if sys.stdout.isatty() else _WIDTH_OF_A_FILE, highlight=False)


def say(message: str) -> None:
    """Write one line to stderr, whatever the events that it quotes may hold."""
    line = _UNPRINTABLE.sub(lambda found: repr(found[0])[1:-1], message)
    with suppress(OSError):  # The terminal may have closed, or the log's disk be full.
        print(line, file=sys.stderr, flush=True)


class StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(record.created))
        say(f"{when} {record.getMessage()}")
