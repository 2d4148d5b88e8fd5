"""The `stream-bayes` command: run one of `commands`, and turn its errors into an exit code."""

import atexit
import ctypes
import gc
import io
import os
import platform
import sys
from collections.abc import Sequence

from cyclopts import CycloptsError

from stream_bayes.cli.commands import app
from stream_bayes.cli.logs import logging_to_stderr, say
from stream_bayes.cli.signals import signals
from stream_bayes.errors import ConfigError, StreamBayesError

# glibc's M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD.
_MALLOC_OPTIONS = {-1: 128 * 2**20, -2: 64 * 2**20, -3: 32 * 2**20}


@logging_to_stderr()
def main(arguments: Sequence[str] | None = None) -> int:
    tune_process()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Not every encoding has a table's bars.
    try:
        _check_is_text(sys.argv[1:] if arguments is None else arguments)
        with signals.handled():
            app(arguments, exit_on_error=False, print_error=False, result_action="return_value")
        sys.stdout.flush()
    except CycloptsError as error:
        say(f"stream-bayes: {' '.join(str(error).split())} See --help.", "error")
        return 2
    except StreamBayesError as error:
        say(f"stream-bayes: {error}", "error")
        return 2 if isinstance(error, ConfigError) else 1
    except BrokenPipeError:
        _drop_output()  # The reader has what it wanted, as `head` does.
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        say(f"stream-bayes: {place}{error.strerror or error}.", "error")
        try:
            sys.stdout.flush()
        except OSError:
            _drop_output()
        return 1
    return 0


def tune_process() -> None:
    """Before polars and numpy are imported. A program that uses the library tunes its own."""
    # Batches are small, so more threads cost more than they save. Scale with more workers.
    for library in ("POLARS_MAX_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(library, "1")
    # Otherwise polars and glibc give each batch's memory back, to be cleared again for the next.
    os.environ.setdefault("_RJEM_MALLOC_CONF", "oversize_threshold:0,dirty_decay_ms:2000")
    if platform.libc_ver()[0] == "glibc":
        for option, size in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, size)
    gc.set_threshold(20_000)  # At Python's 700, collections take a tenth of the imports' time.
    atexit.register(gc.freeze)  # The last collection would take a fifth of a short command.


def _check_is_text(arguments: Sequence[str]) -> None:
    for argument in arguments:
        try:
            argument.encode()
        except UnicodeEncodeError:
            raise ConfigError(f"{argument!a} is not UTF-8. Check the shell's locale.") from None


def _drop_output() -> None:
    """Keep the flush at exit from failing too."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
