"""A server that fails over, is restored, crashes or hangs, and a pooler in front of it."""

import json
import os
import signal
import sqlite3
import subprocess
from contextlib import ExitStack, closing

import psycopg
import pytest

from stream_bayes import Classifier, UnavailableError, Updater
from stream_bayes.store.database import Database
from tests.faults.deployment import PATIENCE_SECONDS, scrape
from tests.services import Postgres, eventually
from tests.services.pgbouncer import pgbouncer
from tests.services.programs import require

pytestmark = pytest.mark.slow

SETTINGS = "SELECT name, setting FROM pg_settings WHERE source = 'session' AND setting <> reset_val"


@pytest.fixture
def setup():
    return "postgres"


@pytest.fixture
def standby(postgres, postgres_url):
    with Postgres(standby_of=postgres) as running:
        yield running
    if postgres.process.poll() is not None:
        postgres.start()


def with_both(url, standby):
    """The standby comes first, so that only asking finds the primary."""
    return url.replace("@", f"@127.0.0.1:{standby.port},")


def test_a_worker_finds_the_new_primary_and_counts_again_what_that_lacks(
    deployment, postgres, standby
):
    deployment.store = with_both(deployment.store, standby)
    deployment.send(400)
    worker = deployment.follow().ready()
    deployment.assert_exact()
    standby.stop()
    deployment.send(400)
    deployment.assert_exact()
    postgres.stop(crash=True)
    standby.start()
    eventually(lambda: "waiting" in worker.err, PATIENCE_SECONDS)
    assert scrape(worker)["store_up"] == {(): 0}
    assert worker.get("/readyz").status_code == 503

    standby.promote()
    deployment.assert_exact()
    deployment.send(200)
    deployment.assert_exact()
    trials = sum(trials for _, trials, _ in deployment.workload.recount()["payments"])
    eventually(lambda: sum(scrape(worker.ready())["rate_trials"].values()) == trials)
    assert postgres.password not in worker.err


@pytest.fixture(params=["failover", "restore", "restore of SQLite"])
def going_back(request, postgres, postgres_url, tmp_path):
    """A store's URL, a function that keeps its present state, and one that goes back to that."""
    if request.param == "restore of SQLite":
        live, kept = tmp_path / "live.db", tmp_path / "kept.db"
        return live, lambda: copy_sqlite(live, kept), lambda: copy_sqlite(kept, live)
    if request.param == "restore":
        programs, dump = require("postgres").resolve().parent, tmp_path / "dump"

        def run(program, *arguments):
            # A restore that deadlocks with the worker's read is rolled back, and tried again.
            command = [programs / program, "-d", postgres_url, *arguments]
            eventually(lambda: subprocess.run(command, check=False).returncode == 0)

        return (
            postgres_url,
            lambda: run("pg_dump", "-Fc", "-f", dump),
            lambda: run("pg_restore", "--clean", "--single-transaction", dump),
        )
    standby = request.getfixturevalue("standby")

    def keep():
        copy = standby.url(postgres_url.rpartition("/")[2])
        eventually(lambda: stored_counts(copy) == stored_counts(postgres_url))
        with psycopg.connect(copy, autocommit=True) as admin:
            admin.execute("ALTER SYSTEM SET primary_conninfo = ''")
        standby.restart()

    def go_back():
        standby.promote()
        postgres.stop(crash=True)

    return with_both(postgres_url, standby), keep, go_back


def copy_sqlite(source, target):
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)


def rate_worker(product, tmp_path, store, source):
    (tmp_path / "rate.toml").write_text(
        f"""store = "{store}"
        listen = "${{LISTEN}}"
        sources.events.url = "{source}"
        rates.m.success = "ok"
        """
    )
    return product("run", "rate.toml").ready()


def post(worker, count):
    assert worker.post("/v1/sources/events/events", json=[{"ok": True}] * count).is_success


def await_trials(worker, trials):
    def check():
        assert sum(scrape(worker).get("rate_trials", {}).values()) == trials
        return True

    eventually(check)


@pytest.mark.parametrize("kind", ["kafka", "file", "http"])
def test_a_quiet_source_notices_a_loss_that_was_no_outage(
    request, going_back, product, tmp_path, kind
):
    (store, keep, go_back), file = going_back, tmp_path / "events.jsonl"
    topic = request.getfixturevalue("broker").topic(2) if kind == "kafka" else None
    file.touch()
    source = topic.url if topic else {"file": file, "http": "http"}[kind]
    worker = rate_worker(product, tmp_path, store, source)

    def send(count):
        if topic:
            topic.send([{"ok": True}] * count)
        elif kind == "http":
            post(worker, count)
        else:
            with file.open("a") as log:
                log.write(f"{json.dumps({'ok': True})}\n" * count)

    send(30)
    await_trials(worker, 30)
    keep()
    send(20)
    await_trials(worker, 50)
    go_back()
    left = 30 if kind == "http" else 50  # The posts were in the store that is gone.
    eventually(lambda: "gone back" in worker.err or "going on" in worker.err)
    await_trials(worker, left)
    send(7)
    await_trials(worker, left + 7)


def test_every_acknowledged_post_outlives_a_crash_without_synchronous_commit(product, tmp_path):
    with Postgres() as server:
        with psycopg.connect(url := server.database(), autocommit=True) as admin:
            admin.execute("ALTER SYSTEM SET synchronous_commit = off")
            admin.execute("ALTER SYSTEM SET wal_writer_delay = '10s'")
        server.restart()
        worker = rate_worker(product, tmp_path, url, "http")
        for _ in range(100):
            post(worker, 3)
        server.restart(crash=True)
        await_trials(worker, 300)


@pytest.mark.parametrize("chosen", ["off", "local", "remote_write", "remote_apply"])
def test_a_durable_kind_of_commit_stays_as_it_was_chosen(postgres_url, chosen):
    url = f"{postgres_url}?options=-csynchronous_commit%3D{chosen}"
    with closing(Database(url)) as database, database.writing() as connection:
        assert connection.run("SHOW synchronous_commit") == [(chosen.replace("off", "on"),)]


@pytest.mark.parametrize("encoding", ["LATIN1", "WIN1251", "EUC_JP", "SQL_ASCII"])
def test_a_database_that_is_not_utf8_is_refused_untouched(postgres, cli, encoding):
    url = postgres.url(encoding.lower())
    with psycopg.connect(postgres.url("postgres"), autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {encoding} ENCODING '{encoding}' TEMPLATE template0")
    refused = cli("rate", "-", "--success", "ok", "--store", url, stdin='{"ok": true}\n')
    assert refused.code == 1
    assert f"encoding {encoding}, and events need UTF8" in refused.err
    with psycopg.connect(url, client_encoding="UTF8") as connection:
        assert connection.execute("SELECT to_regnamespace('stream_bayes')").fetchone() == (None,)
    postgres.drop(url)


@pytest.mark.parametrize("limit", ["_BRIEF_SECONDS", "_STATEMENT_SECONDS"])
def test_a_server_that_is_frozen_is_not_waited_for(postgres_url, monkeypatch, limit):
    def write():
        with database.writing() as connection:
            [(backend,)] = connection.run("SELECT pg_backend_pid()")
            monkeypatch.setattr(f"stream_bayes.store.postgres.{limit}", 0.2)
            os.kill(backend, signal.SIGSTOP)
            stack.callback(os.kill, backend, signal.SIGCONT)
            if limit == "_STATEMENT_SECONDS":
                connection.run("SELECT 1")

    with closing(Database(postgres_url)) as database, ExitStack() as stack:
        with pytest.raises(UnavailableError, match="no answer"):
            write()
        monkeypatch.undo()
        with database.writing() as connection:
            assert connection.run("SELECT 1") == [(1,)]


def test_what_a_failover_lost_is_not_served_from_memory(postgres, postgres_url, standby):
    def opened():
        return Updater({"c": Classifier(label="y", text="x")}, with_both(postgres_url, standby))

    with opened() as first:
        first.update({"x": "a", "y": "kept"})
        copy = standby.url(postgres_url.rpartition("/")[2])
        eventually(lambda: stored_counts(copy) == stored_counts(postgres_url))
        standby.stop()
        first.update({"x": "b", "y": "lost"})
        assert first.report()["c"].events == 2
        assert first.predict("c", {"x": "b"}).decision == "lost"
        postgres.stop(crash=True)
        standby.start()
        standby.promote()
        with opened() as second:
            second.update({"x": "b", "y": "new"})  # It gets the lost commit's version.
        assert {row.group["class"] for row in first.report()["c"].rows} == {"kept", "new"}
        assert first.predict("c", {"x": "b"}).decision == "new"


def stored_counts(url):
    with psycopg.connect(url) as connection:
        [(is_there,)] = connection.execute("SELECT to_regclass('stream_bayes.counts')")
        return is_there and sorted(connection.execute("SELECT * FROM stream_bayes.counts"))


def test_a_server_that_turns_read_only_is_left_but_can_still_be_read(postgres, postgres_url):
    def write():
        with database.writing() as connection:
            connection.run("UPDATE stream_bayes SET models = models + 1")

    def set_read_only(value):
        name = postgres_url.rpartition("/")[2]
        with psycopg.connect(postgres.url("postgres"), autocommit=True) as admin:
            admin.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = {value}")

    Database(postgres_url).close()
    set_read_only("on")
    with closing(Database(postgres_url)) as database:
        assert database.size()
        for cause in ("read-only transaction", "session is read-only"):
            with pytest.raises(UnavailableError, match=cause):
                write()
        set_read_only("off")
        write()


def test_workers_behind_pgbouncer_are_exact_and_leave_nothing_to_other_clients(
    deployment, postgres
):
    with pgbouncer(postgres, deployment.store, size=4) as deployment.store:
        workers = [deployment.follow(session_ms=10_000) for _ in range(2)]
        for worker in workers:
            worker.ready()
        for _ in range(6):
            deployment.send(100)
            deployment.await_the_end()
        deployment.assert_exact()
        assert [(worker.stop(), "waiting" in worker.err) for worker in workers] == [(0, False)] * 2
        with ExitStack() as stack:
            # Each stays in its transaction, so together they hold the whole pool.
            for other in [stack.enter_context(psycopg.connect(deployment.store)) for _ in range(4)]:
                assert not other.execute(SETTINGS).fetchall()
                assert not other.execute("SELECT name FROM pg_prepared_statements").fetchall()
