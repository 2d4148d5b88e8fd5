import math
import random
import time
from datetime import UTC, date, datetime, timedelta

import duckdb
import numpy as np
import polars as pl
import pytest

from stream_bayes import ConfigError, InputError, Rate, Updater

HOUR = 3600


def report(events, reading=None, **settings):
    updater = Updater({"r": Rate(**settings)}, **(reading or {}))
    updater.update(events)
    return updater.report()["r"]


def row(k, n, **settings):
    return report([{"k": k, "n": n}], successes="k", trials="n", **settings).rows[0]


@pytest.mark.parametrize(
    ("k", "n", "prior", "mle", "map_", "weight"),
    [
        (3, 5, "flat", 0.6, 0.6, 0),
        (3, 5, None, 0.6, 4 / 7, 2 / 7),
        (7, 10, "beta:5,5", 0.7, 11 / 18, 8 / 18),
        (700, 1000, "beta:5,5", 0.7, 704 / 1008, 8 / 1008),
        (0, 3, "jeffreys", 0, 0, 0),
        (0, 0, "5%:100", None, 0.05, 1),
        (0, 0, "flat", None, None, None),
    ],
)
def test_the_mle_the_map_and_the_priors_weight(k, n, prior, mle, map_, weight):
    found = row(k, n, prior=prior)
    assert (found.mle, found.map, found.prior_weight) == pytest.approx((mle, map_, weight))


def test_every_figure_of_a_worked_example():
    found = row(90, 100, prior="95%:100")
    expected = {
        "mean": 0.9208,
        "low": 0.8799,
        "high": 0.9538,
        "prior_pull": 0.025,
        "trials_to_fade": 1800,
        "prior_conflict": 0.2739,
        "empirical_risk": 0.3292,
        "penalty": -0.0239,
    }
    assert {name: getattr(found, name) for name in expected} == pytest.approx(expected, abs=5e-5)


@pytest.mark.parametrize(("k", "n"), [(500, 10_000), (5e7, 1e9)])
def test_large_counts_keep_every_figure_finite(k, n):
    found = row(k, n)
    names = set(found.__struct_fields__) - {"group", "posterior"}
    assert all(math.isfinite(getattr(found, name)) for name in names)


def test_a_discrete_prior_gives_a_posterior_over_its_points():
    found = row(2, 2, prior="discrete:0=0.1,0.25=0.2,0.5=0.4,0.75=0.2,1=0.1")
    assert (found.mle, found.map) == (1, 0.75)
    assert [26 * point.probability for point in found.posterior] == pytest.approx([0, 1, 8, 9, 8])


def test_a_prior_that_rules_the_data_out_says_so():
    found = report([{"c": 1}, {"c": 0}], success="c", prior="discrete:0=0.5,1=0.5")
    assert (found.rows[0].posterior, found.rows[0].map) == (None, None)
    assert "rules the data out" in found.warnings[0]


@pytest.mark.parametrize(
    ("success", "way_out"),
    [("status=OK", "Nothing has counted as a success"), ("status=ok", "Try another prior")],
)
def test_with_no_success_at_all_the_condition_is_suspected_before_the_prior(success, way_out):
    events = [{"status": "ok"}, {"status": "failed"}] * 200
    assert way_out in report(events, success=success, prior="95%:100").warnings[-1]


def test_a_value_that_is_neither_yes_nor_no_is_rejected_with_its_reason():
    values = [True, "TRUE", 1, 1.0, "yes", 0, "no", "maybe", None]
    found = report([{"converted": value} for value in values], success="converted")
    assert (found.rows[0].successes, found.rows[0].trials) == (5, 7)
    assert (found.rejected, len(found.rejects)) == (2, 2)


@pytest.mark.parametrize(
    ("names", "groups"), [([1, 1.0, "1"], ["1"]), (["007", "7"], ["007", "7"])]
)
def test_groups_are_told_apart_by_value(names, groups):
    found = report([{"c": 1, "g": name} for name in names], success="c", by="g")
    assert [row.group["g"] for row in found.rows] == groups


def test_any_text_and_none_come_back_as_the_group_that_went_in():
    names = ['a"b\\c', "<script>", "[red]", "=1+1", "a\nb", "a\tb", "\\N", "\\t", "(none)", None]
    pairs = {(first, second) for first in names for second in names}
    found = report([{"c": 1, "a": a, "b": b} for a, b in pairs], success="c", by=["a", "b"])
    assert {(row.group["a"], row.group["b"]) for row in found.rows} == pairs


def test_groups_that_differ_by_case_stay_apart_with_a_warning():
    found = report([{"c": 1, "g": "Pro"}, {"c": 1, "g": "pro"}], success="c", by="g")
    assert len(found.rows) == 2
    assert '"Pro", "pro" differ only by case' in found.warnings[0]


def test_rows_that_are_counts_add_up_and_impossible_ones_are_rejected():
    rows = [(1, 4), (2.0, "6"), (5, 4), (-1, 4), (0.5, 4), (None, 4)]
    found = report([{"k": k, "n": n} for k, n in rows], successes="k", trials="n")
    assert (found.rows[0].successes, found.rows[0].trials, found.rejected) == (3, 10, 4)


@pytest.mark.parametrize(("window", "seconds"), [("1m", 60), ("1h", HOUR), ("9d", 216 * HOUR)])
def test_a_window_equals_a_query_over_the_ends_that_it_reports(window, seconds):
    chance = random.Random(5)
    events = [
        {"t": 1_700_000_000 - int(math.exp(chance.uniform(0, 15))), "c": chance.random() < 0.3}
        for _ in range(3000)
    ]
    updater = Updater({"r": Rate(success="c", window=window)}, time="t")
    for start in range(0, 3000, 500):
        updater.update(events[start : start + 500])
    found = updater.report()["r"]
    start, end = found.window.start.timestamp(), found.window.end.timestamp()
    table = pl.DataFrame(events)
    expected = duckdb.from_arrow(table).filter(f"t >= {start}").aggregate("sum(c::int), count(*)")
    assert [(found.rows[0].successes, found.rows[0].trials)] == expected.fetchall()
    assert end == table["t"].max()
    assert 0.98 * seconds <= end - start < seconds


def test_an_event_far_in_the_future_counts_but_moves_no_window():
    now = int(time.time())
    events = [{"t": now - 60, "c": 1}, {"t": now + 9000 * HOUR, "c": 0}]
    windowed = report(events, {"time": "t"}, success="c", window="1h")
    assert (windowed.rows[0].trials, windowed.window.end.timestamp()) == (1, now - 60)
    assert "ahead" in windowed.warnings[0]
    assert report(events, {"time": "t"}, success="c").rows[0].trials == 2


def test_history_starts_at_the_first_trial_and_ends_at_the_report():
    updater = Updater({"r": Rate(success="c", prior="50%:10")})
    updater.update([{"c": n % 3 == 0} for n in range(5000)])
    history, last = updater.history("r"), updater.report()["r"].rows[0]
    assert history["mle"][:3].to_list() == [1, 1 / 2, 1 / 3]
    assert history.select("trials", "map").row(-1) == (last.trials, last.map)
    assert history["prior_weight"].is_sorted(descending=True)
    assert len(history) < 100


def test_too_many_groups_are_refused_and_change_nothing():
    updater = Updater({"r": Rate(success="c", by="g", max_groups=3)})
    updater.update([{"c": 1, "g": g} for g in "abcabc"])
    with pytest.raises(InputError, match="max_groups: more than 3 groups of g"):
        updater.update([{"c": 1, "g": g} for g in "ad"])
    assert [row.trials for row in updater.report()["r"].rows] == [2, 2, 2]


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({}, "success: give a condition"),
        ({"success": "c", "trials": "n"}, "success: give a condition"),
        ({"success": "c", "prior": "5%"}, 'prior: "5%"'),
        ({"success": "c", "window": "1s"}, "window: .* too short"),
        ({"success": "c", "by": 3}, "by: "),
        ({"success": "c", "by": ""}, "by: "),
        ({"success": "c", "by": ["g", "g"]}, "by: .* twice"),
    ],
)
def test_a_wrong_setting_is_named(settings, complaint):
    with pytest.raises(ConfigError, match=complaint):
        Rate(**settings)


def test_a_small_group_starts_from_the_rate_of_all_groups():
    events = [{"g": "big", "k": 40, "n": 20_000}, {"g": "small", "k": 0, "n": 10}]
    small = report(events, successes="k", trials="n", by="g").rows[1]
    strength = 20_012 / 41 / 2  # Half a success, since the rate is nearly all one group's.
    expected = 0.5 / (strength + 10), strength / (strength + 10)
    assert (small.map, small.prior_weight) == pytest.approx(expected, rel=1e-4)


def test_a_pooled_prior_leaves_no_rare_rate_at_zero():
    chance = np.random.default_rng(0)
    rates, n = chance.beta(0.89, 30, 2_000), chance.integers(1, 40, 2_000)
    events = pl.DataFrame({"g": range(2_000), "k": chance.binomial(n, rates), "n": n})
    rows = report(events, successes="k", trials="n", by="g", prior="pooled").rows
    assert all(0 < row.low < row.map < row.high for row in rows)
    for row in rows:
        blend = row.prior_weight * row.prior_rate + (1 - row.prior_weight) * row.mle
        assert row.map == pytest.approx(blend)


@pytest.mark.parametrize("clock", ["", " 12:34:56"])
@pytest.mark.parametrize(("window", "rows"), [("7d", 7), ("1d", 1), ("40d", 40)])
def test_a_window_of_days_holds_that_many_daily_rows(window, rows, clock):
    days = (date(2025, 1, 1) + timedelta(n) for n in range(50))
    events = [{"t": f"{day}{clock}", "c": 1} for day in days]
    assert report(events, {"time": "t"}, success="c", window=window).rows[0].trials == rows


def test_each_step_of_history_equals_a_recount_at_its_time():
    times = [datetime(2025, month, day, 9, tzinfo=UTC) for month, day in ((2, 1), (2, 9), (12, 31))]
    updater = Updater({"r": Rate(success="c")}, time="t")
    updater.update([{"t": time, "c": 1} for time in times])
    steps = updater.history("r").select("time", "trials").rows()
    assert [at.date() for at, _ in steps] == [time.date() for time in times]
    assert all(trials == sum(time <= at for time in times) for at, trials in steps)


def test_an_event_hours_ahead_does_not_carry_the_window_away():
    now = int(time.time())
    events = [{"t": now - 5, "c": 1}] * 100 + [{"t": now + 23 * HOUR, "c": 0}]
    assert report(events, {"time": "t"}, success="c", window="1h").rows[0].trials == 100


@pytest.mark.parametrize("setting", ["success", "where"])
def test_a_value_in_another_letter_case_is_named_beside_the_conditions(setting):
    events = [{"status": "ok", "c": 1}] * 50 + [{"status": "OK", "c": 1}] * 45
    (warning,) = report(events, **{"success": "c", setting: "status=ok"}).warnings[:1]
    assert warning.startswith(f'{setting}: events have "OK", which is not "ok"')


@pytest.mark.parametrize(
    ("values", "mended", "successes"),
    [(["yes"] * 5 + [""] * 95, "not(missing(v))", 5), ([1, 2, 3, 4, 5] * 20, "v>=4", 40)],
)
def test_a_field_that_is_not_yes_or_no_gives_no_figure(cli, tmp_path, values, mended, successes):
    (tmp_path / "a.csv").write_text("n,v\n" + "".join(f"1,{value}\n" for value in values))
    refused = cli("rate", "a.csv", "--success", "v")
    assert (refused.code, refused.out, f'"{mended}"' in refused.err) == (2, "", True)
    assert mended in report([{"v": value} for value in values], success="v").warnings[0]
    row = cli("rate", "a.csv", "--success", mended, "--json").json["models"]["rate"]["rows"][0]
    assert (row["successes"], row["trials"]) == (successes, 100)
