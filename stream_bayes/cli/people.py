"""The commands about single people: explain, export and erase."""

from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from stream_bayes.cli.new_files import check_not_store_or_input, new_file
from stream_bayes.cli.options import ConfigArgument, StoreFlag
from stream_bayes.cli.terminal import print_json, results, say
from stream_bayes.errors import ConfigError, some_of

if TYPE_CHECKING:
    from stream_bayes.config import Config
    from stream_bayes.models.experiment.explanation import Explanation
    from stream_bayes.models.experiment.runtime import ExperimentRuntime
    from stream_bayes.store.database import Database

_MOST_LISTED = 50
_OTHER_FORMATS = (".xlsx", ".xls", ".json", ".jsonl", ".tsv", ".gz", ".zip")


def explain(
    config: ConfigArgument,
    model: str,
    /,
    *,
    unit: str,
    json: bool = False,
    store: StoreFlag = None,
) -> None:
    """Show one person's ids, exposures and goal events, and how and why they count.

    Args:
        model: The name of one of the config's experiments.
        unit: Any of the person's ids.
        json: Print it as JSON, with every event.
    """

    from stream_bayes.cli.stores import open_config

    _check_unit(unit)
    with open_config(config, store) as (loaded, database):
        found = _experiment(loaded, database, model).explain(unit)
    if json:
        print_json(found)
    else:
        _print_explanation(found)


def export(
    config: ConfigArgument,
    model: str,
    /,
    *,
    output: Annotated[Path, Parameter(allow_leading_hyphen=True)],
    store: StoreFlag = None,
) -> None:
    """Write a row for each person and experiment, with a column for each goal.

    Args:
        model: The name of one of the config's experiments.
        output: A new file, or `-`. It is Parquet if its name ends in `.parquet`, and else CSV.
    """
    import polars as pl

    from stream_bayes.cli.stores import open_config
    from stream_bayes.outputs.csv import as_cells

    if output.suffix.lower() in _OTHER_FORMATS:
        raise ConfigError(f"output: it can't write {output.suffix}. Name a .csv or .parquet file.")
    rows = 0
    with open_config(config, store) as (loaded, database):
        check_not_store_or_input("output", output, loaded)
        pages = _experiment(loaded, database, model).export()
        first = next(pages)  # Before the file is made, so that an error leaves none.
        with new_file(output, private=True) as file:
            if output.suffix.lower() in (".parquet", ".pq"):
                (whole := pl.concat([first, *pages])).write_parquet(file)
                rows = len(whole)
            else:
                for page in chain([first], pages):
                    as_cells(page).write_csv(file, include_header=page is first)
                    rows += len(page)
    say(f"Wrote {rows:,} row{'s' * (rows != 1)}.")


def erase(
    config: ConfigArgument, /, *, unit: str, field: list[str] | None = None, store: StoreFlag = None
) -> None:
    """Take one person's counts back, and remove their ids from the store for good.

    Args:
        unit: Any of the person's ids.
        field: A field that holds it. By default, each `unit`, `anonymous` and `key`.
    """
    from stream_bayes.cli.stores import open_config
    from stream_bayes.engine import erasure
    from stream_bayes.waiting import microseconds_now

    _check_unit(unit)
    with open_config(config, store) as (loaded, database):
        gone = erasure.erase(loaded, database, unit, microseconds_now(), field or ())
    found = (
        f"Erased. Ids: {len(gone.ids):,}. Facts: {gone.facts:,}. Rejects: {gone.rejects:,}. "
        f"Posted events: {gone.posted_events:,}."
        if gone.facts or gone.rejects or gone.posted_events
        else "No facts, rejects or posted events had this id. Check its spelling or its --field."
    )
    say(f"{found} Their events are skipped from now on.")


def _experiment(config: "Config", database: "Database", name: str) -> "ExperimentRuntime":
    from stream_bayes.engine.reporter import Reporter
    from stream_bayes.models.experiment.runtime import ExperimentRuntime

    return Reporter(config, database).runtime(name, ExperimentRuntime, "it keeps no facts of users")


def _check_unit(unit: str) -> None:
    if not unit.strip():
        raise ConfigError("unit: it is empty. Give one of the person's ids.")


def _print_explanation(found: "Explanation") -> None:
    from rich.text import Text

    from stream_bayes.cli.listing import listing
    from stream_bayes.outputs.table import printable

    console = results()
    console.print(Text(printable(f"{found.unit}: {found.summary}"), "bold"))
    if len(found.ids) > 1:
        console.print(Text(printable(f"Ids: {some_of(found.ids, _MOST_LISTED)}")))
    for run in found.experiments:
        console.print(Text(f"\n{printable(run.experiment)}", "bold"))
        for line in run.why:
            console.print(Text(printable(line)))
    events = [
        (one.time, one.id, f"exposed to {one.experiment}: {one.variant}") for one in found.exposures
    ]
    events += [
        (one.time, one.id, ", ".join(one.goals) + (f": {one.amount:,.10g}" if one.amount else ""))
        for one in found.events
    ]
    rows = sorted((f"{time:%F %T}" if time else "", id_, what) for time, id_, what in events)
    if rows:
        console.print("", listing(["time (UTC)", "id", "event"], rows[:_MOST_LISTED]))
    if len(rows) > _MOST_LISTED:
        console.print(f"And {len(rows) - _MOST_LISTED:,} more: --json lists them all.")
