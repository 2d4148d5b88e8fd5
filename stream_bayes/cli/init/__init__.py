"""`init`: a first config for a source's events. It runs as it is, and says where it has guessed."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from itertools import product
from pathlib import Path
from typing import Any

from rich.console import Console

from stream_bayes.cli.flags import STDOUT, ReadingFlags, given, source_settings
from stream_bayes.cli.init.experiments import table_experiment, tracked_experiments
from stream_bayes.cli.init.sample import (
    EVENT_NAME,
    GUESS,
    UNIT_NAME,
    VARIANT_NAME,
    Field,
    Sample,
    Section,
    Setting,
    choices,
    condition,
    document,
    field_table,
    first,
    is_writable,
    likeliest,
    yes_or_no,
)
from stream_bayes.cli.logs import say
from stream_bayes.cli.output import new_file
from stream_bayes.cli.stores import first_batches
from stream_bayes.errors import ConfigError, InputError, some_of
from stream_bayes.sources import HTTP, is_path

_TIME_NAMES = (
    r"timestamp|eventtime|time|ts",
    r"originaltimestamp|(created|occurred)(at|on|time|date)?|date",
    r"(?!\$|.*(fivetran|airbyte|sdc|dlt|etl|sync|loaded|loadtime|ingest|insert|extract|uuidts)).*",
)
_ID_NAME = r"messageid|eventid|uuid|eventuuid|\$?insertid"
_STATUS_NAME = rf".*(status|result|outcome)|state|{EVENT_NAME}"
_LABEL_NAME = r"label|class|category|type|intent|topic|team|target|sentiment"
_TRIALS_NAME = r"trials|visitors|visits|users|impressions|sessions|sent|attempts"
_SUCCESSES_NAME = r"successes|conversions|clicks|orders|signups|purchases"
_THING_NAME = r"(?i:(^|[\W_])(id|key))$|[a-z]Id$"
_UNSETTLED = r"(?i)pending|creat|processing|progress|initiat|request|queued|^(new|open|started)$"
_SHOWN = r"(?i)impress|view|show|serve|sent|deliver"
_FEW_VALUES, _EVENTS_OF_A_THING, _MANY_FIELDS = 20, 6, 6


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
    rows = []
    for event, at in product(events, ("", "payload.")):
        if event.get(f"{at}op") in ("c", "r", "u"):
            names = (name for name in event if name.startswith(f"{at}after."))
            rows.append({name.removeprefix(f"{at}after."): event[name] for name in names})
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
        or _counted_rate(sample)
        or table_experiment(sample, timed=timed)
        or _classifier(sample)
        or _event_rate(sample)
    )
    store = Setting("store", "counts.db", "By default it is named after this file.", is_on=False)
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


def _classifier(sample: Sample) -> list[Section]:
    categories = list(sample.usable("category", "yes or no"))
    labels = [field for field in categories if field.is_usual and len(field.values) > 1]
    if not (label := first(labels, _LABEL_NAME, rf".*({_LABEL_NAME})")):
        return []
    has_outcome = _status(sample) or yes_or_no(sample, named=True)
    if texts := [field.name for field in sample.usable("text") if field.is_usual]:
        features = Setting("text", texts)
    elif len(categories) == len(sample.fields) >= _MANY_FIELDS and not has_outcome:
        features = Setting("category", [field.name for field in categories if field is not label])
    else:
        return []
    settings = [Setting("label", label.name, f"The true class. {GUESS}"), features]
    return [Section("classifiers.main", "Learns each event's class.", settings)]


def _status(sample: Sample) -> Field | None:
    """A field whose values, such as `ok` and `failed`, are outcomes."""
    return first((f for f in sample.usable("category", "number") if f.share > 0.5), _STATUS_NAME)


def _counted_rate(sample: Sample) -> list[Section]:
    trials = first(sample.usable("number"), _TRIALS_NAME)
    successes = first(sample.usable("number", "yes or no"), _SUCCESSES_NAME)
    if not (trials and successes):
        return []
    settings = [Setting("trials", trials.name), Setting("successes", successes.name)]
    return [_rate_section("Each row is a count of trials.", settings, sample)]


def _event_rate(sample: Sample) -> list[Section]:
    used = _status(sample)
    if successes := yes_or_no(sample, named=used is not None):
        used = None
    elif used and (success := condition(used.name, "=", likeliest(used.values)[:1])):
        successes = [success]
    if not successes:
        raise InputError(
            f"no field looks like an outcome. There are: {some_of(list(sample.fields))}. "
            "Name one yourself, as in `stream-bayes rate SOURCE --success FIELD=VALUE`."
        )
    settings = [Setting("success", successes[0], f"What makes it a success. {GUESS}")]
    if len(successes) > 1:
        settings = choices("success", successes)
    return [
        _of_things(sample, settings, used)
        or _rate_section("Each event is a trial.", settings, sample, used)
    ]


def _of_things(sample: Sample, settings: list[Setting], used: Field | None) -> Section | None:
    """If the events of one id are an impression and its click, or a payment's states."""
    fields = sample.usable("name", "number", "category", "yes or no")
    ids = [one for one in fields if one.is_usual and re.search(_THING_NAME, one.name)]
    ids.sort(key=lambda field: -len(field.values))
    thing = next((one for one in ids if used and _changes(sample, one, used)), None)
    if sample.reading.envelope and ids:
        thing = first(ids, "id") or ids[0]
    if thing is None:
        return None
    others = likeliest(used.values)[1:] if used else []
    shown = [value for value in others if re.search(_SHOWN, value)][:1]
    is_shown = shown and used and used.is_called(EVENT_NAME)
    if used and is_shown and (exposure := condition(used.name, "=", shown)):
        joined = [
            Setting("unit", thing.name, f"What joins the events of one trial. {GUESS}"),
            Setting("exposure", exposure, "The event that makes it a trial."),
            *settings,
            Setting("within", "1h", "How soon after the exposure it must succeed.", is_on=False),
        ]
        exposures = sample.where(used.name, shown)
        return _rate_section("Each unit is a trial.", joined, exposures, used, thing)
    unsettled = [value for value in others if re.search(_UNSETTLED, value)]
    if not (unsettled or sample.reading.envelope or thing.name == sample.reading.id):
        return None
    keyed = [Setting("key", thing.name, f"It counts as its latest event has it. {GUESS}")]
    if used and unsettled and (settled := condition(used.name, "!=", unsettled)):
        keyed.append(Setting("where", settled, "It is no trial until it has settled."))
    return _rate_section("Each key is a trial.", keyed + settings, sample, used, thing)


def _changes(sample: Sample, thing: Field, state: Field) -> bool:
    """Whether each of its values has a few events, and some have several states."""
    if thing.is_called(UNIT_NAME) or thing.values.total() > _EVENTS_OF_A_THING * len(thing.values):
        return False
    pairs = set(sample.rows(thing.name, state.name))
    return len(pairs) > len({name for name, _ in pairs})


def _rate_section(
    comment: str, settings: list[Setting], sample: Sample, *used: Field | None
) -> Section:
    names = [field.name for field in used if field]
    groups = [
        field
        for field in sample.usable("category", "name")
        if field.name not in names and field.is_usual and 2 <= len(field.values) <= _FEW_VALUES
    ]
    categories = (f for f in groups if f.kind == "category" and not f.is_called(UNIT_NAME))
    if by := first(groups, VARIANT_NAME) or next(categories, None):
        settings.append(Setting("by", [by.name], "A row for each value."))
    prior = Setting("prior", "5%:100", "A belief to start from: about 5%, worth 100 trials.", False)
    return Section("rates.main", comment, [*settings, prior])
