"""The commands about single people: explain, export and erase."""

from itertools import chain
from pathlib import Path

import polars as pl

from stream_bayes.cli.logs import say
from stream_bayes.cli.output import counted, listing, new_file, print_json, print_line, results
from stream_bayes.cli.stores import check_not_store_or_input, open_config
from stream_bayes.config import Config
from stream_bayes.engine import erasure
from stream_bayes.engine.reporter import Reporter
from stream_bayes.errors import ConfigError, some_of
from stream_bayes.models.experiment.explanation import Explanation
from stream_bayes.models.experiment.runtime import ExperimentRuntime
from stream_bayes.outputs.csv import as_cells
from stream_bayes.store.database import Database
from stream_bayes.waiting import microseconds_now

_MOST_LISTED = 50
_OTHER_FORMATS = (".xlsx", ".xls", ".json", ".jsonl", ".tsv", ".gz", ".zip")


def explain(config: Path, model: str, unit: str, json: bool, store: str | None) -> None:
    _check_unit(unit)
    with open_config(config, store) as (loaded, database):
        found = _experiment(loaded, database, model).explain(unit)
    if json:
        print_json(found)
    else:
        _print_explanation(found)


def export(config: Path, model: str, output: Path, store: str | None) -> None:
    if output.suffix.lower() in _OTHER_FORMATS:
        raise ConfigError(f"output: it can't write {output.suffix}. Name a .csv or .parquet file.")
    rows = 0
    with open_config(config, store) as (loaded, database):
        check_not_store_or_input("output", output, loaded)
        pages = _experiment(loaded, database, model).export()
        first = next(pages)  # Before the file is made, so that an error leaves none.
        with new_file(output, private=True) as file:
            if output.suffix.lower() in (".parquet", ".pq"):
                whole = pl.concat([first, *pages])
                whole.write_parquet(file)
                rows = len(whole)
            else:
                for page in chain([first], pages):
                    as_cells(page).write_csv(file, include_header=page is first)
                    rows += len(page)
    say(f"Wrote {counted(rows, 'row')}.")


def erase(config: Path, unit: str, field: list[str] | None, store: str | None) -> None:
    _check_unit(unit)
    with open_config(config, store) as (loaded, database):
        gone = erasure.erase(loaded, database, unit, microseconds_now(), field or ())
    if gone.facts or gone.rejects or gone.posted_events:
        found = (
            f"Erased. Ids: {len(gone.ids):,}. Facts: {gone.facts:,}. Rejects: {gone.rejects:,}. "
            f"Posted events: {gone.posted_events:,}."
        )
    else:
        found = "No facts, rejects or posted events had this id. Check its spelling or its --field."
    say(f"{found} Their events are skipped from now on.")


def _experiment(config: Config, database: Database, name: str) -> ExperimentRuntime:

    return Reporter(config, database).runtime(name, ExperimentRuntime, "it keeps no facts of users")


def _check_unit(unit: str) -> None:
    if not unit.strip():
        raise ConfigError("unit: it is empty. Give one of the person's ids.")


def _print_explanation(found: Explanation) -> None:
    print_line(f"{found.unit}: {found.summary}", "bold")
    if len(found.ids) > 1:
        print_line(f"Ids: {some_of(found.ids, _MOST_LISTED)}")
    for run in found.experiments:
        print_line(f"\n{run.experiment}", "bold")
        for line in run.why:
            print_line(line)
    events = [(e.time, e.id, f"exposed to {e.experiment}: {e.variant}") for e in found.exposures]
    for event in found.events:
        amount = f": {event.amount:,.10g}" if event.amount else ""
        events.append((event.time, event.id, ", ".join(event.goals) + amount))
    rows = sorted((f"{time:%F %T}" if time else "", id_, what) for time, id_, what in events)
    if rows:
        results().print("", listing(["time (UTC)", "id", "event"], rows[:_MOST_LISTED]))
    if len(rows) > _MOST_LISTED:
        results().print(f"And {len(rows) - _MOST_LISTED:,} more: --json lists them all.")
