"""What a person sees during a run: a progress bar or a live table, and warnings as they arise."""

import logging
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import cast

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

from stream_bayes.cli.output import rejects_of
from stream_bayes.engine.reporter import Reporter
from stream_bayes.engine.worker import Worker
from stream_bayes.errors import UnavailableError
from stream_bayes.models.operator import subject_of
from stream_bayes.models.rate_rows import RateRow
from stream_bayes.outputs.table import VERDICT_STYLES, ReportTables, bar_of, largest, printable
from stream_bayes.report import NO_VALUE, Report
from stream_bayes.selection import NO_ROWS, row_type_of

log = logging.getLogger(__name__)

Tick = Callable[[], None]

_LIVE_ROWS = 8
_HEADER_LINES = 2
_SHARE_OF_TIME = 0.05
_A_LONG_READ_SECONDS = 0.5
_HEADINGS = ("trials", "MLE", "MAP", "prior's weight", "verdict")
_WIDTH_OF_FIGURES = 54
_LEAST_NAME_WIDTH = 12
_SENTENCES = 3


@contextmanager
def showing_progress(
    worker: Worker, reporter: Reporter, address: str | None, *, tables: bool
) -> Iterator[Tick]:
    """Gives a function to call a few times a second."""
    if worker.follow and tables and sys.stdout.isatty():
        with Live(auto_refresh=False, transient=True) as live:
            yield _throttled(partial(_draw, live, reporter, address), 0.5)
    elif worker.follow:
        yield _throttled(partial(_log_new_warnings, worker, reporter, {}), 5)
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
    task = bar.add_task("Reading", total=None, visible=False)
    began = time.monotonic()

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


def _log_new_warnings(worker: Worker, reporter: Reporter, said: dict[str, set[object]]) -> None:
    """Log each warning when it arises, and not again for as long as it holds."""
    for name, model in reporter.report(rows=NO_ROWS).models.items():
        # A warning is the same one when only its numbers have changed.
        lines: dict[object, str] = {re.sub(r"[\d.,]+", "", w)[:80]: w for w in model.warnings}
        if model.rejected:  # Said again for a new reason, and at each power of ten.
            lines[len(model.rejects), len(str(model.rejected))] = rejects_of(model)
        new = [line for key, line in lines.items() if key not in said.get(name, ())]
        said[name] = set(lines)
        if new:
            mistakes = reporter.mistakes(name, worker.fields_seen(name))
            helpful = [f"{setting}: {message}" for setting, message, _ in mistakes]
            for line in new:
                fuller = next((text for text in helpful if text.startswith(line)), line)
                log.warning("%s: %s", name, fuller)


def summary(report: Report, height: int, width: int) -> Group:
    """A report on one screen, for when its full tables would not fit."""
    rates, notes = {}, []
    for name, model in report.models.items():
        lines = model.headlines(name)
        if model.summarizes_rows and issubclass(row_type_of(model), RateRow):
            rates[name] = cast("Sequence[RateRow]", model.rows)
        elif model.summarizes_rows:  # Its figures don't fit the grid's columns.
            shown = largest(model.rows, _SENTENCES)
            lines += [(subject_of(name, row.group), row.sentence()) for row in shown]
        notes += [_headline(*line) for line in lines]
    notes = [*notes, *_warnings(report)][: height // 3]
    if not rates:
        return Group(*notes)
    # The headings, a blank line, and the count of what is left out.
    most = _rows_each([len(rows) for rows in rates.values()], height - len(notes) - 3)
    grid = Table(box=None, pad_edge=False, header_style="dim", padding=(0, 0, 0, 2))
    grid.add_column(no_wrap=True, max_width=max(width - _WIDTH_OF_FIGURES, _LEAST_NAME_WIDTH))
    for heading in _HEADINGS:
        grid.add_column(heading, justify="left" if heading == "verdict" else "right", no_wrap=True)
    for name, rows in rates.items():
        for row in largest(rows, most):
            grid.add_row(_name(name, row), *_figures(row))
        if not rows:
            grid.add_row(_line(name, "bold"), "0")
    hidden = sum(max(len(rows) - most, 0) for rows in rates.values())
    left_out = [_line(f"… and {hidden:,} smaller rows", "dim")] if hidden else []
    return Group(grid, *left_out, "", *notes)


def _rows_each(sizes: Sequence[int], room: int) -> int:
    """The most rows that a model may show. Small models leave their room to the large."""
    for most in range(room, 1, -1):
        if sum(min(size or 1, most) for size in sizes) <= room:
            return most
    return 1


def _name(model: str, row: RateRow) -> Text:
    values = [NO_VALUE if value is None else value for value in row.group.values()]
    if row.own_labels and values[0] == model:
        del values[0]  # A row with no name of its own has its model's.
    return Text.assemble(_line(model, "bold"), " ", _line(" ".join(values)))


def _figures(row: RateRow) -> list[str | Text]:
    weight = f"{bar_of(row.prior_weight or 0)} {_percent(row.prior_weight, 0):>4}"
    estimates = (
        f"{_percent(value):>6}" if row.is_share or value is None else f"{value:>6,.2f}"
        for value in (row.mle, row.map)
    )
    flag = row.flag or ""
    state = Text(flag, "bold red" if flag.isupper() else VERDICT_STYLES.get(flag, ""))
    return [f"{row.trials:,}", *estimates, weight, state]


def _headline(subject: str, text: str) -> Text:
    return Text.assemble(
        _line(subject, "bold"), " ", _line(text), no_wrap=True, overflow="ellipsis"
    )


def _warnings(report: Report) -> Iterator[Text]:
    for name, model in report.models.items():
        if model.rejected:
            yield _line(f"{name}: {rejects_of(model)}", "yellow")
        for warning in model.warnings:
            yield _line(f"{name}: {warning}", "yellow")


def _percent(share: float | None, decimals: int = 1) -> str:
    return "–" if share is None else f"{share:.{decimals}%}"


def _line(text: str, style: str = "") -> Text:
    return Text(printable(text).replace("\n", "\\n"), style, no_wrap=True, overflow="ellipsis")
