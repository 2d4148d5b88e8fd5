"""The file's size, other programs that read it, and SQLite's own versions."""

import sqlite3
from contextlib import closing

import pytest

from stream_bayes import Rate, StoreError, UnavailableError, Updater
from stream_bayes.engine.maintenance import Maintenance
from stream_bayes.store import sqlite
from stream_bayes.store.database import Database
from stream_bayes.store.sqlite import SqliteConnection
from tests.engine.conftest import Engine


def write(database, size=100_000):
    with database.writing() as connection:
        connection.run("INSERT INTO inbox VALUES ('a', random(), zeroblob(?), 0, 0)", size)


def bytes_of(store):
    return sum(file.stat().st_size for file in store.parent.glob(f"{store.name}*"))


def long_read(store):
    theirs = sqlite3.connect(store, isolation_level=None)
    theirs.execute("BEGIN")
    theirs.execute("SELECT * FROM inbox").fetchall()
    return closing(theirs)


@pytest.fixture
def waits(monkeypatch):
    """How long each checkpoint that a reader held up was allowed to wait, in milliseconds."""
    allowed, run = [], SqliteConnection.run

    def watched(connection, sql, *values):
        rows = run(connection, sql, *values)
        if "wal_checkpoint" in sql and rows[0][0]:
            allowed.append(run(connection, "PRAGMA busy_timeout")[0][0])
        return rows

    monkeypatch.setattr(SqliteConnection, "run", watched)
    monkeypatch.setattr(sqlite, "_WAL_BYTES", 200_000)
    return allowed


def test_writes_go_on_beside_a_long_read_and_the_log_is_cut_after_it(tmp_path, waits):
    store, log = tmp_path / "s.db", tmp_path / "s.db-wal"
    with closing(Database(str(store))) as database:
        with long_read(store):
            for _ in range(30):
                write(database)
        assert len(waits) > 25
        assert sum(waits) < 1_000
        assert log.stat().st_size > 3_000_000
        write(database)
        assert log.stat().st_size < 200_000


def test_readers_that_come_and_go_are_given_longer_each_time(tmp_path, waits, monkeypatch):
    monkeypatch.setattr(sqlite, "_FIRST_READER_WAIT_MS", 1)
    with closing(Database(str(tmp_path / "s.db"))) as database:
        write(database, 300_000)
        for _ in range(4):
            with long_read(tmp_path / "s.db"):
                write(database)
    assert waits == [1, 2, 4, 8]


def test_erasing_beside_a_long_read_says_that_the_bytes_are_still_there(
    tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(sqlite, "_BUSY_SECONDS", 0)
    with closing(Database(str(tmp_path / "s.db"))) as database, long_read(tmp_path / "s.db"):
        database.wipe_deleted()
    assert "keeps the deleted bytes" in caplog.text


def test_a_reset_shrinks_the_file_while_others_have_it_open(tmp_path, cli):
    store = tmp_path / "s.db"
    rows = (f"{n:040},yes" for n in range(20_000))
    (tmp_path / "e.csv").write_text("\n".join(["id,ok", *rows]))
    assert cli("rate", "e.csv", "--success", "ok", "--id", "id", "--store", store).code == 0
    with Updater({"kept": Rate(success="ok")}, store) as other:
        other.update({"ok": 1})
        before = bytes_of(store)
        assert cli("reset", store, "rate").code == 0
        assert bytes_of(store) < before / 4
        other.update({"ok": 0})
        assert other.report()["kept"].events == 2


def test_ids_that_expire_shrink_the_file(tmp_path):
    store = tmp_path / "s.db"
    engine = Engine(str(store), {"m": Rate(success="ok", lateness="1d")}, id="id")
    with closing(engine.database):
        engine.commit([{"id": f"{n:040}", "ok": 1} for n in range(20_000)])
        before, engine.now = bytes_of(store), engine.now + 2 * 86_400
        Maintenance(engine.committer).run()
        assert bytes_of(store) < before / 3
        assert engine.report().events == 20_000


def test_a_vacuum_that_fails_costs_no_write_and_is_not_tried_at_every_one(tmp_path, monkeypatch):
    attempts, run = [], SqliteConnection.run

    def without_room(connection, sql, *values):
        if sql == "VACUUM":
            attempts.append(sql)
            raise UnavailableError("database or disk is full")
        return run(connection, sql, *values)

    monkeypatch.setattr(SqliteConnection, "run", without_room)
    with closing(Database(str(tmp_path / "s.db"))) as database:
        write(database, 2_000_000)
        with database.writing() as connection:
            connection.run("DELETE FROM inbox")
        write(database)
        with database.reading() as connection:
            assert (connection.run("SELECT COUNT(*) FROM inbox"), len(attempts)) == ([(1,)], 1)


def pretend(monkeypatch, version):
    monkeypatch.setattr(sqlite3, "sqlite_version", version)
    monkeypatch.setattr(sqlite3, "sqlite_version_info", tuple(map(int, version.split("."))))


def test_an_old_sqlite_is_refused_by_name(monkeypatch):
    pretend(monkeypatch, "3.34.1")
    with pytest.raises(StoreError, match=r"SQLite 3\.34\.1, and 3\.35 or newer is needed"):
        Updater({"r": Rate(success="ok")})


@pytest.mark.parametrize(
    ("version", "warnings"),
    [
        *((version, 1) for version in ("3.35.0", "3.44.5", "3.45.1", "3.50.6", "3.51.2")),
        *((version, 0) for version in ("3.44.6", "3.50.7", "3.51.3", "3.53.0")),
    ],
)
def test_the_wal_reset_bug_is_named_once_a_second_writer_comes(
    tmp_path, monkeypatch, caplog, waits, version, warnings
):
    pretend(monkeypatch, version)
    store = str(tmp_path / "s.db")
    with closing(Database(store)) as first, closing(Database(store)) as second:
        for _ in range(4):  # Neither its own checkpoints nor a reader count.
            write(first)
            second.size()
        assert not caplog.text
        write(second)
        write(first)
        write(first)
    assert caplog.text.count(f"SQLite {version} has a rare fault") == warnings
