"""Who counts, and who converts."""

from itertools import permutations

import duckdb
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_bayes import Experiment, Updater

pytestmark = pytest.mark.slow

START, HOUR = 1_700_000_000, 3600
SHOP = {"unit": "user", "variant": "variant", "control": "A", "exposure": "event=saw"}


def saw(hour, variant="A", user="u", **more):
    return {"event": "saw", "user": user, "variant": variant, "t": START + hour * HOUR, **more}


def bought(hour, user="u"):
    return {"event": "bought", "user": user, "t": START + hour * HOUR}


def report(events, time="t", **settings):
    updater = Updater({"e": Experiment(**SHOP | {"goal": "event=bought"} | settings)}, time=time)
    for event in events:
        updater.update(event)
    return updater.report()["e"]


def arms(found, *keys):
    return {
        "/".join(str(row.group[key]) for key in [*keys, "variant"]): (row.successes, row.trials)
        for row in found.rows
    }


@pytest.mark.parametrize(
    ("events", "settings", "conversions"),
    [
        ([saw(10), bought(11), bought(12), bought(13)], {}, 1),
        ([bought(9), saw(10), bought(11)], {}, 1),
        ([bought(9), saw(10)], {}, 0),
        ([bought(10), saw(10)], {}, 1),
        ([saw(0), bought(80)], {}, 1),
        ([saw(0), bought(80)], {"within": "72h"}, 0),
        ([saw(0), bought(72)], {"within": "72h"}, 1),
        ([saw(0), saw(70), bought(80)], {"within": "72h"}, 0),
        ([bought(9), saw(10)], {"time": None}, 1),
    ],
)
def test_a_user_counts_once_in_any_order(events, settings, conversions):
    for order in permutations(events):
        assert arms(report(order, **settings)) == {"A": (conversions, 1)}


def test_a_user_seen_in_two_variants_is_taken_back():
    found = report([saw(1, "A"), bought(2), saw(3, "B")], crossover="exclude")
    assert arms(found) == {"A": (0, 0), "B": (0, 0)}
    assert found.experiments[0].excluded == 1


def test_by_default_the_earliest_variant_counts_and_a_tie_is_left_out():
    assert arms(report([saw(3, "A"), saw(1, "B"), bought(2)]))["B"] == (1, 1)
    assert report([saw(1, "B"), saw(1, "A")]).experiments[0].excluded == 1
    assert report([saw(1, "B"), saw(2, "A")], time=None).experiments[0].excluded == 1


def test_one_purchase_converts_in_each_experiment():
    found = report([saw(1, test="x"), saw(2, "B", test="y"), bought(3)], experiment="test")
    assert arms(found, "experiment") == {"x/A": (1, 1), "y/B": (1, 1)}


def test_an_exposure_without_a_variant_a_user_or_a_time_is_rejected():
    found = report([saw(1, None), saw(1, user=None), saw(1) | {"t": "soon"}])
    assert found.rejects == {"variant is missing": 1, "user is missing": 1, "t is not a time": 1}
    assert not found.rows


def test_without_an_exposure_condition_a_variant_makes_an_exposure():
    events = [saw(1), bought(2), saw(1, "B", "v") | {"event": "bought"}, saw(1, None, "w")]
    found = report(events, exposure=None)
    assert (arms(found), found.rejected) == ({"A": (1, 1), "B": (1, 1)}, 1)


def test_a_goals_unreadable_value_is_rejected_and_a_missing_one_does_not_match():
    events = [saw(1, user=n, won=value) for n, value in enumerate(["yes", "maybe", None, ""])]
    found = report(events, goal="won")
    assert (arms(found), found.rejected) == ({"A": (1, 3)}, 1)


RECOUNT = """
    WITH exposures AS (SELECT * FROM events WHERE event = 'saw'),
    earliest AS (
        SELECT *, count(DISTINCT variant) OVER (PARTITION BY "user", test) AS variants,
            count(DISTINCT variant) OVER (PARTITION BY "user", test, t) AS at_once
        FROM exposures
        QUALIFY row_number() OVER (PARTITION BY "user", test ORDER BY t, variant, plan) = 1)
    SELECT test, goal, variant, plan, count(*) FILTER (EXISTS (
        FROM events AS purchase WHERE purchase.event = 'bought' AND purchase."user" = e."user"
        AND purchase.t BETWEEN e.t AND e.t + deadline)), count(*)
    FROM earliest AS e, (VALUES ('ever', 1e9), ('soon', 3 * 3600)) AS goals(goal, deadline)
    WHERE variants = 1 OR ($keep_first AND at_once = 1) GROUP BY ALL
"""
users, hours = st.sampled_from("uvwx"), st.integers(0, 12)
histories = st.lists(
    st.builds(bought, hours, users)
    | st.builds(
        saw,
        hours,
        st.sampled_from(["A", "A", "A b", "B"]),
        users,
        test=st.sampled_from("xy"),
        plan=st.sampled_from(["free", "pro"]),
    ),
    min_size=1,
    max_size=30,
)


@given(histories, st.sampled_from(["exclude", "first"]), st.randoms(use_true_random=True))
def test_shuffled_repeated_and_rebatched_histories_equal_a_query(history, crossover, chance):
    goals = {"ever": "event=bought", "soon": {"when": "event=bought", "within": "3h"}}
    model = Experiment(**SHOP, experiment="test", by="plan", goals=goals, crossover=crossover)
    updater, stream = Updater({"e": model}, time="t"), history + chance.choices(history, k=10)
    chance.shuffle(stream)
    while stream:
        size = chance.randint(1, 15)
        updater.update(stream[:size])
        del stream[:size]

    texts = dict.fromkeys(["event", "user", "variant", "test", "plan"], pl.String)
    database = duckdb.connect()
    database.register("events", pl.DataFrame(history, schema=texts | {"t": pl.Int64}))
    expected = database.execute(RECOUNT, {"keep_first": crossover == "first"}).fetchall()
    rows = [row for row in updater.report()["e"].rows if row.trials]
    assert {(*row.group.values(), row.successes, row.trials) for row in rows} == set(expected)
