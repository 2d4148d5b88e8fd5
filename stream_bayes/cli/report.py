"""Writing a report: as tables, JSON or CSV to stdout, and as a page to a file."""

import sys
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from stream_bayes.cli.flags import OutputFlags, PeriodFlags
from stream_bayes.cli.logs import say
from stream_bayes.cli.output import rejects_of, results
from stream_bayes.cli.stores import check_not_store_or_input, open_to_read
from stream_bayes.config import load_config
from stream_bayes.engine.overview import describe_models
from stream_bayes.engine.reporter import Reporter
from stream_bayes.errors import ConfigError
from stream_bayes.models.experiment.report import one_experiment
from stream_bayes.outputs.csv import report_csv
from stream_bayes.outputs.table import MOST_ROWS, ReportTables
from stream_bayes.report import Report
from stream_bayes.selection import ALL_ROWS, PeriodSelection, RowSelection, selected


def show(
    config: Path,
    model: str | None,
    experiment: str | None,
    prior: str | None,
    as_of: str | None,
    store: str | None,
    period: PeriodFlags,
    output: OutputFlags,
) -> None:
    loaded = load_config(config).complete_up_to(as_of)
    loaded = replace(loaded, store=store or loaded.store)
    check_not_store_or_input("html", output.html, loaded)
    with closing(open_to_read(loaded.store)) as database:
        selection = PeriodSelection(**asdict(period))
        write_report(
            Reporter(loaded, database),
            output,
            prior,
            model,
            experiment,
            period=selection,
            as_review=True,
        )


def write_report(
    reporter: Reporter,
    output: OutputFlags,
    prior: str | None = None,
    model: str | None = None,
    experiment: str | None = None,
    *,
    period: PeriodSelection,
    as_review: bool = False,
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

    report = report_with(rows := rows_of(output), period)
    try:
        _print(report, output, is_write_up=experiment is not None, as_review=as_review)
    finally:  # The terminal may have closed, and the page be all that is left.
        if output.html:
            from stream_bayes.outputs.page import Origin, static_page

            # The page does its own ranking, over all rows.
            view = {"sort": rows.sorted_by, "top": rows.top, "bottom": rows.bottom}
            view["step"] = period.step
            steps = report_with(ALL_ROWS, period) if period.step else None
            period = replace(period, step=None)
            whole = report_with(ALL_ROWS, period)
            history = partial(reporter.history, prior=prior, period=period)
            origin = Origin(
                history, describe_models(reporter.config), prior, view=view, steps=steps
            )
            _write_page(output.html, static_page(whole, origin))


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


def _write_page(path: Path, page: str) -> None:
    try:
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise ConfigError(f"html: {path} can't be written: {error.strerror}.") from None
