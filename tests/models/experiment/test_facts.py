"""Facts against a batch query: every kind of goal, people, and very active users."""

import random
from collections import Counter
from itertools import permutations

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from stream_bayes import Experiment, Updater
from stream_bayes.models.experiment.facts import FIRST_STREAM
from stream_bayes.models.experiment.tables import sum_of, table_in
from stream_bayes.models.keys import split_key
from stream_bayes.store.counts import StoredCounts
from stream_bayes.store.keyed import StoredFacts
from tests.models.experiment.oracle import (
    GOALS,
    HOUR,
    SETTINGS,
    START,
    people,
    shop,
    stream,
    summarize_after,
)

pytestmark = pytest.mark.slow


def fed(model, events, store=None, sizes=(1, 150)):
    updater, chance = Updater({"m": model}, store, time="t", id="id"), random.Random(0)
    events = [{"id": f"e{place}", "t": START} | event for place, event in enumerate(events)]
    while events:
        size = chance.randint(*sizes)
        updater.update(events[:size])
        events = events[size:]
    return updater


def exported(updater, model="m"):
    return pl.concat(updater._reporter.runtimes[model].export())


def stored_sums(updater):
    committer, sums = updater._committer, Counter()
    table = table_in(committer.runtimes["m"].state.generation, "sums")
    with updater._database.reading() as connection:
        for row in StoredCounts(connection, committer.ids["m"]).totals(table).rows():
            arm, name, part = sum_of(*row)
            sums[*split_key(arm)[:3], name] += part
    return sums


def assert_equals_the_query(updater, events):
    expected = people(events)
    found = exported(updater).filter(pl.col("excluded").is_null()).sort("unit", "experiment")
    assert_frame_equal(found.select(expected.columns), expected, check_dtypes=False)
    sums, rows = stored_sums(updater), updater.report()["m"].rows
    assert len(rows) == 4 * len(GOALS)
    for row in rows:
        experiment, goal, variant = row.group.values()
        own = expected.filter(experiment=experiment, variant=variant)
        assert row.trials == len(own)
        other = next((name for name in own.columns if name.startswith(f"{goal}_")), None)
        if other is None:
            assert row.total == pytest.approx(own[goal].sum())
            continue
        y, x = ([round(value * 10**6) for value in own[name]] for name in (goal, other))
        for name, a, b in (("yy", y, y), ("xx", x, x), ("xy", x, y), ("y", y, [1] * len(y))):
            assert sums[experiment, goal, variant, name] == sum(map(int.__mul__, a, b))


@pytest.mark.parametrize("seed", range(2))
def test_every_kind_of_goal_equals_a_query(seed, store_url):
    with fed(shop(), events := stream(seed), store_url) as updater:
        assert_equals_the_query(updater, events)


@pytest.mark.parametrize("seed", range(2))
def test_summaries_change_nothing(seed, store_url, monkeypatch):
    summarize_after(monkeypatch, 6)
    with fed(shop(), events := stream(seed), store_url, (20, 60)) as updater:
        assert_equals_the_query(updater, events)
        with updater._database.reading() as connection:
            assert connection.run("SELECT COUNT(DISTINCT id) FROM facts WHERE model < 0")[0][0] > 20


def test_a_very_active_user_is_not_read_whole_for_each_batch(monkeypatch):
    read, rows = StoredFacts.read, []
    monkeypatch.setattr(
        StoredFacts, "read", lambda *given: rows.append(len(found := read(*given))) or found
    )
    seen = {"user": "bot", "device": "d", "test": "x", "variant": "A", "total": 1}
    kinds = ["saw", "view", "add", "order"]
    events = [seen | {"event": kinds[n % 4], "t": START + n} for n in range(20_000)]
    updater = fed(shop(), events, sizes=(500, 500))
    assert sum(rows) < 3_000
    assert exported(updater).select("views", "basket", "revenue").rows() == [(5_000, 5_000, 70)]


def counts(events, **changes):
    report = fed(shop(goals={"bought": "event=order"}, **changes), events, sizes=(1, 1)).report()[
        "m"
    ]
    return {row.group["variant"]: (row.successes, row.trials) for row in report.rows}, report


def saw(variant="A", **ids):
    return {"event": "saw", "test": "x", "variant": variant, **ids}


SIGNS_IN, BUYS = {"user": "u1", "device": "a1"}, {"event": "order", "user": "u1"}


def test_a_visitor_who_signs_in_and_buys_is_one_person_in_any_order():
    for order in permutations([saw(device="a1"), SIGNS_IN, BUYS]):
        assert counts(order)[0] == {"A": (1, 1)}


def test_a_login_that_joins_two_variants_is_excluded():
    arms, report = counts([saw(device="a1"), saw("B", user="u1"), SIGNS_IN])
    assert (arms, report.experiments[0].excluded) == ({"A": (0, 0), "B": (0, 0)}, 1)


def test_a_shared_device_belongs_to_its_first_login():
    second = {"user": "u2", "device": "a1", "t": START + HOUR}
    events = [
        second,
        saw(user="u1"),
        saw("B", user="u2"),
        SIGNS_IN,
        {"event": "order", "device": "a1"},
    ]
    assert counts(events)[0] == {"A": (1, 1), "B": (0, 1)}


def test_staff_who_are_flagged_after_buying_are_taken_back():
    arms, report = counts([saw(user="u1"), saw(user="u2"), BUYS, {"user": "u1", "staff": True}])
    assert (arms, report.experiments[0].left_out) == ({"A": (0, 1)}, 1)


def test_taking_a_person_back_leaves_no_sum_behind():
    model = shop(goals={"revenue": {"when": "event=order", "sum": "total"}})
    orders = [BUYS | {"total": total} for total in (0.1, 0.2, -0.3, 1e12, 1e12, -7e11)]
    updater = fed(model, [saw(user="u1"), *orders, *[orders[3]] * 20], sizes=(1, 1))
    assert stored_sums(updater)["x", "revenue", "A", "yy"] == (213 * 10**17) ** 2
    updater.update(saw("B", user="u1", id="last", t=START))
    assert not stored_sums(updater)


def test_a_value_that_cannot_be_added_is_counted_by_its_goals_check():
    model = shop(goals={"revenue": {"when": "event=order", "sum": "total"}})
    totals = ("free", 2e12, None, 5)
    events = [saw(user="u1", total="any"), *(BUYS | {"total": one} for one in totals)]
    report = fed(model, events).report()["m"]
    assert (report.rejects, report.rows[0].total) == ({}, 5)
    assert "missing or no number in 3 of 4 events" in report.experiments[0].checks[3].summary


def test_without_a_unit_each_row_is_a_user():
    updater = Updater({"m": Experiment(variant="v", control="A", sum="spend", adjust_by="old")})
    for _ in range(2):
        updater.update([{"v": "A", "spend": 2.5, "old": 1}, {"v": "B", "spend": None, "old": 4}])
    rows = exported(updater).select("variant", "spend", "spend_before").rows()
    assert rows == [("A", 2.5, 1), ("B", 0, 4)] * 2


def test_a_second_run_is_counted_apart_and_the_first_stands():
    plans = {"x": {"end": START + 10 * HOUR}, "x-2": {"of": "x", "start": START + 20 * HOUR}}
    events = [
        saw(user="u1"),
        BUYS | {"t": START + 25 * HOUR},
        saw("B", user="u1", t=START + 21 * HOUR),
    ]
    rows = counts([*events, saw(user="u2", t=START + 15 * HOUR)], plans=plans)[1].rows
    found = {
        (row.group["experiment"], row.group["variant"]): (row.successes, row.trials) for row in rows
    }
    assert found == {("x", "A"): (0, 1), ("x-2", "B"): (1, 1)}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"plans": {"x": {"start": "2026-03-02", "end": "2026-03-01"}}}, "plans.x.end"),
        ({"plans": {"x": {"start": "soon"}}}, "plans.x.start"),
        ({"plans": {"x": {"strat": "2026-03-02"}}}, 'Did you mean "start"'),
        ({"plans": {"y": {"of": "x"}}}, "plans.y.start: it overlaps"),
        ({"phases": [{"start": "2026-03-02", "split": "A=1"}]}, "phases.split"),
        ({"phases": [{"start": f"2026-03-0{day}", "split": "A=1,B=1"} for day in (2, 1)]}, "order"),
        ({"goals": {"g": {"when": "a", "sum": "b", "per": "c", "adjust": "1d"}}}, "goals.g.adjust"),
        ({"goals": {"g": {"when": "a", "cap": 3}}}, "goals.g.cap"),
    ],
)
def test_settings_that_make_no_sense_are_refused_by_name(changes, message):
    with pytest.raises(ValueError, match=message):
        Updater({"m": Experiment(**SETTINGS | {"goals": GOALS} | changes)}, time="t")


def test_details_are_read_a_page_at_a_time_and_none_is_missed(store_url, monkeypatch):
    monkeypatch.setattr("stream_bayes.store.keyed._FACTS_PER_PAGE", 7)
    orders = [{"user": f"u{n % 12}", "event": "order", "cart": f"c{n}"} for n in range(40)]
    model = shop(goals={"carts": {"when": "event=order", "count": True, "once_per": "cart"}})
    with fed(model, orders, store_url, (40, 40)) as updater, updater._database.reading() as read:
        details = StoredFacts(read, updater._committer.ids["m"]).details(FIRST_STREAM)
        assert sorted(details) == sorted(f"\tc{n}" for n in range(40))
