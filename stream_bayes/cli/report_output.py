"""Writing a report: as tables or JSON to stdout, and as a page to a file."""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

from stream_bayes.cli.options import OutputFlags
from stream_bayes.cli.terminal import results, say
from stream_bayes.engine.overview import describe_models
from stream_bayes.engine.reporter import Reporter
from stream_bayes.errors import ConfigError
from stream_bayes.models.experiment.report import one_experiment
from stream_bayes.outputs.csv import report_csv
from stream_bayes.outputs.table import MOST_ROWS, ReportTables
from stream_bayes.report import Report
from stream_bayes.selection import ALL_ROWS, NO_PERIOD, PeriodSelection, RowSelection, selected


def write_report(
    reporter: Reporter,
    output: OutputFlags,
    prior: str | None = None,
    model: str | None = None,
    experiment: str | None = None,
    period: PeriodSelection = NO_PERIOD,
) -> None:
    """With `model` or `experiment`, only that one is written."""

    def report_with(rows: RowSelection, period: PeriodSelection) -> Report:
        if experiment is not None:
            names = [model] if model else reporter.config.of_kind("experiment")
            models = {name: reporter.model_report(name, prior, period=period) for name in names}
            found = one_experiment(models, experiment)
            return Report({name: selected(one, rows) for name, one in found.items()})
        if model:
            return Report({model: reporter.model_report(model, prior, rows, period)})
        return reporter.report(prior, rows, period)

    report = report_with(output.rows, period)
    try:
        _print(report, output, is_write_up=experiment is not None)
    finally:  # The terminal may have closed, and the page be all that is left.
        if output.html:
            from stream_bayes.outputs.page import Origin, static_page

            # The page does its own ranking, and its charts take the place of steps.
            period = replace(period, step=None)
            whole = report_with(ALL_ROWS, period)
            history = partial(reporter.history, prior=prior, period=period)
            origin = Origin(history, describe_models(reporter.config), prior)
            _write(output.html, static_page(whole, origin))


def _print(report: Report, output: OutputFlags, *, is_write_up: bool) -> None:
    if output.json:
        sys.stdout.buffer.write(report.to_json().encode() + b"\n")
    elif output.csv:
        sys.stdout.buffer.write(report_csv(report, write_up=is_write_up).encode())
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
