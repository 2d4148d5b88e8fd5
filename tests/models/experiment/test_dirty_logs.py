"""Ordinary dirt in a log: what is counted in spite of it, and what it blocks."""

import random
from datetime import UTC, date, datetime
from itertools import permutations

import numpy as np
import polars as pl
import pytest

from stream_bayes import ConfigError, Experiment, Updater
from tests.models.experiment.oracle import summarize_after
from tests.models.experiment.test_maturity import DAY, HOUR, SHOP, START
from tests.models.experiment.test_verdicts import updater_of, users

ORDER = {"when": "event=order", "within": "1d"}
REVENUE = ORDER | {"sum": "total"}
RANDOM = np.random.default_rng


def exposed(variant, n=6_000, days=(0, 10), **columns):
    times = RANDOM(ord(variant)).integers(days[0] * DAY, days[1] * DAY, n)
    names = [f"{variant}{days[0]}-{number}" for number in range(n)]
    frame = {"event": "saw", "user": names, "variant": variant, "t": START + times}
    return pl.DataFrame(frame | columns)


def did(people, share, after=60, event="order", **columns):
    """An event for the first of these people, who are in no order of time."""
    some = people.head(round(share * len(people)))
    totals = RANDOM(1).uniform(20, 80, len(some)).round(2).astype(str)
    own = some.select("user", t=pl.col("t") + after, event=pl.lit(event), total=pl.Series(totals))
    return own.with_columns(**columns)


def report(*frames, until=None, **settings):
    events = pl.concat(frames, how="diagonal_relaxed")
    updater = Updater({"e": Experiment(**SHOP | settings)}, time="t")
    updater.update(events.filter(pl.col("t") < START + until * DAY) if until else events)
    return updater.report()["e"]


def outcome(found):
    """The decision, and the checks that failed."""
    [status] = found.experiments
    return status.decision, *((one.name, one.goal) for one in status.checks if one.failed)


def row(found, goal, variant="B"):
    return next(r for r in found.rows if (r.group["goal"], r.group["variant"]) == (goal, variant))


A, B = exposed("A"), exposed("B")
SAME = A, B, did(A, 0.1), did(B, 0.1)
BETTER = A, B, did(A, 0.1), did(B, 0.14)


def test_a_clean_winner_ships_with_its_interval_and_its_window():
    found = report(*BETTER, goals={"order": ORDER, "revenue": REVENUE | {"adjust": "7d"}})
    [status], arm = found.experiments, row(found, "order")
    assert outcome(found) == ("ship",)
    names = {"split", "ramp", "crossovers", "amounts", "repeats", "before", "stalled"}
    assert {check.name for check in status.checks} == names
    assert "on order within 1d" in status.summary
    assert f"(from {arm.relative_low:+.1%} to {arm.relative_high:+.1%})" in status.summary
    assert arm.compared - row(found, "order", "A").compared == pytest.approx(arm.difference)


@pytest.mark.parametrize(("within", "refunds"), [("30d", 0.1), ("30d", 0.01), ("8d", 0.03)])
def test_nothing_ships_before_every_guardrail_can_be_judged(within, refunds):
    goals = {"order": ORDER, "refund": {"when": "event=back", "within": within, "better": "lower"}}
    late = B.filter(pl.col("t") > START + 3 * DAY)
    early = B.filter(pl.col("t") <= START + 3 * DAY)  # With no refunds, B would have stalled.
    shares = (A, 0.01), (early, 0.01), (late, refunds * 1.4)
    found = report(*BETTER, *(did(*one, event="back") for one in shares), goals=goals)
    assert outcome(found) == ("wait",)
    assert "too early to judge refund" in found.experiments[0].summary


@pytest.mark.parametrize(
    "goals",
    [
        {"order": ORDER, "refund": {"when": "event=refnd", "better": "lower"}},
        {"order": {"when": "event=odrer", "within": "1d"}},
        {"order": ORDER, "funnel": {"steps": ["event=order", "event=piad"], "within": "1d"}},
    ],
)
def test_a_goal_that_no_event_has_met_allows_only_wait(goals):
    for frames in (BETTER, (A, B, did(A, 0.2), did(B, 0.1))):
        [status] = report(*frames, goals=goals, planned_users=5_000).experiments
        assert status.decision == "wait"
        assert f'no event has matched the goal "{[*goals][-1]}"' in status.summary


def test_a_source_that_has_given_nothing_allows_only_wait(cli, tmp_path):
    pl.concat([A, B, did(A, 0.1)], how="diagonal").write_ndjson(tmp_path / "old.jsonl")
    (tmp_path / "e.toml").write_text("""
        store = "e.db"
        sources.old = { url = "old.jsonl", time = "t" }
        sources.new = { url = "http", time = "t" }
        [experiments.e]
        source = ["old", "new"]
        unit = "user"
        variant = "variant"
        control = "A"
        goal = "event=order"
        within = "1d"
    """)
    [status] = cli("run", "e.toml", "--until-end", "--json").json["models"]["e"]["experiments"]
    assert status["decision"] == "wait"
    assert "has given nothing yet" in status["summary"]


@pytest.mark.parametrize(
    ("slower", "decision"), [(1.027, "ship"), (1.1, "wait"), (1.2, "roll_back")]
)
def test_harm_is_judged_against_the_margin(slower, decision):
    frame = users({"A": (1_000, 10_000), "B": (1_250, 10_000)})
    ms = RANDOM(0).normal(100, 25, 20_000) * np.repeat([1, slower], 10_000)
    goals = {"won": "won", "ms": {"sum": "ms", "better": "lower", "margin": "10%"}}
    found = updater_of(frame.with_columns(ms=ms), goal=None, goals=goals).report()["e"]
    assert (row(found, "ms").verdict, *outcome(found)) == ("worse", decision)


def test_a_variant_that_makes_people_sign_in_does_not_change_their_past():
    frames = []
    for people, share in ((A, 0.3), (B, 0.6)):
        regulars = people.sample(fraction=1, shuffle=True, seed=1).head(2_000)
        visitor = {"device": "d" + pl.col("user"), "user": None}
        frames += [people.with_columns(**visitor), did(regulars, 1, -DAY)]
        frames += [did(regulars, 0.6).with_columns(**visitor)]
        frames += [did(people, share, 30, "login", device=visitor["device"])]
    found = report(*frames, anonymous="device", goals={"order": ORDER | {"adjust": "7d"}})
    assert (row(found, "order").lift, *outcome(found)) == (pytest.approx(0, abs=0.02), "wait")


def test_arms_that_differ_before_the_test_are_blocked():
    past = did(A, 0.1, -HOUR), did(B, 0.2, -HOUR)
    found = report(*SAME, *past, goals={"order": ORDER | {"adjust": "7d"}})
    assert outcome(found) == ("blocked", ("before", "order"))


def test_winners_are_compared_on_the_phases_that_they_share():
    frames, rates = [], {(0, 9): {"A": 0.1, "B": 0.13}, (9, 14): {"A": 0.4, "B": 0.51, "E": 0.47}}
    for days, own in rates.items():
        for variant, rate in own.items():
            people = exposed(variant, 5_000 if days[0] else 15_000, days)
            frames += [people, did(people, rate, 0)]
    phases = [
        {"start": START, "split": "A=1,B=1"},
        {"start": START + 9 * DAY, "split": "A=1,B=1,E=1"},
    ]
    found = report(*frames, goals={"order": ORDER}, phases=phases)
    b, e = (row(found, "order", name) for name in "BE")
    assert e.difference > b.difference
    assert (e.baseline, e.compared) == pytest.approx((0.4, 0.47))
    assert found.experiments[0].winner == "B"


@pytest.mark.parametrize("day", [5.5, 7, 10])
def test_a_sum_waits_for_all_its_events_and_not_only_the_first(day):
    second = did(A, 0.1, 5 * DAY), did(B, 0.1, DAY)
    found = report(*SAME, *second, until=day, goal="event=order", sum="total")
    assert outcome(found) == ("wait",)


@pytest.mark.parametrize("day", [13, 20, 30])
def test_conversions_that_take_weeks_and_come_sooner_win_nothing(day):
    a, b = (exposed(name, days=(0, 30)) for name in "AB")
    delays = RANDOM(2).integers(0, 14 * DAY, 600)
    found = report(
        a,
        b,
        did(a, 0.1, 14 * DAY + delays),
        did(b, 0.1, DAY + delays),
        until=day,
        goal="event=order",
    )
    assert outcome(found) == ("wait",)
    assert "Set within" in found.experiments[0].summary


def spoilt(orders, share, total):
    is_bad = pl.int_range(pl.len()) % 100 < 100 * share
    return orders.with_columns(total=pl.when(is_bad).then(pl.lit(total)).otherwise("total"))


@pytest.mark.parametrize("total", ["49.99 or so", None, "NULL", "1e300"])
def test_a_bad_amount_fails_only_its_own_goal(total):
    frames = A, B, did(A, 0.1), spoilt(did(B, 0.1), 0.3, total)
    found = report(*frames, goals={"order": ORDER, "revenue": REVENUE})
    assert outcome(found) == ("blocked", ("amounts", "revenue"))
    assert row(found, "order") == row(report(*frames, goals={"order": ORDER}), "order")
    blocked = row(found, "revenue")
    assert (blocked.verdict, blocked.harmful, blocked.chance_best) == ("blocked", False, None)


def test_the_same_dirt_in_both_arms_blocks_nothing():
    orders = [spoilt(one, 0.05, "n/a") for one in BETTER[2:]]
    twins = [one.gather_every(30) for one in orders]
    assert outcome(report(A, B, *orders, *twins, goals={"revenue": REVENUE})) == ("ship",)


LOSSES = {"user": pl.lit(None), "t": pl.lit(None), "event": pl.lit("Order")}


def losing(orders, share, field):
    is_lost = pl.int_range(pl.len()) % 100 < 100 * share
    return orders.with_columns(pl.when(is_lost).then(LOSSES[field]).otherwise(field).alias(field))


@pytest.mark.parametrize("field", LOSSES)
@pytest.mark.parametrize("measure", [{}, {"sum": "total"}, {"count": True, "per": "event=saw"}])
def test_goal_events_that_give_no_fact_block_a_gap_that_they_could_explain(field, measure):
    settings = {"goals": {"g": ORDER | measure}}
    for a, b in ((0.4, 0), (0, 0.4)):
        found = report(A, B, losing(SAME[2], a, field), losing(SAME[3], b, field), **settings)
        assert outcome(found) == ("blocked", ("lost", "g"))
        assert "20.0% of the events of g are rejected or misspelt" in found.experiments[0].summary
    few = (losing(one, 0.03, field) for one in BETTER[2:])
    assert outcome(report(A, B, *few, **settings)) == ("ship",)


def test_lost_events_are_found_where_every_user_still_has_some():
    more = [did(one, 1, 3_600) for one in (A, B)]
    frames = A, B, did(A, 1), did(B, 1), more[0], losing(more[1], 0.1, "user")
    found = report(*frames, goals={"g": ORDER | {"count": True}})
    assert outcome(found) == ("blocked", ("lost", "g"))


def test_a_new_goal_that_says_what_to_do_with_lost_events_is_decided(cli, tmp_path):
    orders = losing(BETTER[2], 0.3, "user"), losing(BETTER[3], 0.3, "user")
    pl.concat([A, B, *orders], how="diagonal").write_ndjson(tmp_path / "shop.jsonl")
    config = """
        store = "e.db"
        sources.shop = { url = "shop.jsonl", time = "t" }
        [experiments.e]
        unit = "user"
        exposure = "event=saw"
        variant = "variant"
        control = "A"
    """
    for goal, decision in (
        ('goals.first = { when = "event=order", within = "1d" }', "blocked"),
        ('goals.same = { when = ["event=order", "total>0"], within = "1d" }', "blocked"),
        ('goals.known = { when = ["event=order", "not(missing(user))"], within = "1d" }', "ship"),
    ):
        (tmp_path / "e.toml").write_text(config + goal)
        cli("run", "e.toml", "--until-end")
        [status] = cli("show", "e.toml", "--json").json["models"]["e"]["experiments"]
        assert status["decision"] == decision


def test_events_outside_the_model_are_not_lost():
    staff = did(B, 0.1, user=pl.lit(None), site=pl.lit("staging"))
    found = report(*BETTER, staff, where="not(site=staging)", goals={"g": ORDER})
    assert "lost" not in {check.name for check in found.experiments[0].checks}


def by_row(blank_in_a, blank_in_b, n=2_000, **settings):
    values = pl.Series(RANDOM(0).normal(100, 5, 2 * n))
    blank = np.concatenate([np.arange(n) < n * share for share in (blank_in_a, blank_in_b)])
    frame = users({"A": (0, n), "B": (0, n)}).with_columns(ms=values.set(pl.Series(blank), None))
    return updater_of(frame, goal=None, sum="ms", **settings).report()["e"]


def test_blanks_in_one_arm_block_unless_most_rows_are_blank():
    assert outcome(by_row(0, 0.15, better="lower")) == ("blocked", ("amounts", "ms"))
    assert outcome(by_row(0.9, 0.8)) == ("ship",)


def test_a_verdict_must_hold_with_the_dirt_undone_before_the_check_can_tell():
    found = by_row(0, 0.04, n=325, better="lower")
    assert row(found, "ms").log_evidence > row(found, "ms").log_threshold
    assert outcome(found) == ("wait",)


@pytest.mark.parametrize(
    "measure", [{"sum": "total"}, {"count": True}, {"count": True, "per": "event=saw"}]
)
def test_orders_sent_twice_block_unless_each_counts_once(measure):
    frames = [one.with_columns(order_id="o" + pl.col("user")) for one in (*SAME, SAME[3])]
    found = report(*frames, goals={"g": ORDER | measure})
    assert outcome(found) == ("blocked", ("repeats", "g"))
    assert "once_per" in found.experiments[0].summary
    found = report(*frames, goals={"g": ORDER | measure | {"once_per": "order_id"}})
    assert outcome(found) == ("wait",)
    assert row(found, "g").total == row(found, "g", "A").total


@pytest.mark.parametrize("longest_read", [35, 500])
def test_twins_are_found_in_any_order_and_behind_a_summary(longest_read, monkeypatch, store_url):
    summarize_after(monkeypatch, longest_read)
    orders = [{"event": "order", "total": n % 3, "t": START + n % 6 // 2} for n in range(30)]
    orders += [{"event": "order", "total": 49.99, "t": START + 60 * n} for n in (1, 20, 45, 90)]
    events = [*({"event": "saw", "variant": "A", "t": START + n} for n in range(60)), *orders]
    random.Random(0).shuffle(events)
    with Updater({"e": Experiment(**SHOP, goals={"g": REVENUE})}, store_url, time="t") as updater:
        for at in range(0, len(events), 4):
            updater.update([event | {"user": "u"} for event in events[at : at + 4]])
        checks = {one.name: one for one in updater.report()["e"].experiments[0].checks}
    assert checks["repeats"].summary.startswith("26 events of g repeat another")


@pytest.mark.parametrize(
    ("total", "expected"),
    [(pl.col("total"), ("blocked", ("repeats", "g"))), (pl.lit("0.99"), ("ship",))],
)
def test_a_reload_is_a_twin_unless_its_amount_may_come_twice_by_chance(total, expected):
    orders = [one.with_columns(total=total) for one in (*SAME[2:], did(B, 0.06, 240))]
    assert outcome(report(A, B, *orders, goals={"g": REVENUE})) == expected


@pytest.mark.parametrize(
    ("factor", "share", "expected"),
    [
        *((100, 1, "blocked"), (0.001, 1, "blocked"), (150, 0.3, "blocked"), (12, 1, "ship")),
        *((100, 0.05, "blocked"), (0.001, 0.05, "wait")),
    ],
)
def test_amounts_in_another_unit_block_and_a_yearly_price_does_not(factor, share, expected):
    orders = did(B, 0.1).with_columns(pl.col("total").cast(float))
    is_hit = pl.int_range(pl.len()) < share * pl.len()
    orders = orders.with_columns(pl.col("total") * pl.when(is_hit).then(factor).otherwise(1))
    found = report(A, B, did(A, 0.1), orders, goals={"g": REVENUE})
    assert outcome(found) == (expected, *[("amounts", "g")] * (expected == "blocked"))


@pytest.mark.parametrize(
    "goal",
    [
        {"count": True},
        {"sum": "total"},
        {"sum": "total", "cap": "p90"},
        {"sum": "total", "per": "event=saw"},
        {"count": True, "per": "event=saw"},
    ],
)
def test_what_is_never_negative_loses_at_most_all(goal):
    a, b = exposed("A", 60), exposed("B", 60)
    found = report(a, b, did(a, 0.1), did(b, 0.04), goals={"g": ORDER | goal})
    arm = row(found, "g")
    assert arm.difference_low < -arm.baseline
    assert (arm.relative_low, arm.low) == (-1, 0)


def test_a_sum_that_has_been_negative_may_lose_more_than_all():
    a, b = exposed("A", 60), exposed("B", 60)
    refund = did(b.reverse(), 0.02, total=pl.lit("-5"))
    arm = row(report(a, b, did(a, 0.1), did(b, 0.04), refund, goals={"g": REVENUE}), "g")
    assert arm.possible_low == arm.difference_low < -arm.baseline
    assert arm.low < 0


@pytest.mark.parametrize(
    "settings", [{}, {"cluster": "account", "prior": "pooled"}, {"planned_users": 900, "by": "os"}]
)
def test_a_chart_of_a_dirty_log_ends_at_its_row(settings):
    a, b = (
        exposed(name, 600, account=[f"{name}{n // 10}" for n in range(600)], os=["x", "y"] * 300)
        for name in "AB"
    )
    orders = did(a, 0.2), spoilt(did(b, 0.3), 0.05, "n/a"), did(a, 0.2).tail(3)
    goals = {"order": ORDER, "sum": REVENUE, "capped": REVENUE | {"cap": "p90"}}
    updater = Updater({"e": Experiment(**SHOP, goals=goals, **settings)}, time="t")
    updater.update(pl.concat([a, b, *orders], how="diagonal_relaxed"))
    history, found = updater.history("e"), updater.report()["e"]
    for arm in found.rows:
        last = history.filter(**arm.group).drop("time", *arm.group).row(-1, named=True)
        assert last == pytest.approx({name: getattr(arm, name) for name in last})
    widened = row(found, "sum")
    assert widened.difference_low + widened.difference_high != pytest.approx(2 * widened.difference)


def test_a_few_large_amounts_block_no_winner_if_both_arms_have_them_or_there_is_a_cap():
    def with_whales(orders, share):
        factor = pl.when(pl.int_range(pl.len()) < share * pl.len()).then(100).otherwise(1)
        return orders.with_columns(pl.col("total").cast(float) * factor)

    a, b = did(A, 0.1), with_whales(did(B, 0.4), 0.07)
    assert outcome(report(A, B, with_whales(a, 0.02), b, goals={"g": REVENUE})) == ("ship",)
    assert outcome(report(A, B, a, b, goals={"g": REVENUE | {"cap": 100}})) == ("ship",)


@pytest.mark.parametrize("measure", [{"count": True}, {"sum": "total"}])
def test_an_event_that_fires_twice_in_a_moment_is_a_twin(measure):
    orders = [one.with_columns(total=9.99) for one in (*SAME[2:], did(B, 0.1, 60.04))]
    assert outcome(report(A, B, *orders, goals={"g": ORDER | measure})) == (
        "blocked",
        ("repeats", "g"),
    )


def test_orders_that_are_dated_1970_in_one_arm_block():
    unset = did(B, 0.1).with_columns(t=pl.col("t") * (pl.int_range(pl.len()) % 2))
    found = report(*SAME[:3], unset, goals={"order": ORDER})
    assert outcome(found) == ("blocked", ("before", "order"))


def test_a_ratio_whose_divisor_stops_in_one_arm_is_blocked():
    pages = did(A, 1, event="page"), did(B, 1, event="page").filter(pl.col("t") < START + 5 * DAY)
    found = report(*SAME, *pages, goals={"g": ORDER | {"count": True, "per": "event=page"}})
    assert outcome(found) == ("blocked", ("stalled", "g"))


@pytest.mark.parametrize(
    ("last_day", "end", "expected"), [(2, None, "wait"), (7, None, "ship"), (5, 5, "ship")]
)
def test_a_guardrail_that_stopped_in_every_arm_days_ago_allows_only_wait(last_day, end, expected):
    refunds = pl.concat(did(arm, 0.03, event="back") for arm in (A, B))
    logged = refunds.filter(pl.col("t") < START + last_day * DAY)
    goals = {"order": ORDER, "refund": {"when": "event=back", "within": "1d", "better": "lower"}}
    [status] = report(*BETTER, logged, goals=goals, end=end and START + end * DAY).experiments
    assert status.decision == expected
    assert ("No arm has had an event of refund since" in status.summary) == (expected == "wait")


def test_harm_where_the_control_has_none_is_past_any_margin():
    goals = {"g": ORDER | {"better": "lower", "margin": "10%"}}
    assert outcome(report(A, B, did(B, 0.1), goals=goals, aim="no_worse")) == ("roll_back",)


def test_a_winner_over_a_control_with_no_event_says_so():
    [status] = report(A, B, did(B, 0.1), goals={"order": ORDER}).experiments
    assert "the control has no event of order at all" in status.summary


def test_exposures_that_are_stamped_late_in_one_arm_block():
    found = report(*SAME[:3], did(B, 0.1, np.resize([-600, 60], 600)), goals={"order": ORDER})
    assert outcome(found) == ("blocked", ("before", "order"))
    assert "(A 0.0%, B 5.0%)" in found.experiments[0].summary


@pytest.mark.parametrize("early", [(0.1, 0.1), (0.1, 0.15)], ids=["their past", "all clocks"])
def test_events_before_the_exposure_in_both_arms_block_no_winner(early):
    past = (did(arm.reverse(), share, -600) for arm, share in zip((A, B), early, strict=True))
    assert outcome(report(A, B, did(A, 0.1), did(B, 0.15), *past, goals={"g": ORDER})) == ("ship",)


def test_a_verdict_waits_while_a_check_is_in_doubt():
    [status] = updater_of(users({"A": (300, 1_000), "B": (200, 1_160)})).report()["e"].experiments
    assert (status.decision, status.harmful, status.failed_checks) == ("wait", [], [])
    assert status.summary.startswith("Wait: the check split is in doubt. Users may not be split")
    assert "So far, B is worse" in status.summary


def one(events, reading=(), **settings):
    updater = Updater({"e": Experiment(**SHOP | settings)}, time="t", **dict(reading))
    for event in events:
        updater.update([{"user": "u", "t": START} | event])
    return updater.report()["e"]


SAW, BUYS = {"event": "saw", "variant": "A"}, {"event": "order"}


def test_of_several_amounts_the_first_that_is_present_counts():
    orders = [BUYS | amounts for amounts in ({"a": 1, "b": 20}, {"b": 300}, {"a": "?", "b": 4})]
    assert one([SAW, *orders], goal="event=order", sum=["a", "b"]).rows[0].total == 301


@pytest.mark.parametrize("day", ["2026-03-08", "8 March 2026", 20260308, date(2026, 3, 8)])
@pytest.mark.parametrize("zone", ["UTC", "America/New_York"])
def test_an_order_with_only_a_date_is_at_that_days_end(day, zone):
    for exposure, orders in (("2026-03-08 23:30", 1), ("2026-03-09 00:10", 0), (day, 1)):
        events = [SAW | {"t": exposure}, BUYS | {"t": day}]
        found = one(events, {"timezone": zone}, goals={"order": ORDER})
        assert found.rows[0].successes == orders


def test_a_midnight_is_no_date_and_an_event_that_is_both_has_no_delay():
    noon = SAW | {"t": "2026-03-08 12:00"}
    for midnight in ("2026-03-08 00:00", datetime(2026, 3, 8, tzinfo=UTC).timestamp()):
        assert one([noon, BUYS | {"t": midnight}], goal="event=order").rows[0].successes == 0
    [both] = one([SAW | {"t": "2026-03-08", "won": True}], goal="won", within="7d").rows
    assert (both.successes, both.wait) == (1, 0)


@pytest.mark.parametrize(
    "times", [("2026-03-08 09:00", "2026-03-08"), ("2026-03-08", "2026-03-08 09:00")]
)
def test_a_window_under_a_day_is_refused_on_dates(cli, tmp_path, times):
    rows = "user,event,variant,t\nu,saw,A,{}\nu,order,,{}\n".format(*times)
    (tmp_path / "e.csv").write_text(rows)
    flags = "--time t --unit user --variant variant --control A --goal event=order --within"
    refused = cli("experiment", "e.csv", *flags.split(), "12h")
    assert refused.code
    assert "within: events have a date and no time" in refused.err
    assert cli("experiment", "e.csv", *flags.split(), "1d").code == 0


def test_a_ramp_that_moves_returning_users_names_no_winner():
    early = exposed("A", 18_000, (0, 5)), exposed("B", 2_000, (0, 5))
    late = exposed("A", 5_000, (5, 10)), exposed("B", 5_000, (5, 10))
    moved = early[0].head(1_500).with_columns(variant=pl.lit("B"), t=START + 6 * DAY)
    phases = [{"start": START, "split": "A=9,B=1"}, {"start": START + 5 * DAY, "split": "A=1,B=1"}]
    orders = [did(people, 0.1) for people in (*early, *late)]
    found = report(*early, *late, moved, *orders, goals={"order": ORDER}, phases=phases)
    assert (row(found, "order").lift, *outcome(found)) == (pytest.approx(0, abs=0.05), "wait")


@pytest.mark.parametrize(
    ("share", "after", "failed"), [(0.05, HOUR, False), (0.3, HOUR, True), (0.04, 0, True)]
)
def test_too_many_crossovers_block(share, after, failed):
    again = did(A, share, after, "saw", variant=pl.lit("B"))
    found = outcome(report(*SAME, again, goals={"order": ORDER}))
    assert (("crossovers", None) in found) == failed


@pytest.mark.parametrize("days", [(7, 11), (3, 6), (0, 4)])
def test_an_arm_whose_events_stop_is_blocked_even_once_they_go_on(days):
    orders = did(B, 0.1).filter(~((pl.col("t") - START) / DAY).is_between(*days))
    found = report(A, B, did(A, 0.1), orders, goals={"order": ORDER})
    assert outcome(found) == ("blocked", ("stalled", "order"))
    assert not found.experiments[0].early_warning


@pytest.mark.parametrize(("within", "expected"), [("2d", "wait"), ("1h", "blocked")])
def test_a_night_without_events_is_in_doubt_if_they_may_yet_come_in_time(within, expected):
    orders = BETTER[3].filter(pl.col("t") < START + 9 * DAY)
    found = report(*BETTER[:3], orders, goal="event=order", within=within)
    assert found.experiments[0].decision == expected
    assert "B had no event" in found.experiments[0].summary


def test_an_arm_that_has_only_dates_has_not_stalled():
    def at(frame, style):
        return frame.with_columns(pl.from_epoch("t").dt.strftime(style))

    frames = *(at(one, "%FT%T") for one in BETTER[:3]), at(BETTER[3], "%F")
    assert outcome(report(*frames, goals={"order": ORDER})) == ("ship",)


def test_an_arm_that_converts_sooner_or_never_has_not_stalled():
    slow = did(A, 0.1, RANDOM(0).integers(0, 6 * DAY, 600))
    assert outcome(report(A, B, slow, did(B, 0.1), goal="event=order", within="7d")) == ("wait",)
    assert outcome(
        report(A, B, did(A, 0.1), did(B, 0.1, 5 * DAY), until=10, goal="event=order")
    ) == ("wait",)
    never = report(A, B, did(A, 0.1), goal="event=order")
    assert outcome(never) == ("roll_back",)
    assert never.experiments[0].summary.endswith("look at its logging too.")


def test_a_mean_near_zero_is_decided():
    profit = RANDOM(0).normal(0, 10, 20_000)
    profit += np.repeat([-0.43 - profit[:10_000].mean(), 0.43 - profit[10_000:].mean()], 10_000)
    frame = users({"A": (0, 10_000), "B": (0, 10_000)}).with_columns(profit=profit)
    assert outcome(updater_of(frame, goal=None, sum="profit").report()["e"]) == ("ship",)


@pytest.mark.parametrize(("n", "decision"), [(36, "ship"), (150, "blocked")])
def test_a_broken_segment_blocks_the_whole_only_over_a_hundredth_of_the_users(n, decision):
    frames = users({"A": (600, 6_000), "B": (840, 6_000)}, os="web"), users({"B": (4, n)}, os="tv")
    found = updater_of(*frames, by="os").report()["e"]
    assert found.experiments[0].decision == decision
    assert [one.verdict for one in found.rows[1::2]] == [
        "blocked",
        "better" if n < 99 else "blocked",
    ]
    assert "os tv" in str(found.tables()[0].notes)


@pytest.mark.parametrize("second", [["event=order"], ["event=order", "total>5"]])
@pytest.mark.parametrize(("times", "converts"), [([1], 0), ([1, 1], 1), ([1, 2], 1)])
def test_one_event_fills_one_step(second, times, converts):
    events = [SAW, *(BUYS | {"total": 9, "t": START + at} for at in times)]
    assert (
        one(events, goals={"g": {"steps": ["event=order", second]}}).rows[0].successes == converts
    )


def test_a_cap_keeps_a_ratio():
    orders = [BUYS | {"total": 20, "t": START + n} for n in range(12)]
    events = [SAW, *orders, SAW | {"user": "v"}, orders[0] | {"user": "v"}]
    found = one(events, goal="event=order", sum="total", per="event=order", cap=100)
    assert found.rows[0].mle == pytest.approx(20)


def test_a_window_that_ends_as_it_opens_is_refused():
    with pytest.raises(ConfigError, match='after = "7d" and within = "8d"'):
        Experiment(**SHOP, goal="won", after="7d", within="7d")


def test_the_manuals_recipe_for_bots_keeps_a_cubot_phone(request):
    recipe = r"matches(userAgent, (?i)bot/|\bbot\b|crawl|spider)"
    assert recipe in (request.config.rootpath / "docs/experiments.md").read_text()
    agents = ["(Linux; Android 10; CUBOT X30)", "Googlebot/2.1", "bingbot/2.0", "Baiduspider"]
    events = [SAW | {"user": agent, "userAgent": agent} for agent in agents]
    [status] = one(events, goal="won", exclude=recipe).experiments
    assert (status.users, status.left_out) == (1, 3)


def test_the_headline_is_of_the_most_urgent_experiment():
    same, worse = {"A": (50, 500), "B": (50, 500)}, {"A": (200, 500), "B": (50, 500)}
    found = updater_of(users(same, test="aaa"), users(worse, test="zzz"), experiment="test")
    assert found.report()["e"].headlines("e")[0][0] == "zzz"


VISITOR, IDS = SAW | {"user": None, "device": "a"}, ["previousId", "device", "properties.alias"]


def alias(user, other):
    return {"user": user, "properties": {"alias": other}}


@pytest.mark.parametrize(
    "events",
    [
        [VISITOR, {"user": "u", "previousId": "a"}],
        [VISITOR, {"user": "u", "previousId": "old", "device": "a"}],
        [VISITOR, {"user": "old", "device": "a"}, {"user": "u", "previousId": "old"}],
        [SAW | {"user": "a"}, alias("a", "u")],
        [SAW | {"user": "a"}, alias("a", "u"), {"user": "u", "device": "b"}],
        [SAW | {"user": "b"}, alias("a", "u"), alias("b", "u")],
        [VISITOR, {"user": "old", "device": "a"}, alias("old", "u")],
    ],
)
def test_each_way_to_join_ids_makes_one_person_in_any_order(events):
    for order in [*permutations([*events, BUYS])][::7]:
        [arm] = one(order, goal="event=order", anonymous=IDS).rows
        assert (arm.successes, arm.trials) == (1, 1)


def test_an_alias_that_repeats_a_shared_device_merges_no_logins():
    events = [SAW | {"user": name, "previousId": "a", "device": "a"} for name in "uv"]
    assert one(events, goal="won", anonymous=IDS).rows[0].trials == 2
