"""Writing a report: as tables or JSON to stdout, and as a page to a file."""

import sys
from functools import partial
from pathlib import Path

from stream_bayes.cli.options import OutputFlags
from stream_bayes.cli.terminal import results, say
from stream_bayes.engine.reporter import Reporter
from stream_bayes.errors import ConfigError
from stream_bayes.outputs.csv import report_csv
from stream_bayes.outputs.table import MOST_ROWS, ReportTables
from stream_bayes.report import Report


def write_report(reporter: Reporter, output: OutputFlags, prior: str | None = None) -> None:
    report = reporter.report(prior, output.rows)
    try:
        _print(report, output)
    finally:  # The terminal may have closed, and the page be all that is left.
        if output.html:
            from stream_bayes.outputs.page import static_page

            whole = reporter.report(prior)  # The page does its own ranking.
            _write(output.html, static_page(whole, partial(reporter.history, prior=prior)))


def _print(report: Report, output: OutputFlags) -> None:
    if output.json:
        sys.stdout.buffer.write(report.to_json().encode() + b"\n")
    elif output.csv:
        sys.stdout.buffer.write(report_csv(report).encode())
    else:
        asked = (output.top or 0) + (output.bottom or 0)
        results().print(ReportTables(report, max(asked, MOST_ROWS)), crop=False)
    sys.stdout.flush()
    for name, model in report.models.items():
        if model.rejected:
            say(f"{name}: {rejects_of(report, name)}")
        for warning in () if output.is_table else model.warnings:
            say(f"{name}: {warning}")


def rejects_of(report: Report, name: str) -> str:
    model = report[name]
    commonest = sorted(model.rejects.items(), key=lambda item: -item[1])
    reasons = "; ".join(f"{reason} ({count:,})" for reason, count in commonest)
    return f"{model.rejected:,} event{'s' * (model.rejected != 1)} rejected: {reasons}"


def _write(path: Path, page: str) -> None:
    try:
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise ConfigError(f"html: {path} can't be written: {error.strerror}.") from None
