"""The commands that read what models hold: show, predict, freeze, explain and export."""

import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl

from stream_bayes.cli.flags import OutputFlags, PeriodFlags, ReadingFlags, source_settings
from stream_bayes.cli.logs import say
from stream_bayes.cli.output import (
    by_frequency,
    counted,
    listing,
    new_file,
    print_json,
    print_line,
    results,
    write_report,
)
from stream_bayes.cli.stores import check_not_store_or_input, first_batches, open_config
from stream_bayes.engine.reporter import Reporter
from stream_bayes.errors import ConfigError, InputError, did_you_mean, some_of
from stream_bayes.events.events import Events, read_events
from stream_bayes.events.records import Records, Rejection
from stream_bayes.frozen import frozen
from stream_bayes.models.classifier.features import feature_rejections, features_in
from stream_bayes.models.classifier.prediction import first_classes, in_chunks
from stream_bayes.models.classifier.runtime import ClassifierRuntime
from stream_bayes.models.experiment.runtime import ExperimentRuntime
from stream_bayes.outputs.csv import as_cells
from stream_bayes.selection import PeriodSelection
from stream_bayes.sources import HTTP
from stream_bayes.sources.settings import SourceSettings

_EVENTS_PER_WRITE, _SAMPLED, _MOST_LISTED = 1_000, 500, 50
_OTHER_FORMATS = (".xlsx", ".xls", ".json", ".jsonl", ".tsv", ".gz", ".zip")
_NO_FACTS = "it keeps no facts of users"


def show(
    config: Path,
    as_of: str | None,
    store: str | None,
    period: PeriodFlags,
    output: OutputFlags,
    **chosen: str | None,
) -> None:
    with open_config(config, store, may_be_absent=True) as (loaded, database):
        check_not_store_or_input("html", output.html, loaded)
        reporter = Reporter(loaded.complete_up_to(as_of), database)
        write_report(reporter, output, PeriodSelection(**asdict(period)), **chosen, as_review=True)


def predict(
    config: Path, model: str, source: str, top: int | None, store: str | None, reading: ReadingFlags
) -> None:
    settings = source_settings(source, reading)
    if top is not None and top < 1:
        raise ConfigError(f"top: give a whole number from 1 up, not {top}.")
    if settings.url == HTTP:
        raise ConfigError("over HTTP, `run` the config and post to /v1/models/MODEL/predict.")
    with open_config(config, store, may_be_absent=True) as (loaded, database):
        reporter = Reporter(loaded, database)
        reporter.refresh()
        runtime = reporter.runtime(model, ClassifierRuntime, "it doesn't predict")
        decimal, *others = [settings.decimal] if settings.decimal else loaded[model].decimals
        if others:
            raise ConfigError(f'the sources of "{model}" differ in `decimal`, so give --decimal.')
        _predict_all(runtime, model, replace(settings, decimal=decimal), top)


def _predict_all(
    runtime: ClassifierRuntime, name: str, settings: SourceSettings, top: int | None
) -> None:
    """Then say what went wrong, and fail if no line can be of use."""
    features = absent = list(runtime.operator.schema.features)
    fields_seen: set[str] = set()
    reasons: Counter[str] = Counter()
    for batch in first_batches("predict", settings, sys.maxsize):
        events = read_events(batch.records, features, settings)
        rejections = [*events.rejections, *_misspelt(runtime, batch.records, events, settings)]
        rejections += feature_rejections(runtime.operator.schema, events)
        reasons.update(_write_predictions(runtime, events, rejections, top))
        absent = [field for field in absent if not events.has(field).any()]
        if absent and not fields_seen:
            fields_seen = {field for event in batch.records.sample(_SAMPLED) for field in event}
    predicted = reasons.pop("", 0)
    if reasons and not predicted:
        raise InputError(f"nothing could be predicted: {by_frequency(reasons)}")
    if reasons:
        say(f"{name}: no prediction for {reasons.total():,}: {by_frequency(reasons)}")
    for field in absent if predicted else ():
        hint = did_you_mean(field, fields_seen - {field})
        message = f'{name}: no event has a field "{field}".{hint}'
        if absent == features:
            raise InputError(f"{message} With no features, each line is only the prior.")
        say(message)


def _write_predictions(
    runtime: ClassifierRuntime, events: Events, rejections: list[Rejection], top: int | None
) -> list[str]:
    """Returns why each event has none, or "" if it has one."""
    reasons = np.full(len(events), "", dtype=object)
    for reason, mask in reversed(rejections):  # So that an event keeps its first reason.
        reasons[mask] = reason
    writes = np.arange(len(events)) // _EVENTS_PER_WRITE
    for write in np.unique(writes):
        part = writes == write
        rows = features_in(runtime.operator.schema, events.filter(part & (reasons == ""))).rows()
        predictions = (first_classes(one, top) for one in in_chunks(runtime.predict, rows))
        lines: list[dict[str, Any]] = [
            {"error": reason} if reason else msgspec.structs.asdict(next(predictions))
            for reason in reasons[part]
        ]
        if (ids := events.ids) is not None:
            lines = [{"id": id_} | line for id_, line in zip(ids.filter(part), lines, strict=True)]
        sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(lines))
        sys.stdout.buffer.flush()
    return list(reasons)


def _misspelt(
    runtime: ClassifierRuntime, records: Records, events: Events, settings: SourceSettings
) -> Iterator[Rejection]:
    if all(events.has(field).all() for field in runtime.operator.schema.features):
        return
    shapes = {tuple(event) for event in records.sample(len(events))}
    for typo in sorted(set(filter(None, map(runtime.operator.misspelling, shapes)))):
        has_typo = read_events(records, [typo.given], settings).has(typo.given)
        yield Rejection(str(typo), has_typo & ~events.has(typo.feature))


def freeze(config: Path, model: str, output: Path, store: str | None) -> None:
    with open_config(config, store) as (loaded, database):
        check_not_store_or_input("output", output, loaded)
        contents = frozen(Reporter(loaded, database), model)
    with new_file(output, private=True) as file:
        file.write(contents)
    say(f'Wrote "{model}", {len(contents):,} bytes. Read it with stream_bayes.load.')


def explain(config: Path, model: str, unit: str, json: bool, store: str | None) -> None:
    with open_config(config, store) as opened:
        found = Reporter(*opened).runtime(model, ExperimentRuntime, _NO_FACTS).explain(unit)
    if json:
        print_json(found)
        return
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


def export(config: Path, model: str, output: Path, store: str | None) -> None:
    if output.suffix.lower() in _OTHER_FORMATS:
        raise ConfigError(f"output: it can't write {output.suffix}. Name a .csv or .parquet file.")
    rows = 0
    with open_config(config, store) as (loaded, database):
        check_not_store_or_input("output", output, loaded)
        pages = Reporter(loaded, database).runtime(model, ExperimentRuntime, _NO_FACTS).export()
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
