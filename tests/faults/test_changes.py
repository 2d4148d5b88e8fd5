"""Changing a running experiment, on a real broker and PostgreSQL, with two workers and kills."""

import json
import signal
from contextlib import closing

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from stream_bayes.store.database import Database
from tests.faults.deployment import prelude_of
from tests.models.experiment.oracle import GOALS, HOUR, SETTINGS, START, people, stream
from tests.services import eventually

pytestmark = pytest.mark.slow

FEW = {"bought": GOALS["bought"] | {"within": "2h"}}
PACE = ("small_batches(60)", "small_pages(80)")


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(one)}" for key, one in value.items()) + "}"
    return json.dumps(value)


class Shop:
    def __init__(self, folder, topic, store, product, cli):
        self.folder, self.topic, self.store = folder, topic, store
        self._product, self.cli, self._configs = product, cli, 0

    def config(self, goals, **changes):
        source = {"url": self.topic.url, "time": "t", "id": "id"}
        tables = {
            "store": self.store,
            "sources.shop": source | {"kafka": {"session_timeout_ms": 1500}},
            "rates.orders": {"success": "event=order"},
            "experiments.e": SETTINGS | {"goals": goals} | changes,
        }
        self._configs += 1
        path = self.folder / f"{self._configs}.toml"
        path.write_text("\n".join(f"{key} = {toml(value)}" for key, value in tables.items()))
        return path

    def follow(self, config, *faults):
        prelude = prelude_of(*PACE, *faults)
        return self._product("run", config, "--listen", "{listen}", prelude=prelude)

    def to_end(self, config, *more):
        return self.cli("run", config, "--until-end", "--json", *more).json["models"]["e"]

    def shown(self, config):
        return self.cli("show", config, "--json").json["models"]["e"]

    def has_read_all(self):
        with closing(Database(self.store)) as database, database.reading() as connection:
            reached = connection.run("SELECT part, MAX(reached) FROM checkpoints GROUP BY 1")
        ends = self.topic.ends()
        return all(offset == ends[int(partition[-1])] for partition, offset in reached)

    def settled(self, config, events):
        """The report, once it follows this config and has counted so many events."""

        def if_settled():
            report = self.shown(config)
            return report["events"] == events and not report["recounting"] and report

        return eventually(if_settled, 180, every=0.5)


@pytest.fixture
def shop(tmp_path, broker, postgres_url, product, cli):
    return Shop(tmp_path, broker.topic(2), postgres_url, product, cli)


def assert_killed(*workers):
    assert [worker.wait() for worker in workers] == [-signal.SIGKILL] * len(workers)


def test_every_kind_of_goal_equals_a_query_through_changes_and_kills(shop):
    events = stream(1)
    shop.topic.send(events[:400])
    config = shop.config(FEW | {"later": GOALS["later"]}, crossover="first", end=START + 30 * HOUR)
    assert_killed(*[shop.follow(config, f"die_{when}_commit(2)") for when in ("before", "after")])
    shop.to_end(config)

    # Other rules, and a goal is removed. Both workers die within the recount.
    shop.topic.send(events[400:600])
    config = shop.config({"bought": GOALS["bought"] | {"when": "event = order"}})
    assert_killed(*[shop.follow(config, f"die_in_a_recount({page})") for page in (1, 2)])
    assert shop.shown(config)["recounting"]
    shop.to_end(config)

    # It comes back, with new goals. Workers die within the backfill, and two others finish it.
    shop.topic.send(events[600:800])
    config = shop.config(GOALS)
    assert_killed(*[shop.follow(config, f"die_{when}_commit(2)") for when in ("before", "after")])
    assert shop.shown(config)["recounting"]
    workers = [shop.follow(config) for _ in range(2)]
    shop.topic.send(events[800:])
    eventually(lambda: shop.has_read_all() and not shop.shown(config)["recounting"], 180, every=1)

    assert shop.cli("export", config, "e", "--output", "people.parquet").code == 0
    found, expected = pl.read_parquet(shop.folder / "people.parquet"), people(events)
    found = found.filter(pl.col("excluded").is_null()).sort("unit", "experiment")
    assert_frame_equal(found.select(expected.columns), expected, check_dtypes=False)
    assert [worker.stop() for worker in workers] == [0, 0]
    assert shop.shown(config)["rows"] == shop.to_end(config, "--store", "afresh.db")["rows"]


def visits(users, hour):
    event = {"test": "x", "variant": "A", "t": START + hour * HOUR}
    kinds = ("saw", "view", "order")
    return [event | {"user": u, "event": kind, "id": f"{u}{kind}"} for u in users for kind in kinds]


def counts(report):
    return {row["group"]["goal"]: (row["successes"], row["trials"]) for row in report["rows"]}


def test_in_a_rolling_restart_the_old_worker_says_why_and_the_new_one_reads_everything(shop):
    shop.topic.send(visits("ab", 1))
    old = shop.follow(config := shop.config(FEW))
    shop.settled(config, 4)
    new = shop.follow(config := shop.config(FEW | {"viewed": "event=view"}))
    eventually(lambda: "Another worker has since started with other settings" in old.err)
    shop.topic.send(visits("cdef", 2))
    eventually(lambda: counts(shop.settled(config, 16)) == {"bought": (6, 6), "viewed": (6, 6)})
    models = old.get("/v1/report").json()["models"]
    assert "other settings" in models["e"]["stopped"]
    assert new.get("/v1/report").json()["models"]["e"]["stopped"] is None
    new.kill()
    shop.topic.send(visits("g", 3))
    eventually(lambda: old.get("/v1/report").json()["models"]["orders"]["events"] == 21)


@pytest.mark.parametrize(("deleted", "viewed"), [(0, 5), (6, 3), (12, 1)])
def test_a_new_goal_counts_users_since_what_the_topic_holds(shop, deleted, viewed):
    """The second partition is empty throughout."""
    shop.topic.send(visits("ab", 1) + visits("cd", 2), partition=0)
    shop.to_end(shop.config(FEW))
    shop.topic.expire(0, deleted)
    shop.to_end(config := shop.config(FEW | {"viewed": "event=view"}))
    shop.topic.send(visits("e", 3), partition=0)
    report = shop.to_end(config)
    assert counts(report) == {"bought": (5, 5), "viewed": (viewed, viewed)}
    assert any("only users exposed since" in one for one in report["warnings"]) == bool(deleted)


def test_a_goal_that_comes_back_after_retention_skips_its_gap_alone(shop):
    both = shop.config(FEW | {"viewed": "event=view"})
    shop.topic.send(visits("a", 1), partition=0)
    shop.to_end(both)
    shop.topic.send(visits("b", 2) + visits("c", 3), partition=0)
    shop.to_end(shop.config(FEW))
    shop.topic.expire(0, 6)
    assert "skip-gap" in shop.cli("run", both, "--until-end").err
    assert shop.cli("skip-gap", both).code == 0
    report = shop.to_end(both)
    assert counts(report) == {"bought": (3, 3), "viewed": (1, 1)}
    assert not any("Retention" in one for one in report["warnings"])
