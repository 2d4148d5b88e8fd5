"""Writing a report: as tables or JSON to stdout, and as a page to a file."""

import sys
from functools import partial
from pathlib import Path

from stream_bayes.cli.options import OutputFlags
from stream_bayes.cli.terminal import results, say
from stream_bayes.engine.reporter import Reporter
from stream_bayes.errors import ConfigError
from stream_bayes.outputs.table import ReportTables
from stream_bayes.report import Report


def write_report(reporter: Reporter, output: OutputFlags, prior: str | None = None) -> None:
    report = reporter.report(prior)
    try:
        _print(report, as_json=output.json)
    finally:  # The terminal may have closed, and the page be all that is left.
        if output.html:
            from stream_bayes.outputs.page import static_page

            _write(output.html, static_page(report, partial(reporter.history, prior=prior)))


def _print(report: Report, *, as_json: bool) -> None:
    if as_json:
        sys.stdout.buffer.write(report.to_json().encode() + b"\n")
    else:
        results().print(ReportTables(report), crop=False)
    sys.stdout.flush()
    for name, model in report.models.items():
        if model.rejected:
            say(f"{name}: {rejects_of(report, name)}")
        for warning in model.warnings if as_json else ():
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
