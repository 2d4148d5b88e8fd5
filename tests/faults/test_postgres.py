"""A standby that takes over, and a pooler between the workers and the server."""

from contextlib import ExitStack, closing

import psycopg
import pytest

from stream_bayes import Classifier, UnavailableError, Updater
from stream_bayes.store.database import Database
from tests.faults.deployment import PATIENCE_SECONDS, scrape
from tests.services import Postgres, eventually
from tests.services.pgbouncer import pgbouncer

SETTINGS = "SELECT name, setting FROM pg_settings WHERE source = 'session' AND setting <> reset_val"


@pytest.fixture
def setup():
    return "confluent postgres"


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
