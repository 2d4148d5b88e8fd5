"""For a reader without the config: what each model counts, and what it rejected and why."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from pathlib import PurePath
from typing import Any

import msgspec
from msgspec.structs import asdict

from stream_bayes.config import Config
from stream_bayes.models.operator import FieldUse
from stream_bayes.sources.settings import SourceSettings
from stream_bayes.store.connection import Connection
from stream_bayes.store.counts import StoredCounts
from stream_bayes.store.rejects import Reject, Rejects, distinct_events
from stream_bayes.store.snapshot import REJECTS


class ModelDescription(msgspec.Struct):
    kind: str
    sources: list[str]
    """Each as a topic, a file's name, or how it is sent. Hosts and folders are left out."""
    is_timed: bool
    """Whether its events have times, which looking back needs."""
    settings: dict[str, Any]
    """Those that were given, by their names in a config."""


def describe_models(config: Config) -> dict[str, ModelDescription]:
    return {
        name: ModelDescription(
            kind=config[name].operator.kind,
            sources=[
                _source(source, config.sources[source])
                for source in sources
                if source in config.event_sources
            ],
            is_timed=config[name].timed,
            settings={
                one.name: msgspec.to_builtins(value, enc_hook=str)
                for one in fields(model)
                if (value := getattr(model, one.name)) not in (one.default, [], {})
            },
        )
        for name, (model, sources) in config.models.items()
    }


def _source(name: str, source: SourceSettings) -> str:
    if source.topic is not None:
        return f"the Kafka topic {source.topic}"
    if source.url == "http":
        return f"events posted to {name}"
    return "events handed to the program" if source.url == "-" else PurePath(source.url).name


class RejectSummary(msgspec.Struct):
    model: str
    reason: str
    events: int
    kept: int
    """How many of the events are still stored. Old ones are dropped, but stay counted."""
    partition: str | None = None
    position: int | None = None
    """Where the oldest that is kept lies in its source."""


class RejectReason(RejectSummary):
    field: str | None = None
    """The name of the field at fault. None if it is the record as a whole."""


class AllRejects(msgspec.Struct):
    events: int
    """An event that several models rejected counts once."""
    is_exact: bool
    """If not, there were at least so many: some are no longer stored, and can't be matched."""
    reasons: list[RejectReason]


def summarize_rejects(
    connection: Connection, models: Mapping[str, int]
) -> Iterator[tuple[RejectSummary, Reject | None]]:
    """Each with the oldest that is kept. `models` has each one's id in the store."""
    for name, number in sorted(models.items()):
        kept = Rejects(connection, number).first_by_reason()
        counted = StoredCounts(connection, number).counters(REJECTS)
        for reason, events in sorted(counted.items(), key=lambda item: (-item[1], item[0])):
            first, count = kept.get(reason, (None, 0))
            place = (first.partition, first.position) if first else ()
            yield RejectSummary(name, reason, events, count, *place), first


def all_rejects(connection: Connection, config: Config, models: Mapping[str, int]) -> AllRejects:
    reasons = [
        RejectReason(**asdict(one), field=_field_named(one.reason, config[one.model].fields))
        for one, _ in summarize_rejects(connection, models)
    ]
    counted: Counter[str] = Counter()
    for one in reasons:
        counted[one.model] += one.events
    most = max(counted.values(), default=0)
    if len(counted) <= 1:
        return AllRejects(most, True, reasons)
    distinct = distinct_events(connection, [models[name] for name in counted])
    return AllRejects(max(distinct, most), all(one.kept == one.events for one in reasons), reasons)


def _field_named(reason: str, uses: Sequence[FieldUse]) -> str | None:
    """A reason that is about a field starts with its name, or with its column's and a colon.

    >>> _field_named("net total is missing", [FieldUse("net", "by"), FieldUse("net total", "by")])
    'net total'
    >>> _field_named("order: not valid JSON", [FieldUse("order.total", "by")])
    'order'
    """
    fields = [use.field for use in uses]
    column = reason.partition(": ")[0]
    named = [field for field in fields if reason.startswith((f"{field} ", f"{field},"))]
    named += [column for field in fields if f"{field}.".startswith(f"{column}.")]
    return max(named, key=len, default=None)
