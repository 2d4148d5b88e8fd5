"""Changing a running experiment, and looking after single people."""

import json
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import polars as pl
import pytest

from stream_bayes import Experiment, Rate, Updater
from stream_bayes.engine import erasure, worker
from stream_bayes.engine.committer import Committer
from stream_bayes.engine.erasure import ErasedIds
from stream_bayes.engine.maintenance import Maintenance
from stream_bayes.engine.registration import reset
from stream_bayes.models.experiment import runtime
from stream_bayes.store.checkpoints import WriteConflictError
from stream_bayes.store.database import Database
from stream_bayes.store.inbox import Inbox, Post
from tests.models.experiment.oracle import HOUR, START, stream

pytestmark = pytest.mark.slow

DAY = 86_400
HEAD = """
[sources.shop]
url = "*.jsonl"
time = "t"
id = "id"
[experiments.e]
unit = "user"
anonymous = "device"
exposure = "event=saw"
experiment = "test"
variant = "variant"
control = "A"
"""
BOUGHT = 'goals.bought = { when = "event=order", within = "5h" }\n'
VIEWS = 'goals.views = { when = "event=view", count = true, within = "3h" }\n'
EVENTS = stream(3, events=400)


@pytest.fixture
def shop(cli, tmp_path, store_url):
    def run(settings, events=(), file="a.jsonl", store=store_url, command=("run", "--until-end")):
        if events:
            with (tmp_path / file).open("a") as log:
                log.writelines(json.dumps(event) + "\n" for event in events)
        (tmp_path / "shop.toml").write_text(f'store = "{store}"{HEAD}{settings}')
        return cli(command[0], "shop.toml", *command[1:], "--json").json["models"]["e"]

    run.afresh = lambda settings: run(settings, store=":memory:")
    run.is_on_a_server = "://" in store_url
    return run


def figures(report):
    return report["rows"], report["experiments"], report["events"]


@pytest.mark.parametrize(
    "changed",
    [
        BOUGHT.replace("5h", "30h"),
        BOUGHT.replace("within", "after"),
        BOUGHT.replace("within", "adjust"),
        BOUGHT + 'crossover = "exclude"',
        BOUGHT + f"start = {START + 20 * HOUR}\nend = {START + 40 * HOUR}",
        BOUGHT + 'goals.again = { when = "event = order", count = true }',
    ],
)
def test_a_recount_needs_no_source(shop, tmp_path, changed, monkeypatch):
    monkeypatch.setattr("stream_bayes.store.keyed._FACTS_PER_PAGE", 60)
    before, expected = shop(BOUGHT, EVENTS), shop.afresh(changed)
    meanwhile = shop(changed, command=["show"])
    assert (figures(meanwhile), meanwhile["recounting"]) == (figures(before), True)
    (tmp_path / "a.jsonl").rename(tmp_path / "gone")
    (tmp_path / "b.jsonl").write_text(json.dumps(EVENTS[0]) + "\n")
    after = shop(changed)
    assert (figures(after), after["recounting"]) == (figures(expected), False)


def test_a_new_goal_reads_the_sources_again_and_a_removed_one_loses_nothing(shop):
    shop(BOUGHT, EVENTS[:100])
    for settings, more in [
        (BOUGHT + VIEWS, 200),
        (VIEWS, 250),
        (BOUGHT, 300),
        (VIEWS + BOUGHT, 350),
    ]:
        found = shop(settings, EVENTS[more - 100 : more + 90])
        assert figures(found)[:2] == figures(shop.afresh(settings))[:2]
        assert not found["recounting"]


def test_a_new_goal_counts_only_users_since_what_the_sources_hold(shop, tmp_path):
    def visit(user, hour):
        event = {"user": user, "test": "x", "variant": "A", "t": START + hour * HOUR}
        return [event | {"event": kind, "id": f"{user}{kind}"} for kind in ("saw", "view")]

    shop(BOUGHT, visit("old", 1), "old.jsonl")
    shop(BOUGHT, visit("kept", 2))
    (tmp_path / "old.jsonl").unlink()
    found = shop(BOUGHT + VIEWS, visit("new", 3))
    rows = [(row["trials"], row["successes"], row["since"]) for row in found["rows"]]
    assert rows == [(3, 0, None), (2, 2, "2023-11-14T23:13:20.000001Z")]
    assert any("only users exposed since 2023-11-14 23:13:20" in one for one in found["warnings"])


def test_a_new_goal_finds_its_field_in_events_that_were_read_before(shop):
    settings = BOUGHT + 'goals.spent = { when = "event=order", sum = "total" }'
    shop(BOUGHT, EVENTS)
    found, expected = shop(settings), shop.afresh(settings)
    assert (found["rows"], found["warnings"]) == (expected["rows"], expected["warnings"])


def test_a_removed_goal_takes_its_warning_of_a_spelling_along(shop):
    def is_named(report):
        return any('events have "View"' in one for one in report["warnings"])

    assert is_named(shop(BOUGHT + VIEWS, [*EVENTS, EVENTS[0] | {"id": "new", "event": "View"}]))
    assert not is_named(shop(BOUGHT))


def test_a_goal_with_another_meaning_is_refused_by_name(shop, cli, tmp_path):
    shop(BOUGHT, EVENTS)
    config = tmp_path / "shop.toml"
    config.write_text(config.read_text().replace("event=order", "event=add"))
    assert "counted with goals.bought" in cli("run", "shop.toml", "--until-end").err


def model(within, **more):
    return Experiment(unit="u", variant="v", control="A", goal="c", within=within, **more)


def visits(users, delay=2 * DAY):
    seen = [{"u": user, "v": "A", "t": START} for user in users]
    return seen + [{"u": user, "c": 1, "t": START + delay} for user in users]


def counted(engine):
    return [(row.successes, row.trials) for row in engine.report().rows]


def test_a_recount_that_is_cut_short_at_any_page_loses_nothing(open_engine, monkeypatch):
    monkeypatch.setattr("stream_bayes.store.keyed._FACTS_PER_PAGE", 20)
    open_engine(model("1d"), time="t").commit(visits(range(50)))
    pages = 0
    while (engine := open_engine(model("3d"), time="t")).report().recounting:
        pages += 1
        assert counted(engine) == [(0, 50)]
        with pytest.raises(KeyboardInterrupt), engine.database.writing() as connection:
            runtime._recount_page(connection, engine.committer.ids["m"], 0)
            raise KeyboardInterrupt
        engine.committer.background_step("s")
    assert (counted(engine), pages) == ([(50, 50)], 6)


def test_the_worker_that_started_last_decides(open_engine):
    models = {"rate": Rate(success="not(c)")}
    old = open_engine(models | {"m": model("1d")}, time="t")
    old.commit(visits([1]))
    new = open_engine(models | {"m": model("3d")}, time="t")
    with pytest.raises(WriteConflictError):
        old.commit(visits([2]))
    old.committer.refresh()
    assert old.commit(visits([2])) == ["rate"]
    assert "other settings" in old.report().stopped
    new.commit(visits([2]))
    assert (counted(new), new.report().stopped, new.report("rate").events) == ([(2, 2)], None, 4)


@pytest.mark.parametrize("name", ["rate", "m"])
def test_a_reset_does_not_bring_superseded_settings_back(open_engine, name):
    old, new = (
        open_engine({"rate": Rate(success="c"), "m": model(w)}, time="t") for w in ("1d", "3d")
    )
    old.committer.refresh()
    reset(new.database, name)
    for engine in (new, old, new):
        engine.committer.refresh()
    assert (list(old.committer.stopped), new.committer.stopped) == (["m"], {})
    new.commit(visits([1]))
    assert counted(new) == [(1, 1)]


def test_the_facts_of_an_ended_run_expire_and_its_counts_stay(open_engine):
    settings = {
        "lateness": "7d",
        "plans": {"m": {"end": START + DAY}, "again": {"of": "m", "start": START + 30 * DAY}},
    }
    engine = open_engine(model("3d", **settings), time="t")
    engine.now = START + 40 * DAY
    engine.commit([*visits(range(5)), {"u": 0, "v": "A", "t": engine.now}])
    Maintenance(engine.committer).run()
    assert engine.rows_in("facts WHERE kind >= 0") == 2
    changed = open_engine(model("1d", **settings), time="t")
    changed.commit([{"u": 9, "v": "A", "t": START}])
    assert counted(changed) == [(0, 1), (5, 5)]


def test_opening_a_store_again_and_again_does_not_grow_it(store_url):
    sizes = []
    for _ in range(5):
        with Updater({"m": Rate(success="c")}, store_url) as updater:
            updater.update({"c": 1})
            with updater._database.reading() as connection:
                sizes += connection.run("SELECT COUNT(*) FROM checkpoints")[0]
    assert sizes == [1] * 5


def test_runs_on_stdin_leave_few_checkpoints(cli, store_url, monkeypatch):
    monkeypatch.setattr("stream_bayes.engine.registration._STDIN_RUNS_KEPT", 1)
    command = ["rate", "-", "--success", "c", "--time", "t", "--store", store_url, "--json"]
    for day in range(5):
        outcome = cli(*command, stdin=json.dumps({"c": 1, "t": START - day * DAY}))
    assert [one["events"] for one in outcome.json["models"].values()] == [5]
    with closing(Database(store_url)) as database, database.reading() as connection:
        found = connection.run("SELECT COUNT(*), MAX(newest) FROM checkpoints")
    assert found == [(3, START * 10**6)]


def test_the_store_commands_take_a_new_goals_reader_along(shop, cli, store_url):
    shop(BOUGHT, EVENTS[:200])
    shop(BOUGHT + VIEWS, [{"id": "bad", "t": START, "event": "view"}])
    assert cli("rejects", "shop.toml", "--output", "-").out.count("bad") == 1
    assert cli("backup", "shop.toml", "copy.db").code == 0
    copied = shop(BOUGHT + VIEWS, EVENTS[150:], store="copy.db")
    assert figures(copied)[:2] == figures(shop.afresh(BOUGHT + VIEWS))[:2]
    assert cli("reset", store_url, "e").code == 0
    with closing(Database(store_url)) as database, database.reading() as connection:
        for table in ("models", "checkpoints", "states", "event_ids", "facts"):
            assert connection.run(f"SELECT * FROM {table}") == []


@pytest.mark.parametrize("has_ids", [True, False])
def test_batches_that_are_gathered_and_folded_in_parts_count_the_same(shop, monkeypatch, has_ids):
    if not has_ids:
        monkeypatch.setitem(globals(), "HEAD", HEAD.replace('id = "id"', ""))
    settings, sizes, commit = BOUGHT + VIEWS, [], Committer.commit
    shop(BOUGHT, EVENTS[:200])
    expected = shop(settings, EVENTS[200:], store=":memory:")
    monkeypatch.setattr("stream_bayes.models.experiment.facts._PART", 25)
    monkeypatch.setattr("stream_bayes.store.keyed._MOST_ROW_LOCKS", 50)
    monkeypatch.setattr(worker, "_FEW_EVENTS", 1)
    monkeypatch.setattr(Committer, "events_per_commit", lambda *_: 2_000)
    monkeypatch.setattr(
        Committer, "commit", lambda *given: sizes.append(given[4:]) or commit(*given)
    )
    assert figures(shop(settings))[:2] == figures(expected)[:2]
    assert any(one and one[0] for one in sizes) == (not (shop.is_on_a_server and has_ids))


def test_the_wait_comes_from_first_conversions(open_engine):
    engine = open_engine(model(None), time="t")
    again = [{"u": user, "c": 1, "t": START + 3 * DAY} for user in range(20)]
    engine.now = START + 4 * DAY
    engine.commit(again + visits(range(20), delay=60))
    assert [row.wait for row in engine.report().rows] == [256]


@pytest.mark.parametrize(("name", "read"), [("a.csv", pl.read_csv), ("a.parquet", pl.read_parquet)])
def test_an_export_adds_up_to_the_report(shop, cli, tmp_path, name, read, monkeypatch):
    monkeypatch.setattr("stream_bayes.store.keyed._FACTS_PER_PAGE", 60)
    formula = {"id": "f", "t": START, "event": "saw", "user": "=1+1", "test": "x", "variant": "A"}
    report = shop(BOUGHT + 'crossover = "exclude"', [*EVENTS, formula])
    assert cli("export", "shop.toml", "e", "--output", name).code == 0
    rows = read(tmp_path / name)
    sums = rows.filter(pl.col("excluded").is_null()).group_by("experiment", "variant")
    assert sums.agg(pl.len(), pl.sum("bought")).sort("experiment", "variant").rows() == [
        (row["group"]["experiment"], row["group"]["variant"], row["trials"], row["successes"])
        for row in report["rows"]
    ]
    assert rows["excluded"].count() == sum(one["excluded"] for one in report["experiments"]) > 0
    assert cli("export", "shop.toml", "e", "--output", "-").out.count("\n") == len(rows) + 1
    assert ("'=1+1" if name == "a.csv" else "=1+1") in rows["unit"]


PERSON = [
    {"event": "saw", "device": "laptop-77", "test": "x", "variant": "B"},
    {"user": "ada-1815", "device": "laptop-77"},
    {"user": "ada-1815", "event": "order"},
    {"user": "ada-1815", "event": "saw"},
]
PERSON = [event | {"id": f"p{at}", "t": START + at * HOUR} for at, event in enumerate(PERSON)]
SHARED = {"id": "p9", "t": START + 9 * HOUR, "user": "u1", "device": "laptop-77"}


def test_explain_finds_a_person_by_any_of_their_ids(shop, cli):
    shop(BOUGHT, PERSON)
    found = cli("explain", "shop.toml", "e", "--unit", "laptop-77", "--json").json
    assert (found["unit"], found["ids"]) == ("ada-1815", ["ada-1815", "laptop-77"])
    assert [(one["variant"], one["goals"]) for one in found["experiments"]] == [
        ("B", {"bought": 1})
    ]
    assert "bought: yes, from" in cli("explain", "shop.toml", "e", "--unit", "ada-1815").out
    assert "Nothing is stored" in cli("explain", "shop.toml", "e", "--unit", "nobody").out


def test_an_erased_person_is_nowhere_and_does_not_come_back(shop, cli, tmp_path, store_url):
    without = shop(BOUGHT, EVENTS)
    assert shop(BOUGHT, [*PERSON, SHARED])["rows"] != without["rows"]
    with closing(Database(store_url)) as database:
        posts = [json.dumps(event).encode() for event in (PERSON[0], {"user": "ada-18150"})]
        assert Inbox(database).post([Post("posts", posts)], 2**60) == [True]
    assert (
        "Ids: 2. Facts: 6. Rejects: 1. Posted events: 1"
        in cli("erase", "shop.toml", "--unit", "ada-1815").err
    )
    for _ in range(2):
        assert shop(BOUGHT)["rows"] == without["rows"]
        with closing(Database(store_url)) as database, database.reading() as connection:
            stored = repr(
                [connection.run(f"SELECT * FROM {one}") for one in ("facts", "rejects", "inbox")]
            )
        stored += "".join(repr(file.read_bytes()) for file in tmp_path.glob("store.db*"))
        assert "laptop-77" not in stored
        assert stored.count("ada-1815") == stored.count("ada-18150") > 0
        cli("reset", "shop.toml", "e")


def test_no_login_slips_in_while_a_person_is_erased(open_engine, monkeypatch):
    engine, other = (open_engine(model("3d", anonymous="d"), time="t") for _ in range(2))
    engine.commit(visits([1]))
    login = [{"d": "phone", "v": "A", "t": START}, {"u": 1, "d": "phone", "t": START}]
    commits, add = [], ErasedIds.add

    def add_after_a_commit(*given):
        commits.append(threads.submit(other.commit, login))
        wait(commits, 1)
        add(*given)

    monkeypatch.setattr(ErasedIds, "add", add_after_a_commit)
    with ThreadPoolExecutor() as threads:
        erasure.erase(engine.committer.config, engine.database, "1", engine.clock())
    assert isinstance(commits[0].exception(), WriteConflictError)
    assert engine.rows_in("facts") == 0


@pytest.mark.parametrize(("field", "known"), [("n", 2), ("u", 1)])
def test_erasing_forgets_an_event_id_only_if_it_is_the_users(open_engine, field, known):
    engine = open_engine(model("3d"), time="t", id=field)
    engine.commit([{"u": user, "n": 3 - user, "v": "A", "t": START} for user in (1, 2)])
    erasure.erase(engine.committer.config, engine.database, "1", engine.clock())
    assert engine.rows_in("event_ids") == known
