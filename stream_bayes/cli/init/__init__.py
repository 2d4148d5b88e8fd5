"""`init`: a first config for a source's events. It runs as it is, and says where it has guessed."""

import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from rich.console import Console

from stream_bayes.cli.flags import STDOUT, ReadingFlags, given, source_settings
from stream_bayes.cli.init.classifiers import classifier
from stream_bayes.cli.init.experiments import table_experiment, tracked_experiments
from stream_bayes.cli.init.rates import counted_rate, event_rate
from stream_bayes.cli.init.sample import (
    Sample,
    Section,
    Setting,
    document,
    field_table,
    first,
    is_writable,
)
from stream_bayes.cli.logs import say
from stream_bayes.cli.output import new_file
from stream_bayes.cli.stores import first_batches
from stream_bayes.errors import ConfigError, InputError
from stream_bayes.sources import HTTP, is_path

_TIME_NAMES = (
    r"timestamp|eventtime|time|ts",
    r"originaltimestamp|(created|occurred)(at|on|time|date)?|date",
    r"(?!\$|.*(fivetran|airbyte|sdc|dlt|etl|sync|loaded|loadtime|ingest|insert|extract|uuidts)).*",
)
_ID_NAME = r"messageid|eventid|uuid|eventuuid|\$?insertid"


def init(source: str, output: Path, sample: int, reading: ReadingFlags) -> None:
    if source == HTTP:
        raise ConfigError("posted events can't be sampled. Save some to a file, and name that.")
    settings = source_settings(source, reading)
    events: list[dict[str, Any]] = []
    reasons: set[str] = set()
    for batch in first_batches("events", settings, sample):
        events += batch.records.sample(sample - len(events))
        if not events:
            reasons.update(rejection.reason for rejection in batch.records.decode([]).rejections)
    if not events:
        why = f"no event can be read: {'; '.join(sorted(reasons))}" if reasons else "no events yet"
        raise InputError(f"{source}: {why}.")
    flags = given(**asdict(reading))
    if rows := _changed_rows(events):
        events, settings = rows, replace(settings, envelope="debezium")
        flags["envelope"] = "debezium"
    seen = Sample.of(events, settings)
    say(f"The fields of the first {len(events):,} events:")
    Console(stderr=True, width=None if sys.stderr.isatty() else 200).print(field_table(seen))
    text = document(_draft(seen, _url_from(output, source), flags))
    with new_file(output) as file:
        file.write(text.encode())
    if output == STDOUT:
        say("Save the config with --output NAME.toml, then try `stream-bayes check NAME.toml`.")
    else:
        say(f"Wrote {output}. Read it over, then try `stream-bayes check {output}`.")


def _changed_rows(events: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """If the events are Debezium's changes, the rows that they leave."""
    rows = [
        {
            name.removeprefix(f"{at}after."): event[name]
            for name in event
            if name.startswith(f"{at}after.")
        }
        for event in events
        for at in ("", "payload.")
        if event.get(f"{at}op") in ("c", "r", "u")
    ]
    return [row for row in rows if row]


def _url_from(config: Path, source: str) -> str:
    """A config's relative paths start at its folder, and a printed one may be saved anywhere."""
    if not is_path(source):
        return source
    path = Path(os.path.expanduser(source)).absolute()  # noqa: PTH111  Path's raises on ~name.
    folder = config.absolute().parent
    is_beside = config != STDOUT and path.is_relative_to(folder)
    return f"./{path.relative_to(folder)}" if is_beside else str(path)


def _draft(sample: Sample, url: str, flags: Mapping[str, str]) -> list[Section]:
    """`flags` are the reading settings that the user gave."""
    if not is_writable(url):
        raise ConfigError(f"a config can't name {url!a}. Rename it.")
    source = [Setting("url", url), *_given(flags), *_stamps(sample, flags)]
    timed = any(setting.key == "time" and setting.is_on for setting in source)
    models = (
        tracked_experiments(sample, timed=timed)
        or counted_rate(sample)
        or table_experiment(sample, timed=timed)
        or classifier(sample)
        or event_rate(sample)
    )
    store = Setting(
        "store", "counts.db", "The store is named after this file by default.", is_on=False
    )
    opening = f"Drafted from {len(sample.events):,} events. Try it with `check`, then `run` it."
    return [Section("", opening, [store]), Section("sources.events", "", source), *models]


def _given(flags: Mapping[str, str]) -> Iterator[Setting]:
    for key, value in flags.items():
        if key == "registry" and "@" in value:
            yield Setting(key, "${REGISTRY_URL}", "Set this variable to the URL with its login.")
        else:
            yield Setting(key, value)


def _stamps(sample: Sample, flags: Mapping[str, str]) -> Iterator[Setting]:
    if sample.reading.envelope:  # A change has its own time, and a row's id is no event's.
        return
    times = (field for field in sample.usable("time") if field.is_usual)
    if "time" not in flags and (time := first(times, *_TIME_NAMES, ".*")):
        if time.needs_date_order:
            comment = "Its dates may be day-first or month-first. Say which, and use both lines."
            yield Setting("time", time.name, comment, is_on=False)
            yield Setting("date_order", "day-first", is_on=False)
        else:
            zone = "" if "timezone" in flags else " A time that names no zone is in UTC."
            yield Setting("time", time.name, f"When each event happened.{zone}")
    elif "time" not in flags and (time := first(sample.usable("number", "name"), _TIME_NAMES[0])):
        comment = "Its values don't read as times. Use this line, and `check` says why."
        yield Setting("time", time.name, comment, is_on=False)
    names = (field for field in sample.usable("name", "number", "category") if field.is_usual)
    if "id" not in flags and (event_id := first(names, _ID_NAME)):
        # Events with no id would be rejected, and a much-repeated id may name, say, a concert.
        is_own = event_id.share > 0.99 and 2 * len(event_id.values) > event_id.values.total()
        yield Setting("id", event_id.name, "An event whose id was seen before counts once.", is_own)
