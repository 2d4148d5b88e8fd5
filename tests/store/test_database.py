import random
import sqlite3
import time
from contextlib import ExitStack, closing, suppress

import pytest

from stream_bayes import ConfigError, Rate, StoreError, StreamBayesError, UnavailableError, Updater
from stream_bayes.store import schema
from stream_bayes.store.database import MOST_READERS, Database
from stream_bayes.store.postgres import PostgresConnection


def test_a_store_from_a_newer_release_is_refused(store_url):
    with closing(Database(store_url)) as database, database.writing() as connection:
        connection.run("UPDATE stream_bayes SET format = format + 1")
    with pytest.raises(StoreError, match="newer release"):
        Database(store_url)


@pytest.mark.parametrize(
    ("table", "complaint"), [("stream_bayes", "newer release"), ("orders", "another program")]
)
def test_a_refused_file_is_left_untouched(tmp_path, table, complaint):
    path = tmp_path / "theirs.db"
    with closing(sqlite3.connect(path)) as theirs:
        theirs.execute(f"CREATE TABLE {table} AS SELECT 99 AS format")
    before = path.read_bytes()
    with pytest.raises(StoreError, match=complaint):
        Database(str(path))
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


def test_a_migration_runs_whole_or_not_at_all_and_keeps_the_counts(store_url, monkeypatch):
    def events_in_store():
        with Updater({"r": Rate(success="c")}, store_url) as updater:
            updater.update({"c": 1})
            return updater.report()["r"].events

    events_in_store()
    released = schema.MIGRATIONS
    monkeypatch.setattr(schema, "FORMAT", len(released) + 1)
    monkeypatch.setattr(schema, "MIGRATIONS", [*released, "CREATE TABLE more (a {text}); OOPS"])
    with pytest.raises(StoreError):
        events_in_store()
    monkeypatch.setattr(schema, "MIGRATIONS", [*released, "CREATE TABLE more (a {text})"])
    assert events_in_store() == 2


def test_a_reader_sees_one_snapshot(store_url):
    with closing(Database(store_url)) as database, database.reading() as reader:
        before = reader.run("SELECT models FROM stream_bayes")
        with database.writing() as writer:
            writer.run("UPDATE stream_bayes SET models = models + 1")
        assert reader.run("SELECT models FROM stream_bayes") == before


def test_readers_past_the_limit_wait_for_a_connection(store_url, monkeypatch):
    monkeypatch.setattr("stream_bayes.store.database._WAIT_SECONDS", 0.01)
    with closing(Database(store_url)) as database:
        with ExitStack() as stack:
            held = [stack.enter_context(database.reading()) for _ in range(MOST_READERS)]
            with pytest.raises(UnavailableError, match="busy"):
                database.size()
        with database.reading() as connection:
            assert connection in held


def test_without_a_pooler_statements_are_prepared(postgres_url):
    with closing(Database(postgres_url)) as database:
        for _ in range(10):
            database.size()
        with database.reading() as connection:
            assert connection.run("SELECT name FROM pg_prepared_statements")


def test_the_size_grows_with_what_is_stored(store_url):
    record = random.Random(0).randbytes(1_000_000)
    with closing(Database(store_url)) as database:
        with database.writing() as connection:
            before = connection.size()
            connection.run("INSERT INTO inbox VALUES ('a', 0, ?, 0, 0)", record)
        with database.reading() as connection:
            assert 0 < before < 500_000
            assert connection.size() - before == pytest.approx(len(record), rel=0.2)


def test_every_table_is_known_to_backups_and_resets(store_url):
    with closing(Database(store_url)) as database, database.reading() as connection:
        assert connection.tables() == {"stream_bayes", *schema.PRIMARY_KEYS}


@pytest.mark.parametrize("password", ["hunter2", "hun@ter2", "hun/ter2", "hun%ter2", "hun ter2"])
def test_a_password_never_reaches_an_error(postgres, password):
    with pytest.raises(StreamBayesError) as raised:
        Database(f"postgresql://nobody:{password}@127.0.0.1:{postgres.port}/nothing")
    assert "hun" not in str(raised.value)
    assert "ter2" not in str(raised.value)


def test_an_unknown_database_is_named_without_its_password():
    with pytest.raises(ConfigError, match=r"^store: mysql:// is unknown[^@]*$"):
        Database("mysql://me:secret@127.0.0.1/shop")


@pytest.mark.parametrize(
    "store",
    [
        "jdbc:postgresql://me:secret@127.0.0.1/shop",
        " postgresql://me:secret@127.0.0.1/shop",
        "host=127.0.0.1 user=me password=secret",
    ],
)
def test_another_spelling_of_a_database_is_not_taken_for_a_file(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError, match="Give a path or postgresql://") as raised:
        Database(store)
    assert "secret" not in str(raised.value)
    assert not list(tmp_path.iterdir())


def test_a_batch_that_outlasts_postgresqls_patience_is_stored_on_a_later_try(
    postgres_url, monkeypatch
):
    def store_slowly():
        with database.writing() as connection:
            connection.run("INSERT INTO inboxes VALUES ('slow', 1)")
            time.sleep(0.5)

    Database(postgres_url).close()
    monkeypatch.setattr(PostgresConnection, "_idle_seconds", 0.2)
    with closing(Database(postgres_url)) as database:
        with pytest.raises(UnavailableError):
            store_slowly()
        for _ in range(4):
            with suppress(UnavailableError):
                store_slowly()
                break
        with database.reading() as connection:
            assert connection.run("SELECT name FROM inboxes") == [("slow",)]


@pytest.mark.parametrize("rows", [0, 1, 501, 6_665, 6_666, 6_667, 14_000])
def test_each_row_is_sent_once_however_they_are_split(store_url, rows):
    columns = [list(range(start, start + rows)) for start in range(3)]
    with closing(Database(store_url)) as database, database.reading() as connection:
        found = connection.each("SELECT column1, column2, column3 FROM {rows}", columns)
    assert found == list(zip(*columns, strict=True))
