"""The commands. Each imports what is slow to load only when it runs, so `--help` is instant."""

import logging
import os
import sys
from collections.abc import Sequence

from cyclopts import CycloptsError

from stream_bayes.cli.app import app
from stream_bayes.cli.terminal import StderrHandler, say
from stream_bayes.errors import ConfigError, StreamBayesError


def main(arguments: Sequence[str] | None = None) -> int:
    # Batches are small, so more threads cost more than they save. Scale with more workers.
    for library in ("POLARS_MAX_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(library, "1")
    log = logging.getLogger("stream_bayes")
    log.setLevel(logging.INFO)
    log.addHandler(handler := StderrHandler())
    try:
        app(arguments, exit_on_error=False, print_error=False, result_action="return_value")
        sys.stdout.flush()
    except CycloptsError as error:
        say(f"stream-bayes: {' '.join(str(error).split())} See --help.")
        return 2
    except StreamBayesError as error:
        say(f"stream-bayes: {error}")
        return 2 if isinstance(error, ConfigError) else 1
    except BrokenPipeError:
        # The reader has what it wanted, as `head` does. Keep the exit's flush from failing too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    finally:
        log.removeHandler(handler)
    return 0
