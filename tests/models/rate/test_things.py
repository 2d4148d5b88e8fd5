"""Rates of keys, units and outcomes, against DuckDB, and the logs that need those settings."""

import json
import random

import duckdb
import numpy as np
import polars as pl
import pytest

from stream_bayes import ConfigError, Rate, Updater, limits
from stream_bayes.engine.erasure import erase
from stream_bayes.engine.reporter import Reporter
from stream_bayes.errors import LimitError
from stream_bayes.events.messages import MessageRecords, RecordMetadata
from stream_bayes.sources.source import Batch

START = 1_699_999_200
PAID = {"key": "payment", "where": "status!=pending", "success": "status=ok", "by": "shop"}
CLICKS = {"unit": "view", "exposure": "event=view", "success": "event=click", "by": "ad"}


def updater_of(settings, *batches, **reading):
    updater = Updater({"r": Rate(**settings)}, **reading)
    for batch in batches:
        updater.update(batch)
    return updater


def counts(updater, *more, **asked):
    rows = updater.report(**asked)["r"].rows
    names = ("successes", "trials", *more)
    return sorted((*r.group.values(), *(getattr(r, name) for name in names)) for r in rows)


def shuffled(events, seed, parts=7):
    events = random.Random(seed).sample(events, len(events))
    return [events[part::parts] for part in range(parts)]


def change(op, row, ms, /, **source):
    rows = {"before": row, "after": None} if op == "d" else {"before": None, "after": row}
    return {**rows, "op": op, "source": {"ts_ms": ms, **source}, "ts_ms": ms + 500}


def payment_changes(seed, payments=400):
    """`op`, `payment`, `shop`, `status`, `second` and `lsn`, with ties in time and repeats."""
    chance, changes = random.Random(seed), []
    for payment in range(payments):
        second = START + chance.randrange(20_000)
        for op in ["c", *chance.choices("uuud", k=chance.randrange(5))]:
            second += chance.choice([0, 0, 1, 90, 4_000])
            status = chance.choice(["pending", "ok", "ok", "failed"])
            changes.append((op, payment, chance.choice("abc"), status, second, len(changes) + 1))
    changes += chance.sample(changes, 50)
    return pl.DataFrame(changes, ["op", "payment", "shop", "status", "second", "lsn"], orient="row")


def as_debezium(changes):
    events = []
    for op, payment, shop, status, second, lsn in changes.rows():
        row = {"payment": payment} | ({} if op == "d" else {"shop": shop, "status": status})
        event = change(op, row, second * 1000, lsn=lsn)
        events.append({"schema": {"type": "struct"}, "payload": event} if lsn % 3 else event)
    return events


def in_duckdb(query, folder, events):
    events.write_csv(folder / "events.csv")
    return duckdb.sql(query.replace("EVENTS", f"'{folder / 'events.csv'}'")).fetchall()


LATEST = """(SELECT *, min(second) FILTER (op <> 'd') OVER (PARTITION BY payment) AS first
    FROM EVENTS QUALIFY row_number() OVER (PARTITION BY payment ORDER BY second DESC, lsn DESC) = 1)
    WHERE op <> 'd' AND status <> 'pending'"""
PAID_SQL = f"SELECT shop, count(*) FILTER (status = 'ok'), count(*) FROM {LATEST}"


@pytest.mark.parametrize("seed", range(2))
def test_keys_equal_duckdb_in_any_order(seed, store_url, tmp_path):
    changes = payment_changes(seed)
    batches = shuffled(as_debezium(changes), seed)
    with updater_of(PAID, *batches, envelope="debezium", store=store_url) as updater:
        assert counts(updater) == in_duckdb(f"{PAID_SQL} GROUP BY 1 ORDER BY 1", tmp_path, changes)
        early = in_duckdb(
            f"{PAID_SQL} AND first < {START + 7200} GROUP BY 1 ORDER BY 1", tmp_path, changes
        )
        assert counts(updater, until=str(START + 7200)) == early
        with updater._database.reading() as connection:
            assert connection.run("SELECT COUNT(*) FROM facts WHERE kind >= 0")[0][0] <= 3 * 400


def test_the_outcomes_of_keys_equal_duckdb(tmp_path):
    changes = payment_changes(3)
    settings = PAID | {"success": None, "outcome": "status"}
    updater = updater_of(settings, *shuffled(as_debezium(changes), 3), envelope="debezium")
    query = f"""SELECT shop, status, count(*), sum(count(*)) OVER (PARTITION BY shop)
        FROM {LATEST} GROUP BY 1, 2 ORDER BY 1, 2"""
    assert counts(updater) == in_duckdb(query, tmp_path, changes)


def views_and_clicks(seed, views=600):
    chance, events = random.Random(seed), []
    for view in range(views):
        second = START + 300 * chance.randrange(60)
        for again in range(chance.choice([0, 1, 1, 1, 2])):
            events.append(("view", view, chance.choice("abc"), second + again * 600))
        for _ in range(chance.choice([0, 0, 1, 3])):
            events.append(("click", view, None, second + chance.choice([-300, 0, 900, 3600, 3900])))
    events += chance.sample(events, 50)
    return pl.DataFrame(events, ["event", "view", "ad", "second"], orient="row")


CLICKS_SQL = """WITH shown AS (
        SELECT "view", arg_min(ad, second) AS ad, min(second) AS since FROM EVENTS
        WHERE event = 'view' GROUP BY 1),
    judged AS (SELECT ad, since + 3600 <= (SELECT max(second) FROM EVENTS) AS mature, EXISTS (
        SELECT 1 FROM EVENTS e WHERE event = 'click' AND e."view" = shown."view"
        AND second BETWEEN since AND since + 3600) AS won FROM shown)
    SELECT ad, count(*) FILTER (mature AND won), count(*) FILTER (mature),
        count(*) FILTER (NOT mature) FROM judged GROUP BY 1 ORDER BY 1"""


@pytest.mark.parametrize("seed", range(2))
def test_units_equal_duckdb_in_any_order(seed, store_url, tmp_path):
    events = views_and_clicks(seed).filter(pl.col("second") < START + 16_000)
    batches, settings = shuffled(events.to_dicts(), seed), CLICKS | {"within": "1h"}
    with updater_of(settings, *batches, time="second", store=store_url) as updater:
        expected = in_duckdb(CLICKS_SQL, tmp_path, events)
        assert counts(updater, "waiting") == expected
        assert all(row[3] for row in expected)
        [row] = updater.estimate("r", [{"ad": "b"}])
        assert ("b", row.successes, row.trials, row.waiting) == expected[1]
        assert updater.history("r").filter(ad="b")["trials"][-1] == row.trials


@pytest.mark.parametrize("period", [{"window": "1h"}, {"half_life": "30d"}])
def test_a_window_or_a_half_life_ends_at_the_last_mature_unit(period):
    views = [{"event": "view", "view": n, "ad": "a", "t": START + 600 * n} for n in range(19)]
    updater = updater_of(CLICKS | period | {"within": "1h"}, views, time="t")
    trials = 6 if "window" in period else pytest.approx(13, rel=0.01)
    assert counts(updater, "waiting") == [("a", 0, trials, 6)]


def test_a_trial_that_is_taken_back_leaves_no_weight():
    first = [{"payment": n, "shop": "a", "status": "ok", "t": START + n} for n in range(50)]
    later = [one | {"status": "failed", "t": START + 9_000} for one in first]
    updater = updater_of(PAID | {"half_life": "1h"}, first, later, time="t")
    assert counts(updater)[0][1] == 0


def rate_of(cli, tmp_path, events, *flags):
    (tmp_path / "e.jsonl").write_text("".join(f"{json.dumps(one)}\n" for one in events))
    outcome = cli("rate", "e.jsonl", "--json", *flags)
    if outcome.code:
        assert (outcome.code, outcome.out) == (2, "")
        return outcome.err
    return [(row["successes"], row["trials"]) for row in outcome.json["models"]["rate"]["rows"]]


@pytest.mark.parametrize("timed", [(), ("--time", "t")])
def test_payments_that_change_need_a_key(cli, tmp_path, timed):
    events = [
        {"payment_id": n, "status": status, "t": START + at}
        for at, status in enumerate(["pending", "ok"])
        for n in (1, 2)
    ]
    flags = ("--success", "status=ok", "--id", "payment_id", *timed)
    assert "`key`" in rate_of(cli, tmp_path, events, *flags)
    assert rate_of(cli, tmp_path, events, *flags, "--key", "payment_id") == [(2, 2)]


@pytest.mark.parametrize(("views", "clicks"), [(2, 1), (10_000, 5)])
def test_clicks_that_follow_need_a_unit(cli, tmp_path, views, clicks):
    events = [{"id": n, "event": "view"} for n in range(views)]
    events += [{"id": n, "event": "click"} for n in range(clicks)]
    flags = ("--success", "event=click", "--id", "id")
    assert "`unit`" in rate_of(cli, tmp_path, events, *flags)
    joined = ("--unit", "id", "--exposure", "event=view")
    assert rate_of(cli, tmp_path, events, *flags, *joined) == [(clicks, views)]


def test_the_library_has_no_figure_either():
    events = [{"id": 1, "ok": False}, {"id": 1, "ok": True}]
    updater = updater_of({"success": "ok"}, events[:1], events[1:], id="id")
    report = updater.report()["r"]
    assert not report.rows
    assert "`key`" in report.warnings[0]
    with pytest.raises(ConfigError, match="`key`"):
        updater.estimate("r", [{}])


def test_where_an_id_seldom_differs_the_first_counts():
    events = [{"id": n, "ok": n % 2 == 0, "t": START} for n in range(1_000)]
    again = [one | {"t": START + 5} for one in events]
    odd = [one | {"ok": True} for one in events[:20]]
    updater = updater_of({"success": "ok"}, events, again + odd, id="id", time="t")
    assert counts(updater) == [(500, 1_000)]


@pytest.mark.parametrize("wrap", ["", "payload."])
def test_debezium_needs_its_envelope_and_a_key(cli, tmp_path, wrap):
    events = [change("c", {"id": n, "status": "pending"}, START * 1000) for n in range(100)]
    states = [{"id": n, "status": "ok" if n < 90 else "failed"} for n in range(100)]
    events += [change("u", row, START * 1000 + 7) for row in states]
    events += [change("d", {"id": n}, START * 1000 + 9) for n in range(5)]
    events = [{"schema": {}, "payload": one} if wrap else one for one in events]
    plain, envelope = ("--success", "status=ok"), ("--envelope", "debezium")
    for flags in (plain, ("--success", f"{wrap}after.status=ok"), plain + envelope):
        message = rate_of(cli, tmp_path, events, *flags)
        assert "`key`" in message
        assert "envelope" in message
    assert rate_of(cli, tmp_path, events, *plain, *envelope, "--key", "id") == [(85, 95)]


@pytest.mark.parametrize(
    "places",
    [
        [{"lsn": 9}, {"lsn": 10}],
        [{"file": "bin.000009", "pos": 900, "row": 3}, {"file": "bin.000010", "pos": 4, "row": 0}],
        [{"change_lsn": "00000027:000007ff:0005"}, {"change_lsn": "00000027:00000800:0001"}],
        [{"scn": "99"}, {"scn": "100"}],
    ],
)
def test_the_databases_own_sequence_breaks_a_tie_in_time(places):
    rows = [{"payment": 1, "shop": "a", "status": status} for status in ("ok", "failed")]
    events = [change("u", row, START * 1000, **at) for row, at in zip(rows, places, strict=True)]
    for order in (events, events[::-1]):
        assert counts(updater_of(PAID, order, envelope="debezium")) == [("a", 0, 1)]


def from_kafka(updater, records):
    """Each record is a key, a value or None, and a second."""
    keys, values, seconds = zip(*records, strict=True)
    metadata = RecordMetadata(
        lambda: [key.encode() for key in keys], list, lambda: [one * 1000 for one in seconds]
    )
    values = [value and json.dumps(value).encode() for value in values]
    records = MessageRecords(values, np.arange(len(values)), updater._source, metadata)
    updater._committer.commit("events", Batch("kafka:t/0", -1, len(values), records))
    return updater


@pytest.mark.parametrize("reading", [{}, {"time": "t"}, {"time": "t", "id": "n"}])
@pytest.mark.parametrize(
    "key", ["7", '{"payment": 7}', '{"schema": {}, "payload": {"payment": 7}}']
)
def test_a_tombstone_takes_its_key_back(key, reading):
    paid = [{"payment": n, "n": n, "shop": "a", "status": "ok", "t": START} for n in (7, 8)]
    records = [(key, paid[0], START), ("8", paid[1], START), (key, None, START + 1)]
    for order in (records, records[::-1]) if reading else (records,):
        updater = Updater({"r": Rate(**PAID), "events": Rate(success="status=ok")}, **reading)
        assert counts(from_kafka(updater, order)) == [("a", 1, 1)]
        assert updater.report()["events"].rejects == {"tombstone": 1}


def test_debeziums_slow_tombstone_does_not_take_back_a_row_made_anew():
    row = {"payment": 7, "shop": "a", "status": "ok"}
    changes = [change(op, row, START * 1000 + at) for at, op in enumerate("cdc")]
    records = [("7", one, START + 5) for one in (*changes[:2], None, changes[2])]
    assert counts(from_kafka(updater_of(PAID, envelope="debezium"), records)) == [("a", 1, 1)]
    records[0][1]["after"] = row | {"status": "failed"}
    delete_last = updater_of(PAID, envelope="debezium")
    from_kafka(delete_last, [records[0], *records[2:]]).update(changes[1])
    assert counts(delete_last) == [("a", 1, 1)]


def test_other_events_are_skipped_and_repeats_add_no_facts():
    events = [{"payment": 1, "shop": "a", "status": "ok", "t": START}, {"page": "/", "t": START}]
    updater = updater_of(PAID, *[events] * 4, time="t")
    assert (updater.report()["r"].skipped, updater.report()["r"].rejected) == (4, 0)
    with updater._database.reading() as connection:
        assert connection.run("SELECT COUNT(*) FROM facts") == [(1,)]


def settling(minutes, takes, failing=()):
    """Forty payments a minute, which settle after so many seconds."""
    events = []
    for n in range(minutes * 40):
        made = {"payment": n, "shop": "a", "status": "pending", "t": START + n * 1.5}
        status = "failed" if n % 10 == 0 or n // 40 in failing else "ok"
        events += [made, made | {"status": status, "t": made["t"] + takes}]
    return sorted((one for one in events if one["t"] < START + minutes * 60), key=lambda e: e["t"])


WATCHED = PAID | {"where": None, "window": "1m", "prior": "past"}


def test_keys_that_have_yet_to_settle_raise_no_alarm_but_an_outage_does():
    assert not updater_of(WATCHED, settling(60, 150), time="t").report()["r"].alarms
    report = updater_of(WATCHED, settling(60, 150, range(52, 60)), time="t").report()["r"]
    assert report.rows[0].alarm == "low"


@pytest.mark.parametrize("changed", [{"status": "failed"}, {"shop": "b"}])
@pytest.mark.parametrize("minute", [30, 58])
def test_alarms_see_a_late_change_that_adds_no_trial(changed, minute):
    events = settling(60, 1)
    updater = updater_of(WATCHED, events, time="t")
    before = updater.report()["r"]
    late = [one for one in events if one["payment"] // 40 == minute and one["status"] == "ok"]
    updater.update([one | changed | {"t": one["t"] + 0.001} for one in late])
    fresh = Reporter(updater._committer.config, updater._database)
    assert updater.report().to_dict() == fresh.report().to_dict()
    assert updater._reporter.history("r", [{"shop": "a"}]) == fresh.history("r", [{"shop": "a"}])
    assert "shop" in changed or len(updater.report()["r"].alarms) > len(before.alarms)


def test_lateness_forgets_old_things_and_keeps_their_trials():
    events = settling(30, 1)
    updater = updater_of(PAID | {"lateness": "5m"}, events, time="t")
    before = counts(updater)
    updater._maintenance._expired_at.clear()
    updater._maintenance.run()
    with updater._database.reading() as connection:
        [(kept,)] = connection.run("SELECT COUNT(DISTINCT id) FROM facts")
    assert 195 <= kept <= 205
    assert counts(updater) == before


def test_after_an_erasure_a_key_of_a_renamed_group_still_changes():
    made = {"payment": 1, "shop": "ada-1815", "status": "ok", "t": START}
    updater = updater_of(PAID, [made], time="t")
    erase(updater._committer.config, updater._database, "ada-1815", START * 10**6, ["user"])
    updater.update(made | {"shop": "b", "t": START + 1})
    assert counts(updater) == [("b", 1, 1)]


def declines(groups, concentration=30, seed=0):
    chance = np.random.default_rng(seed)
    shares = chance.dirichlet(np.array([0.7, 0.2, 0.09, 0.01]) * concentration, groups)
    drawn = chance.multinomial(chance.integers(1, 200, groups), shares)
    return [
        {"shop": shop, "code": code, "n": int(n)}
        for shop, row in enumerate(drawn)
        for code, n in zip([None, "funds", "fraud", "a\tb"], row, strict=True)
        if n
    ]


DECLINES = {"outcome": "code", "by": "shop", "trials": "n"}


@pytest.mark.parametrize("prior", [None, "pooled", "flat", "50%:40"])
@pytest.mark.parametrize("groups", [3, 40])
def test_a_groups_maps_add_up_to_one_and_its_prior_is_about_all_shares(prior, groups):
    updater = updater_of(DECLINES | {"prior": prior}, declines(groups))
    rows = updater.report()["r"].rows
    assert len(rows) == groups * len({one["code"] for one in declines(groups)})
    for shop in range(groups):
        own = [row for row in rows if row.group["shop"] == str(shop)]
        for figure in ("map", "mle", "mean"):
            assert sum(getattr(row, figure) for row in own) == pytest.approx(1)
    for row in rows if prior != "flat" else ():
        share = sum(one.successes for one in rows if one.group["code"] == row.group["code"])
        assert row.prior_rate == pytest.approx(share / sum(r.successes for r in rows), abs=0.02)
        weight = row.prior_weight
        assert row.map == pytest.approx(weight * row.prior_rate + (1 - weight) * row.mle)
    assert updater.estimate("r", [row.group for row in rows[::-3]]) == rows[::-3]
    [unseen] = updater.estimate("r", [{"shop": 0, "code": "new"}])
    assert (unseen.successes, unseen.trials) == (0, rows[0].trials)


def test_the_dirichlets_strength_is_recovered():
    [fitted] = updater_of(DECLINES, declines(2_000)).report()["r"].priors
    assert fitted.strength == pytest.approx(30, rel=0.08)


@pytest.mark.parametrize(
    "period", [{"window": "1h"}, {"half_life": "1h"}, {"window": "1m", "prior": "past"}]
)
def test_each_outcome_counts_as_its_own_rate_does(period):
    codes = random.Random(0).choices(["x", "y", "z"], [8, 3, 1], k=4_000)
    events = [{"shop": n % 2, "code": code, "t": START + 2 * n} for n, code in enumerate(codes)]
    whole = updater_of({"outcome": "code", "by": "shop", **period}, events, time="t")
    one = updater_of({"success": "code=y", "by": "shop", **period}, events, time="t")
    more = ["usual"] if "prior" in period else []
    for asked in ({}, {"since": str(START + 3600), "step": "30m"}):
        own = [row for row in counts(whole, *more, **asked) if row[1] == "y"]
        expected = counts(one, *more, **asked)
        assert [row[2:] for row in own] == [pytest.approx(row[1:]) for row in expected]
        more = []
    curves = whole.history("r").filter(code="y", shop="0"), one.history("r").filter(shop="0")
    assert curves[0]["successes"].to_list() == pytest.approx(curves[1]["successes"].to_list())


def test_one_value_alone_has_all_of_its_group():
    [row] = updater_of({"outcome": "code"}, [{"code": "x"}] * 3).report()["r"].rows
    assert (row.mle, row.map) == pytest.approx((1, 1))


def test_too_many_values_are_refused_and_change_nothing():
    updater = updater_of({"outcome": "code"}, [{"code": n} for n in range(limits.OUTCOMES)])
    with pytest.raises(LimitError, match="outcome: more than 100 values of code"):
        updater.update({"code": "one more"})
    assert len(counts(updater)) == limits.OUTCOMES


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        (PAID | {"unit": "u"}, "key: it doesn't go with `unit`"),
        (PAID | {"within": "1h"}, "within: .*`unit`"),
        (CLICKS | {"within": "1h"}, "within: needs to know when"),
        (PAID | {"outcome": "code"}, "outcome: it doesn't go with `success`"),
        (DECLINES | {"prior": "discrete:0.5=1"}, "prior: a discrete prior"),
    ],
)
def test_a_wrong_setting_is_named(settings, complaint):
    with pytest.raises(ConfigError, match=complaint):
        updater_of(settings)


@pytest.mark.parametrize("null", [None, "", "NULL"])
def test_frequent_nulls_give_no_figure_until_a_setting_says_what_they_are(cli, tmp_path, null):
    events = [{"ms": ms} for ms in [100] * 97 + [900] * 3 + [null] * 100]
    fast = ("--success", "ms<300")
    assert "`where`" in rate_of(cli, tmp_path, events, *fast)
    assert rate_of(cli, tmp_path, events, *fast, "--success", "not(missing(ms))") == [(97, 200)]
    assert rate_of(cli, tmp_path, events, *fast, "--where", "ms>=0") == [(97, 100)]
    assert rate_of(cli, tmp_path, events, "--success", "not(ms>=300)") == [(197, 200)]
    assert rate_of(cli, tmp_path, events[:102], *fast) == [(97, 100)]


VIEWS = [{"view": f"V{n}", "event": "view", "ad": "a", "t": START + n} for n in range(100)]


def clicked(views, **changed):
    return [{"view": one["view"], "event": "click", "t": one["t"] + 5} | changed for one in views]


@pytest.mark.parametrize(
    ("settings", "events", "complaint"),
    [
        ({"success": "ms<300"}, [{"ms": 100}, {"ms": 900}, {"ms": None}] * 9, 'no "ms"'),
        ({"success": "ms<300"}, [{"ms": 1}] * 995 + [{"ms": 900}] * 5 + [{}] * 20, 'no "ms"'),
        ({"success": "stars"}, [{"stars": n % 6} for n in range(60)], "neither yes nor no"),
        ({"trials": "n", "successes": "k"}, [{"n": 9, "k": 3}, {"n": 9}] * 9, "export it as 0"),
        ({"trials": "n", "successes": "k"}, [{"n": 3, "k": 9}, {"n": 1, "k": 1}] * 9, "swapped"),
        (CLICKS, VIEWS + clicked(VIEWS[:10]) + clicked(VIEWS[10:30], view=None), 'no "view"'),
        (CLICKS, VIEWS + [one | {"view": one["view"].lower()} for one in clicked(VIEWS)], "alike"),
        (CLICKS, VIEWS + clicked(VIEWS[:30], t=START - 3_600), "times agree"),
        (
            {"success": "ok", "window": "1d"},
            [{"ok": 1, "t": 20_150 + n} for n in range(9)],
            "1970",
        ),
    ],
)
def test_a_served_report_has_no_figure_that_would_mislead(settings, events, complaint):
    report = updater_of(settings, [{"t": START} | one for one in events], time="t").report()["r"]
    assert not report.rows
    assert complaint in report.warnings[0]


def test_successes_of_units_that_were_not_exposed_are_no_mistake():
    events = VIEWS[:50] + clicked(VIEWS[48:]) + clicked(VIEWS[:30], view=None)
    updater = updater_of(CLICKS | {"where": "not(missing(view))"}, events, time="t")
    assert [(row.successes, row.trials) for row in updater.report()["r"].rows] == [(2, 50)]


@pytest.mark.parametrize("exposure", ["event=view", None])
def test_a_click_need_not_repeat_the_fields_of_where(exposure):
    views = [one | {"page": "home" if n % 2 else "cart"} for n, one in enumerate(VIEWS)]
    events = views + clicked(views[:30]) + clicked(views[30:40], page="cart")
    updater = updater_of(CLICKS | {"where": "page=home", "exposure": exposure}, events, time="t")
    assert [(row.successes, row.trials) for row in updater.report()["r"].rows] == [(15, 50)]


@pytest.mark.parametrize("first", [20_150, 19_000, 45_700.5])
def test_day_numbers_are_not_taken_for_1970(cli, tmp_path, first):
    events = [{"ok": True, "t": first + n} for n in range(10)]
    assert "day numbers" in rate_of(cli, tmp_path, events, "--success", "ok", "--time", "t")


def test_seconds_that_count_up_from_zero_are_no_days(cli, tmp_path):
    events = [{"ok": True, "t": second} for second in range(0, 70_000, 700)]
    assert rate_of(cli, tmp_path, events, "--success", "ok", "--time", "t") == [(100, 100)]


@pytest.mark.parametrize(
    ("name", "code"),
    [("Order\xa0Paid", "00A0"), ("\uff2frder paid", "FF2F"), ("Order Pa\u200bid", "200B")],
)
def test_a_name_that_only_looks_the_same_is_named(name, code):
    updater = updater_of({"success": "event=Order Paid"}, [{"event": name}, {"event": "café"}])
    [warning] = [one for one in updater.report()["r"].warnings if "events have" in one]
    assert f'"{name}" (with U+{code})' in warning
