"""Removing one person from the store: all of them, and nothing of anyone else.

It goes by what the store says of its models, so it also reaches those that a config lacks.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from hashlib import blake2b
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl

from stream_bayes.config import Config
from stream_bayes.engine.registration import open_runtimes
from stream_bayes.errors import ConfigError, some_of
from stream_bayes.events.events import Events, read_events
from stream_bayes.events.json_records import JsonRecords
from stream_bayes.events.parse_options import ParseOptions
from stream_bayes.events.records import Mask
from stream_bayes.events.values import name_of
from stream_bayes.models.binding import BoundModel
from stream_bayes.models.kinds import KINDS, runtime_type
from stream_bayes.models.person import (
    IdFields,
    Person,
    event_id_fields,
    events_of,
    is_distinctive,
    is_unique,
    merged,
)
from stream_bayes.store import catalog
from stream_bayes.store.catalog import ModelRecord
from stream_bayes.store.connection import Connection, Rows
from stream_bayes.store.counts import StoredCounts
from stream_bayes.store.database import Database
from stream_bayes.store.event_ids import EventIds
from stream_bayes.store.inbox import wait_for_posts
from stream_bayes.store.outbox import close_gaps
from stream_bayes.store.rejects import Reject
from stream_bayes.store.schema import PRIMARY_KEYS, pages

ANY_ID_FIELD = ""
"""Stands for every field by which a model tells people apart, whatever its name."""
ERASED_POST = b""
"""Keeps an erased post's position, since a gap in an inbox means that posts have expired."""


class TextColumn(NamedTuple):
    """A column that may hold anybody's id, and what erasing does with it."""

    table: str
    column: str
    paths: tuple[str, ...] = ()
    """For a column of JSON, the objects whose fields say whose it is. The person's own rows go, and
    those that only mention them are redacted. Of any other column, those that mention them go."""
    blank: bytes | None = None
    """If given, the row stays, with this in the column."""


_EVENT = ("", "before.", "after.", "payload.before.", "payload.after.")  # Debezium's rows too.
_MESSAGE = ("group.",)
TEXT_COLUMNS = (
    TextColumn("inbox", "record", _EVENT, blank=ERASED_POST),
    TextColumn("outbox", "body", _MESSAGE),
    TextColumn("rejects", "record", _EVENT + _MESSAGE),
    TextColumn("announcements", "message", _MESSAGE),
    TextColumn("receipts", "key"),
    TextColumn("states", "key"),
)
"""Facts, counts and the event log are erased by the kind of model that keeps them."""


class ErasedIds:
    """Salted hashes, which keep a person from coming back when a source is read again.

    An id is erased under a field, since user 7 and ticket 7 have nothing in common.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def fields(self) -> set[str]:
        """Those under which any id is erased, in lower case."""
        # Every batch asks, so it skips through the index and doesn't read each id.
        found = self._connection.run("SELECT MIN(field) FROM erased")[0]
        while found[-1] is not None:
            found += self._connection.run(
                "SELECT MIN(field) FROM erased WHERE field > ?", found[-1]
            )[0]
        return set(found[:-1])

    def add(self, field: str, ids: Iterable[str]) -> None:
        self._connection.each(
            "INSERT INTO erased SELECT column1, ? FROM {rows} WHERE true ON CONFLICT DO NOTHING",
            [sorted(self._by_digest(field, ids))],
            field.lower(),
        )

    def among(self, field: str, ids: pl.Series) -> list[str]:
        by_digest = self._by_digest(field, ids.drop_nulls().unique().to_list())
        few = self._connection.run("SELECT digest FROM erased LIMIT ?", len(by_digest))
        if len(few) < len(by_digest):
            return [by_digest[digest] for (digest,) in few if digest in by_digest]
        sql = f"SELECT digest FROM erased WHERE digest {self._connection.in_rows}"
        return [by_digest[digest] for (digest,) in self._connection.each(sql, [list(by_digest)])]

    def _by_digest(self, field: str, ids: Iterable[str]) -> dict[str, str]:
        salt = catalog.store_id(self._connection).encode()
        prefix = f"{field.lower()}\0" if field else ""
        return {
            blake2b(f"{prefix}{one}".encode(), digest_size=16, key=salt).hexdigest(): one
            for one in ids
        }


class ErasedFilter:
    """Keeps erased people out of some models of one source."""

    def __init__(self, connection: Connection, source: str, models: Iterable[BoundModel]) -> None:
        self._erased = ErasedIds(connection)
        self._erased_under = self._erased.fields()
        self._id_fields: IdFields = {}
        self.fields: IdFields = {}
        """Those that may hold an erased id."""
        for model in models if self._erased_under else ():
            stored = {"model": model.fingerprint(), "sources": {}}
            own = KINDS[model.section].runtime.id_fields(stored)
            if model.operator.keeps_event_ids and (event_id := model.sources[source].id):
                own = {event_id: None, **own}
            read = [use.field for use in model.operator.fields]
            named = {field: None for field in read if field.lower() in self._erased_under}
            self._id_fields = merged([self._id_fields, own])
            self.fields = merged([self.fields, named, own])

    def matches(self, events: Events) -> Mask:
        return events_of(events, self.fields, self._among)

    def ids_among(self, ids: pl.Series) -> list[str]:
        return [one for field in self._id_fields for one in self._among(field, ids)]

    def _among(self, field: str, ids: pl.Series) -> list[str]:
        scopes = {field.lower(), ANY_ID_FIELD} if field in self._id_fields else {field.lower()}
        found = (self._erased.among(scope, ids) for scope in scopes & self._erased_under)
        return [one for some in found for one in some]


def screened(
    config: Config, connection: Connection, source: str, posts: Sequence[bytes]
) -> Sequence[bytes]:
    """The posts as they may be stored: blank, where they are an erased person's."""
    erased = ErasedFilter(connection, source, [config[name] for name in config.models_of(source)])
    if not erased.fields:
        return posts
    settings = config.sources[source]
    records = JsonRecords(posts, np.arange(len(posts)), settings)
    events = read_events(records, list(erased.fields), settings)
    theirs = set(events.offsets[erased.matches(events)].tolist())
    return [ERASED_POST if at in theirs else post for at, post in enumerate(posts)]


def without_erased(connection: Connection, rejects: Sequence[Reject]) -> Sequence[Reject]:
    """A model that reads no id would otherwise store an erased person's event whole."""
    erased, options = ErasedIds(connection), ParseOptions()
    if not (rejects and (fields := erased.fields() - {ANY_ID_FIELD})):
        return rejects
    scopes = {path + field: field for path in _EVENT for field in fields}
    records = JsonRecords([one.record for one in rejects], np.arange(len(rejects)), options)
    events = read_events(records, list(scopes), options)
    theirs = events_of(events, dict.fromkeys(scopes), lambda at, ids: erased.among(scopes[at], ids))
    rows = set(events.offsets[theirs].tolist())
    return [one for row, one in enumerate(rejects) if row not in rows]


class Erasure(msgspec.Struct):
    ids: list[str]
    facts: int
    rejects: int
    posted_events: int


def erase(
    config: Config, database: Database, unit: str, now: int, fields: Sequence[str] = ()
) -> Erasure:
    """`fields` hold the id. By default they are those by which the models tell people apart."""
    open_runtimes(config, database, lambda: now)
    with database.writing() as connection:
        records = dict(sorted(catalog.records(connection).items()))
        person = _find(connection, records, name_of(unit), fields)
        for field in person.fields:
            ErasedIds(connection).add(field, person.ids)
        ErasedIds(connection).add(ANY_ID_FIELD, filter(is_unique, person.ids))
    with database.writing() as connection:
        wait_for_posts(connection)  # Later ones are screened.

    def erase_from(name: str, record: ModelRecord) -> int:
        runtime = runtime_type(record.settings["model"]["kind"])
        facts = runtime.erase(database, name, record, person, now)
        with database.writing() as connection:
            StoredCounts(connection, record.id).drop_traces()
        return facts

    # Models that link ids go last, so that running it again after a kill still finds them all.
    facts = sum(erase_from(name, record) for name, record in records.items() if not record.state)
    _forget_event_ids(database, records.values(), person)
    removed = {place.table: _sweep(database, place, person) for place in TEXT_COLUMNS}
    facts += sum(erase_from(name, record) for name, record in records.items() if record.state)
    with database.writing() as connection:
        close_gaps(connection)
    database.wipe_deleted()
    return Erasure(person.ids, facts, removed["rejects"], removed["inbox"])


def _find(
    connection: Connection, records: Mapping[str, ModelRecord], unit: str, given: Sequence[str]
) -> Person:
    """All of the person's ids, and the fields that hold them."""
    wanted, ids = {field.lower() for field in given}, {unit}
    everywhere: dict[str, IdFields] = {}
    found_in: dict[str, set[str]] = {}
    for record in records.values():
        kind = record.settings["model"]["kind"]
        fields = runtime_type(kind).id_fields(record.settings)
        if not fields or (wanted and wanted.isdisjoint(map(str.lower, fields))):
            continue
        everywhere[kind] = merged([everywhere.get(kind, {}), fields])
        if known := runtime_type(kind).ids_of(connection, record, unit):
            ids.update(known)
            found_in.setdefault(kind, set()).update(map(str.lower, fields))
    if found_in and not (given or is_distinctive(unit)):
        if not set.intersection(*found_in.values()):
            names = some_of(sorted(set.union(*found_in.values())))
            raise ConfigError(
                f'nothing was erased: "{unit}" is a value of {names}, and may be two people. '
                "Say which with --field, or give it once for each."
            )
        everywhere = {kind: everywhere[kind] for kind in found_in}
    fields = merged([dict.fromkeys(given), *everywhere.values()])
    return Person(ids, fields or _last_resort(records.values(), unit))


def _last_resort(records: Iterable[ModelRecord], unit: str) -> IdFields:
    """Where no model tells people apart, the id can only be an event's or a group's."""
    fields: dict[str, str | None] = {}
    for record in records:
        fields |= event_id_fields(record.settings)
        if is_distinctive(unit):
            fields |= dict.fromkeys(record.settings["model"].get("by", ()))
    if not (fields or is_distinctive(unit)):
        raise ConfigError(f'field: no model says which field holds "{unit}". Name it with --field.')
    return fields


def _forget_event_ids(database: Database, records: Iterable[ModelRecord], person: Person) -> None:
    """Those that are the person's id. One that only holds it is a hash of more than that."""
    ids = list(filter(is_distinctive, person.ids))
    by_source = {key: ids for record in records for key in record.settings.get("origins", ())}
    with database.reading() as connection:
        readers = catalog.states(connection)
    for reader in readers:
        with database.writing() as connection:
            EventIds(connection, reader).forget_ids(by_source)


def _sweep(database: Database, place: TextColumn, person: Person) -> int:
    """Returns how many rows were the person's. It reads a snapshot, and writes in short turns."""
    key = ", ".join(PRIMARY_KEYS[place.table])
    row_is = f"({key}) = ({', '.join('?' * len(PRIMARY_KEYS[place.table]))})"
    update = f"UPDATE {place.table} SET {place.column} = ? WHERE {row_is}"
    removed = 0
    for changes in list(_changes(database, place, person, key)):
        with database.writing() as connection:
            for *row, redacted in changes:
                removed += redacted is None
                if redacted is None and place.blank is None:
                    connection.run(f"DELETE FROM {place.table} WHERE {row_is}", *row)
                else:
                    connection.run(update, redacted or place.blank, *row)
    return removed


def _changes(database: Database, place: TextColumn, person: Person, key: str) -> Iterator[Rows]:
    """By page, the keys of the rows to change, each with its new text, or None if it goes."""
    with database.reading() as connection:
        for page in pages(connection, place.table, f"{key}, {place.column}"):
            values = [row[-1] for row in page]
            if not place.paths:
                changes = [(*row[:-1], None) for row in page if person.is_mentioned(row[-1])]
            else:
                theirs = _are_theirs(values, person, place.paths)
                changes = []
                for (*row, value), is_theirs in zip(page, theirs, strict=True):
                    text = value.decode(errors="surrogateescape")
                    if is_theirs:
                        changes.append((*row, None))
                    elif person.is_mentioned(text):
                        redacted = person.redacted_json(text).encode(errors="surrogateescape")
                        changes.append((*row, redacted))
            if changes:
                yield changes


def _are_theirs(records: Sequence[bytes], person: Person, paths: Sequence[str]) -> list[bool]:
    fields = {
        path + field: overruling and path + overruling
        for path in paths
        for field, overruling in person.fields.items()
    }
    options = ParseOptions()
    events = read_events(JsonRecords(records, np.arange(len(records)), options), [*fields], options)
    theirs = Person(person.ids, fields).owns(events)
    # Nobody can tell whose an unreadable record is, and no model has counted it.
    for _, unreadable in events.rejections:
        for at in np.flatnonzero(unreadable).tolist():
            theirs[at] = person.is_mentioned(records[events.offsets[at]].decode(errors="replace"))
    found: list[bool] = pl.Series(np.arange(len(records))).is_in(events.offsets[theirs]).to_list()
    return found
