"""Transactions that meet halfway on PostgreSQL. Out of order, each pair would deadlock."""

from concurrent.futures import ThreadPoolExecutor

import polars as pl
import psycopg
import pytest

from stream_bayes import Experiment
from stream_bayes.engine import registration
from stream_bayes.engine.maintenance import Maintenance
from stream_bayes.store import keyed
from stream_bayes.store.keyed import StoredFacts
from tests.services import eventually

DAY = 86_400
SHOP = {"unit": "user", "exposure": "event=saw", "variant": "variant", "control": "A"}


@pytest.fixture
def store_url(postgres_url):
    return postgres_url


@pytest.fixture
def until_blocked(postgres_url):
    """Start some work, and give its future once it waits for a lock."""
    waiting = """SELECT 1 FROM pg_stat_activity
        WHERE datname = current_database() AND wait_event_type = 'Lock'"""

    def start(work):
        future = pool.submit(work)
        eventually(lambda: watcher.execute(waiting).fetchall())
        return future

    with ThreadPoolExecutor(1) as pool, psycopg.connect(postgres_url, autocommit=True) as watcher:
        yield start


def test_a_recount_that_retires_a_goal_meets_a_worker_that_starts(
    open_engine, until_blocked, monkeypatch
):
    goals = {"bought": {"when": "event=order"}, "viewed": {"when": "event=view"}}
    first = open_engine(Experiment(**SHOP, goals=goals), source="a.jsonl", time="t")
    first.commit([{"user": "u", "event": "saw", "variant": "A", "t": first.now}])
    changed = Experiment(**SHOP, goals={"bought": {"when": "event=order", "within": "1d"}})
    recounting, recounts = open_engine(changed, source="a.jsonl", time="t"), []

    def recount():
        while recounting.committer.background_step("s"):
            pass

    def with_the_catalog_locked(*_):
        recounts.append(until_blocked(recount))

    monkeypatch.setattr(registration, "merge_old_checkpoints", with_the_catalog_locked)
    started = open_engine(changed, source="a.jsonl", time="t")
    recounts[0].result(60)
    assert not started.report().recounting
    assert started.rows_in("models") == 2  # The second is the retired goal's reader.


def test_expiry_meets_a_batch_of_the_same_person(open_engine, until_blocked):
    goals = {"bought": {"when": "event=order", "within": "1d"}}
    engine = open_engine(
        Experiment(**SHOP, anonymous="device", goals=goals, lateness="2d"), time="t"
    )
    long_ago = engine.now - 30 * DAY
    engine.commit(
        [
            {"device": "a-device", "event": "order", "t": long_ago},
            {"device": "a-device", "user": "z-user", "event": "order", "t": long_ago + 1},
            {"user": "other", "event": "saw", "variant": "A", "t": engine.now},
        ]
    )
    before = engine.rows_in("facts WHERE kind >= 0")
    batch = open_engine(engine.committer.config.models["m"].model, time="t")
    with batch.database.writing() as connection:
        facts = StoredFacts(connection, engine.committer.ids["m"])
        ids = facts.page("").filter(pl.col("id").str.contains("-"))["id"].unique().sort()
        assert ids.str.contains("device").to_list() == [True, False]
        facts.lock(ids[:1])  # A batch that is halfway through its sorted ids.
        expiry = until_blocked(Maintenance(engine.committer).run)
        facts.lock(ids[1:])
    expiry.result(60)
    assert engine.rows_in("facts WHERE kind >= 0") < before


@pytest.mark.parametrize("facts", [(1, 10**6), (10**6, 1), (10**6, 10**6)])
def test_a_lock_on_all_ids_and_any_other_exclude_each_other(open_engine, until_blocked, facts):
    model = Experiment(**SHOP, goal="event=order")
    first, second = open_engine(model, time="t"), open_engine(model, time="t")

    def lock(connection, user, expected):
        stored = StoredFacts(connection, first.committer.ids["m"])
        stored.expect(expected)
        stored.lock(pl.Series([user]))

    def lock_another():
        with second.database.writing() as connection:
            lock(connection, "bob", facts[1])

    with first.database.writing() as connection:
        lock(connection, "ann", facts[0])
        waiting = until_blocked(lock_another)
    waiting.result(60)


def test_racing_batches_join_whether_they_lock_some_ids_or_all(open_engine, monkeypatch):
    monkeypatch.setattr(keyed, "_MOST_ROW_LOCKS", 20)
    model = Experiment(**SHOP, goal="event=order")
    engines = [open_engine(model, time="t") for _ in range(2)]

    def send(engine, size, event):
        for first in range(0, 300, size):
            users = [{"user": f"u{n}", "t": engine.now - 9} for n in range(first, first + size)]
            engine.commit([user | event for user in users], partition=event["event"])

    kinds = {"event": "saw", "variant": "A"}, {"event": "order"}
    with ThreadPoolExecutor() as workers:
        list(workers.map(send, engines, (15, 30), kinds))
    [row] = engines[0].report().rows
    assert (row.trials, row.successes) == (300, 300)
