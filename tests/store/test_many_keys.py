"""The work for many keys grows with the keys asked for, and not with the table.

Work is what the database counts: PostgreSQL's rows and buffers, and SQLite's instructions.
"""

from contextlib import closing, contextmanager, suppress

import polars as pl
import pytest

from stream_bayes.engine.erasure import ErasedIds
from stream_bayes.store.counts import StoredCounts
from stream_bayes.store.database import Database
from stream_bayes.store.event_ids import EventIds
from stream_bayes.store.event_log import EventLog, UnlearnedEvents
from stream_bayes.store.keyed import States, StoredFacts
from stream_bayes.store.schema import pages

pytestmark = pytest.mark.slow

MODEL, ROWS = 7, 100_000
MOST_WORK_PER_KEY = {"postgres": 30, "sqlite": 150}
TABLES = {
    "states": "{model}, 'ids', {key}, 'state', 5",
    "event_ids": "{model}, n, n, 5, 0",
    "counts": "{model}, 'tab', {key}, 1, 1",
    "buckets": "{model}, 'time', n / 2000, 1, 'tab', {key}, 1, 1",
    "facts": "{model}, {key}, 0, 0, 0, '', 0, 1",
    "event_log": "{model}, n, n, 0, (SELECT counts FROM changes)",
    "unlearned": "'model {model}', n, {key}",
}
WORK = """SELECT SUM(pg_stat_get_xact_blocks_fetched(oid) + pg_stat_get_xact_tuples_returned(oid))
    FROM pg_class WHERE relnamespace = 'stream_bayes'::regnamespace"""


def fill(connection, model, rows):
    numbers = f"WITH RECURSIVE ns(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM ns WHERE n < {rows})"
    connection.run("INSERT INTO changes VALUES (0, 0, ?) ON CONFLICT DO NOTHING", b"")
    tables = [*TABLES.items(), ("facts", f"-{TABLES['facts']}")]
    for table, columns in tables:
        row = columns.format(model=model, key="'key ' || n")
        insert = f"INSERT INTO {table} SELECT {row} FROM ns WHERE true ON CONFLICT DO NOTHING"
        connection.run(f"{numbers} {insert}")
    ErasedIds(connection).add("", keys_of(rows, rows).to_list())


def keys_of(count, rows=ROWS):
    return pl.Series([f"key {n}" for n in range(1, rows + 1, rows // count)])


def replace_facts(connection, keys):
    facts = StoredFacts(connection, MODEL)
    facts.replace(keys, facts.read(keys[:0]))
    return len(keys) - len(facts.read(keys)) - len(facts.summaries(keys))


def counts(method, *before, after=()):
    def read(connection, keys):
        stored = StoredCounts(connection, MODEL, newest=60 * 10**6)
        found = getattr(stored, method)("tab", *before, keys.to_list(), *after)
        return len(found[0] if method == "window" else found)

    return read


def drop_blocks(connection, keys):
    log = EventLog(connection, MODEL)
    log.drop_through(len(keys))
    return len(keys) - len(log.page(0, len(keys)))


def known_ids(connection, keys):
    numbers = keys.str.strip_prefix("key ").cast(pl.Int64)
    ids, digests = EventIds(connection, MODEL), pl.DataFrame({"high": numbers, "low": numbers})
    return (~ids.add(digests, 5)[0]).sum()


# Each gives the number of keys that it found.
OPERATIONS = {
    "states": lambda on, keys: len(States(on, MODEL, "ids").get_for_update(keys)),
    "event ids": known_ids,
    "expiry": lambda on, keys: len(States(on, MODEL, "ids").delete(keys.to_list(), 6)),
    "facts": lambda on, keys: len(StoredFacts(on, MODEL).read(keys)),
    "summaries": lambda on, keys: len(StoredFacts(on, MODEL).summaries(keys)),
    "replaced facts": replace_facts,
    "erased": lambda on, keys: len(ErasedIds(on).among("", keys)),
    "totals": counts("totals"),
    "history": counts("stored_buckets"),
    "window": counts("window", 60 * 10**6, 61 * 10**6),
    "buckets": counts("buckets", 0, 60 * 10**6),
    "steps": counts("steps", 0, 60, 10, after=[None]),
    "event log": drop_blocks,
    "unlearned": lambda on, keys: len(UnlearnedEvents(on, f"model {MODEL}").between(1, len(keys))),
}


class UndoError(Exception):
    pass


@contextmanager
def undone(database):
    with suppress(UndoError), database.writing() as connection:
        yield connection
        raise UndoError


def work_of(connection, operation, *arguments):
    if connection.locks_rows:
        connection.run("SET LOCAL statement_timeout = '60s'")  # All with all would take hours.
        [(before,)] = connection.run(WORK)
        found = operation(connection, *arguments)
        return found, connection.run(WORK)[0][0] - before
    hundreds = []
    connection._sqlite.set_progress_handler(lambda: hundreds.append(1), 100)
    return operation(connection, *arguments), 100 * len(hundreds)


@pytest.fixture(
    scope="module",
    params=["sqlite", "postgres", "postgres, analysed when empty", "postgres, analysed when small"],
)
def store(request, postgres):
    """A model that has grown since its statements were prepared, with no analysis since."""
    kind = request.param.partition(",")[0]
    url = postgres.database() if kind == "postgres" else ":memory:"
    with closing(Database(url)) as database:
        with database.writing() as connection:
            for table in [*TABLES, "erased"] if kind == "postgres" else ():
                connection.run(f"ALTER TABLE {table} SET (autovacuum_enabled = false)")
            if "small" in request.param:
                fill(connection, MODEL - 1, 50)
            if "analysed" in request.param:
                connection.run("ANALYZE")
        with database.writing() as connection:
            for operation in 12 * list(OPERATIONS.values()):
                operation(connection, keys_of(2))
            fill(connection, MODEL, ROWS)
        yield database, MOST_WORK_PER_KEY[kind], "analysed" in request.param
    if kind == "postgres":
        postgres.drop(url)


@pytest.mark.parametrize("name", OPERATIONS)
def test_the_work_is_linear_in_the_keys_asked_for(store, name):
    database, most, is_analysed = store
    for count in (200,) if is_analysed else (200, 10_000, 100_000):
        with undone(database) as connection:
            found, work = work_of(connection, OPERATIONS[name], keys_of(count))
        assert found == count
        assert count <= work <= most * count


@pytest.mark.parametrize(
    ("table", "columns", "prefix"),
    [("states", "key", [MODEL, "ids"]), ("buckets", "axis, start, width, tab, key", [MODEL])],
)
def test_going_through_a_table_in_pages_reads_it_once(store, table, columns, prefix):
    database, most, _ = store
    with undone(database) as connection:
        found, work = work_of(
            connection, lambda on: sum(map(len, pages(on, table, columns, *prefix, size=500)))
        )
    assert found == ROWS
    assert work <= most * ROWS / 5


def test_a_key_that_is_asked_for_twice_is_found_once(store):
    twice = pl.concat([keys_of(1_000)] * 2)
    with undone(store[0]) as connection:
        for name in ("facts", "totals", "history", "erased"):
            assert OPERATIONS[name](connection, twice) == 1_000
