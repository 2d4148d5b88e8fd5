"""Opening an experiment that store format 1 counted."""

import shutil
import sqlite3
from contextlib import closing
from itertools import count
from pathlib import Path

import pytest

from stream_bayes.errors import StoreError
from stream_bayes.store.database import Database
from stream_bayes.store.postgres import PostgresConnection
from stream_bayes.store.schema import MIGRATIONS

FORMAT_1 = Path(__file__).parents[1] / "release" / "stores" / "format-1"
KILLED_AT = """
import os
from stream_bayes.store.sqlite import SqliteConnection
run = SqliteConnection.run
SqliteConnection.run = lambda self, sql, *values: (
    run(self, sql, *values), {words!r} in sql and os.kill(os.getpid(), 9)
)[0]
"""


@pytest.fixture
def shop(tmp_path, cli):
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    text, stores = (tmp_path / "shop.toml").read_text(), count()

    def run(old="", new="", *, afresh=False):
        (tmp_path / "shop.toml").write_text(text.replace(old, new))
        store = ["--store", f"afresh-{next(stores)}.db"] * afresh
        return cli("run", "shop.toml", "--until-end", "--json", *store)

    return run


def rows(outcome):
    report = outcome.json["models"]["shop"]
    return [(row["group"], row["successes"], row["trials"]) for row in report["rows"]]


def test_a_migration_that_is_killed_loses_nothing(shop, product):
    for words in ("DROP TABLE history", "DELETE FROM states", "INTO buckets SELECT ?"):
        assert product("show", "shop.toml", prelude=KILLED_AT.format(words=words)).wait() == -9
    assert rows(shop()) == rows(shop(afresh=True))


def test_a_format_1_worker_can_commit_nothing_afterwards(store_url):
    """Each of its commits first moves a row of `positions`."""
    if "://" in store_url:
        old = PostgresConnection(store_url, needs_primary=True)
        old.run("CREATE SCHEMA stream_bayes")
        old.run("SET search_path = stream_bayes")
        run, types, failure = old.run, old.types, StoreError
    else:
        old = sqlite3.connect(store_url, isolation_level=None)
        types = {"text": "TEXT", "bytes": "BLOB", "clustered": "WITHOUT ROWID"}
        run, failure = old.execute, sqlite3.OperationalError
    with closing(old):
        for statement in MIGRATIONS[0].format(**types).split(";"):
            run(statement)
        run("INSERT INTO stream_bayes VALUES (1, 'old', 0)")
        run(move := "INSERT INTO positions VALUES (1, 'p', 1, '', 0, 0, 0) ON CONFLICT DO NOTHING")
        Database(store_url).close()
        with pytest.raises(failure, match="positions"):
            run(move)


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ('within = "2d"', 'within = "3d"', "goals.order.within"),
        ('better = "lower"', "count = true", "goals.refund.count"),
        ('control = "A"', 'control = "A"\nstart = "2023-11-17"', "start"),
    ],
)
def test_a_change_that_needs_dropped_facts_is_refused_by_name(shop, old, new, named):
    assert f"experiments.shop.{named}: this change needs events that" in shop(old, new).err
    assert rows(shop()) == rows(shop(afresh=True))


@pytest.mark.parametrize(
    "added", ['crossover = "exclude"', 'goals.slow = { when = "event=refund", within = "3d" }']
)
def test_other_changes_work(shop, added):
    change, before = ('control = "A"', f'control = "A"\n{added}'), rows(shop(afresh=True))
    assert rows(shop(*change)) == rows(shop(*change, afresh=True)) != before


def test_an_untimed_crossover_first_is_shown_as_it_was_stored(cli, tmp_path):
    settings = '"unit": ["u"], "variant": ["v"], "crossover": ["first"], "goals.c": ["c"]'
    model = f'{{"kind": "experiment", "time": false, {settings}, "goals.c.within": null}}'
    with closing(sqlite3.connect(tmp_path / "s.db")) as old:
        old.executescript(f"""{MIGRATIONS[0].format(text="TEXT", bytes="BLOB", clustered="")};
            INSERT INTO stream_bayes VALUES (1, 'old', 1);
            INSERT INTO models VALUES ('e', 1, '{{"model": {model}, "sources": {{"s": {{}}}}}}', 1);
            INSERT INTO counts VALUES (1, '_events', 'events', 3, 0);
            INSERT INTO states VALUES (1, 'keys', '1', '0\tg\tc\n1\te\t\tB\n2\te\t\tA', 0),
                (1, 'keys', '2', '3\te\t\tA', 0)""")
    (tmp_path / "c.toml").write_text(
        'store = "s.db"\nsources.s.url = "http"\n'
        'experiments.e = { unit = "u", variant = "v", control = "A", goal = "c" }'
    )
    for command, counts in ((["show"], (1, 2)), (["run", "--until-end"], (0, 1))):
        control = cli(*command, "c.toml", "--json").json["models"]["e"]["rows"][0]
        assert (control["successes"], control["trials"]) == counts
