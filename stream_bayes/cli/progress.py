"""What a person sees during a run: a progress bar or a live table, and warnings as they arise."""

import logging
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress import Progress
from rich.text import Text

from stream_bayes.cli.report_output import rejects_of
from stream_bayes.cli.summary import summary
from stream_bayes.engine.reporter import Reporter
from stream_bayes.engine.worker import Worker
from stream_bayes.errors import UnavailableError
from stream_bayes.outputs.table import ReportTables
from stream_bayes.selection import NO_ROWS

log = logging.getLogger(__name__)

Tick = Callable[[], None]

_LIVE_ROWS = 8
_HEADER_LINES = 2
_SHARE_OF_TIME = 0.05
_A_LONG_READ_SECONDS = 0.5


@contextmanager
def showing_progress(
    worker: Worker, reporter: Reporter, address: str | None, *, tables: bool
) -> Iterator[Tick]:
    """Gives a function to call a few times a second."""
    if worker.follow and tables and sys.stdout.isatty():
        with Live(auto_refresh=False, transient=True) as live:
            yield _throttled(partial(_draw, live, reporter, address), 0.5)
    elif worker.follow:
        yield _throttled(_WarningLogger(worker, reporter).log_new_warnings, 5)
    elif sys.stderr.isatty():
        with Progress(console=Console(stderr=True), auto_refresh=False, transient=True) as bar:
            yield _progress(bar, worker)
    else:
        yield lambda: None


def _draw(live: Live, reporter: Reporter, address: str | None) -> None:
    header = Text(f"Live page: {address}  " if address else "", "bold")
    header.append("Ctrl-C stops.", "not bold dim")
    report, console = reporter.report(), live.console
    body: RenderableType = ReportTables(report, _LIVE_ROWS)
    room = console.height - _HEADER_LINES
    if len(report.models) > 1 or len(console.render_lines(body)) > room:
        body = summary(report, room, console.width)
    live.update(Group(header, Text(), body), refresh=True)


def _progress(bar: Progress, worker: Worker) -> Tick:
    task, began = bar.add_task("Reading", total=None, visible=False), time.monotonic()

    def advance() -> None:
        shares = [runner.source.progress for runner in worker.runners]
        known = [share for share in shares if share is not None]
        is_long = time.monotonic() - began > _A_LONG_READ_SECONDS
        bar.update(task, total=len(known) or None, completed=sum(known), visible=is_long)
        bar.refresh()

    return advance


def _throttled(action: Tick, seconds: float) -> Tick:
    """Run the action at most once in `seconds`, and less often if it is slow."""
    due = time.monotonic() + min(seconds, 1)

    def when_due() -> None:
        nonlocal due
        if (began := time.monotonic()) >= due:
            working = time.thread_time()
            with suppress(UnavailableError):  # The worker logs that itself.
                action()
            due = began + max(seconds, (time.thread_time() - working) / _SHARE_OF_TIME)

    return when_due


class _WarningLogger:
    def __init__(self, worker: Worker, reporter: Reporter) -> None:
        self._worker, self._reporter = worker, reporter
        self._said: dict[str, set[object]] = {}

    def log_new_warnings(self) -> None:
        """Log each warning when it arises, and not again for as long as it holds."""
        report = self._reporter.report(rows=NO_ROWS)
        for name, model in report.models.items():
            lines: dict[object, str] = {
                re.sub(r"[\d.,]+", "", one)[:80]: one for one in model.warnings
            }
            if model.rejected:
                lines[len(model.rejects), len(str(model.rejected))] = rejects_of(report, name)
            said, self._said[name] = self._said.get(name, set()), set(lines)
            if new := [line for key, line in lines.items() if key not in said]:
                mistakes = self._reporter.mistakes(name, self._worker.fields_seen(name))
                helpful = [f"{setting}: {message}" for setting, message, _ in mistakes]
                for line in new:
                    fuller = next((one for one in helpful if one.startswith(line)), line)
                    log.warning("%s: %s", name, fuller)
