"""A command's results: on stdout, in a new file, or as a page.

Users' text is always printed as `Text`, so that it can't become markup.
"""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO

import msgspec
from rich.console import Console
from rich.table import Table
from rich.text import Text

from stream_bayes.cli.flags import STDOUT, OutputFlags
from stream_bayes.cli.logs import say
from stream_bayes.engine.overview import describe_models
from stream_bayes.engine.reporter import Reporter
from stream_bayes.errors import ConfigError
from stream_bayes.models.experiment.report import one_experiment
from stream_bayes.outputs.csv import report_csv
from stream_bayes.outputs.table import MOST_ROWS, ReportTables, printable
from stream_bayes.report import ModelReport, Report
from stream_bayes.selection import ALL_ROWS, PeriodSelection, RowSelection, selected
from stream_bayes.settings import listed
from stream_bayes.store.sqlite import create_private

_WIDTH_OF_A_FILE = 1_000


def results() -> Console:
    return Console(width=None if sys.stdout.isatty() else _WIDTH_OF_A_FILE, highlight=False)


def print_line(text: str, style: str = "") -> None:
    results().print(Text(printable(text), style))


def print_json(value: object) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")


def listing(headings: Sequence[str], rows: Iterable[Sequence[str | int]]) -> Table:
    """A plain table, for what is not a report."""
    rows = list(rows)
    table = Table(box=None, pad_edge=False, header_style="dim")
    for place, heading in enumerate(headings):
        is_count = any(isinstance(row[place], int) for row in rows)
        table.add_column(heading, justify="right" if is_count else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(f"{c:,}" if isinstance(c, int) else printable(c)) for c in row))
    return table


def counted(count: int, noun: str) -> str:
    """Such as `1 row` or `1,200 rows`."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def rejects_of(model: ModelReport) -> str:
    return f"{counted(model.rejected, 'event')} rejected: {by_frequency(model.rejects)}"


def by_frequency(reasons: Mapping[str, int]) -> str:
    return "; ".join(f"{reason} ({count:,})" for reason, count in Counter(reasons).most_common())


@contextmanager
def new_file(path: Path, *, private: bool = False) -> Iterator[BinaryIO]:
    """An existing file is never overwritten."""
    if path == STDOUT:
        yield sys.stdout.buffer
        return
    with _writing("output", path), create_private(path) if private else path.open("xb") as file:
        yield file


@contextmanager
def _writing(flag: str, path: Path) -> Iterator[None]:
    try:
        yield
    except FileExistsError:
        raise ConfigError(f"{flag}: {path} is there already. Name a new file.") from None
    except OSError as error:
        raise ConfigError(f"{flag}: {path} can't be written: {error.strerror}.") from None


def write_report(
    reporter: Reporter,
    output: OutputFlags,
    period: PeriodSelection,
    prior: str | None = None,
    model: str | None = None,
    experiment: str | None = None,
    *,
    as_review: bool = False,
) -> None:
    """With `model` or `experiment`, only that one is written."""

    def report_with(rows: RowSelection, period: PeriodSelection) -> Report:
        if experiment is None:
            return reporter.report(prior, rows, period, listed(model))
        names = listed(model) or reporter.config.of_kind("experiment")
        found = one_experiment(reporter.report(prior, ALL_ROWS, period, names).models, experiment)
        return Report({name: selected(one, rows) for name, one in found.items()})

    report = report_with(rows := rows_of(output), period)
    try:
        _print(report, output, is_write_up=experiment is not None, as_review=as_review)
    finally:  # The terminal may have closed, and the page be all that is left.
        if output.html:
            from stream_bayes.outputs.page import Origin, static_page

            # The page does its own ranking, over all rows.
            sort = next(filter(None, (one.sorted_by for one in report.models.values())), None)
            view = {"sort": sort, "top": rows.top, "bottom": rows.bottom, "step": period.step}
            steps = report_with(ALL_ROWS, period) if period.step else None
            period = replace(period, step=None)
            history = partial(reporter.history, prior=prior, period=period)
            models = describe_models(reporter.config)
            origin = Origin(history, models, prior, view=view, steps=steps)
            page = static_page(report_with(ALL_ROWS, period), origin)
            with _writing("html", output.html):
                output.html.write_text(page, encoding="utf-8")


def rows_of(output: OutputFlags) -> RowSelection:
    return RowSelection(sort=output.sort, top=output.top, bottom=output.bottom)


def _print(report: Report, output: OutputFlags, *, is_write_up: bool, as_review: bool) -> None:
    if output.json:
        sys.stdout.buffer.write(report.to_json().encode() + b"\n")
    elif output.csv:
        sys.stdout.buffer.write(report_csv(report, write_up=is_write_up).encode())
    else:
        asked = (output.top or 0) + (output.bottom or 0)
        tables = ReportTables(report, max(asked, MOST_ROWS), as_review=as_review)
        results().print(tables, crop=False)
    sys.stdout.flush()
    for name, model in report.models.items():
        if model.rejected:
            say(f"{name}: {rejects_of(model)}")
        if not output.is_table:  # A table shows its own.
            for warning in model.warnings:
                say(f"{name}: {warning}")
