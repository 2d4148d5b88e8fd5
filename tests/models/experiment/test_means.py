"""Counts, sums, ratios and CUPED, against tea-tasting on the same users."""

import json
import math

import numpy as np
import polars as pl
import pytest
import tea_tasting as tt

from stream_bayes import Experiment, Updater

START, DAY = 1_699_920_000, 86_400


def row_per_user(rows, **settings):
    updater = Updater({"e": Experiment(variant="variant", control="A", **settings)})
    updater.update(rows)
    return updater.report()["e"]


def standard_error(row):
    """The one behind the lift's interval, by undoing its prior."""
    return 0.1 * math.sqrt(row.lift_prior_weight / (1 - row.lift_prior_weight))


@pytest.fixture(scope="module")
def shop():
    """A row per user, and the report on their events."""
    random, n = np.random.default_rng(4), 4_000
    variant, appetite = random.choice(["A", "B"], n), random.gamma(1, 1, n)
    users = pl.DataFrame({"user": np.arange(n), "variant": variant})

    def orders(rates, day):
        user = np.repeat(np.arange(n), random.poisson(rates))
        total = random.lognormal(3, 0.8, len(user)).round(2)
        times = START + day * DAY + np.arange(len(user))
        return pl.DataFrame({"user": user, "total": total, "event": "order", "t": times})

    before, after = orders(appetite, -1), orders(appetite * np.where(variant == "B", 1.3, 1), 1)
    order = {"when": "event=order", "within": "2d"}
    model = Experiment(
        unit="user",
        variant="variant",
        control="A",
        exposure="event=saw",
        as_of=START + 9 * DAY,
        goals={
            "orders": order | {"count": True},
            "spend": order | {"sum": "total"},
            "capped": order | {"sum": "total", "cap": 100},
            "basket": order | {"sum": "total", "per": "event=order"},
            "adjusted": order | {"sum": "total", "adjust": "7d"},
            "bought": order | {"adjust": "7d"},
        },
    )
    updater = Updater({"e": model}, time="t")
    for events in (after, users.with_columns(event=pl.lit("saw"), t=START), before):
        updater.update(events)
    for events, names in ((after, ("spend", "orders")), (before, ("before", "earlier"))):
        sums = pl.col("total").sum().alias(names[0]), pl.len().cast(float).alias(names[1])
        users = users.join(events.group_by("user").agg(*sums), "user", "left").fill_null(0)
    users = users.with_columns(
        pl.col("orders", "earlier").clip(0, 1).name.prefix("any_"),
        capped=pl.col("spend").clip(0, 100),
    )
    return users, updater


@pytest.mark.parametrize(
    ("goal", "metric"),
    [
        ("orders", tt.Mean("orders")),
        ("spend", tt.Mean("spend")),
        ("capped", tt.Mean("capped")),
        ("basket", tt.RatioOfMeans("spend", "orders")),
        ("adjusted", tt.Mean("spend", "before")),
        ("bought", tt.Mean("any_orders", "any_earlier")),
    ],
)
def test_the_difference_and_its_evidence_agree_with_tea_tasting(shop, goal, metric):
    users, updater = shop
    theirs = tt.Experiment(it=metric).analyze(users, "A")["it"]
    control, arm = (row for row in updater.report()["e"].rows if row.group["goal"] == goal)
    assert arm.difference == pytest.approx(theirs.effect_size, rel=1e-9)
    if arm.variance_left is None:
        assert (control.mle, arm.mle) == pytest.approx((theirs.control, theirs.treatment), rel=1e-9)
        assert arm.lift == pytest.approx(theirs.rel_effect_size, rel=1e-9)
        spread = math.log((1 + theirs.rel_effect_size_ci_upper) / (1 + theirs.rel_effect_size))
        assert standard_error(arm) == pytest.approx(spread / 1.96, rel=0.002)
    else:
        assert arm.mle - control.mle != pytest.approx(arm.difference)
        assert 0.5 < arm.variance_left < 0.95
    # The interval's half-width over the difference gives z, since ln E is known at both.
    edge = (arm.difference_high - arm.difference) / arm.difference
    z = abs(theirs.statistic)
    half_log = (arm.log_threshold - edge**2 * arm.log_evidence) / (edge**2 - 1)
    ours = math.sqrt(2 * (arm.log_evidence + half_log) / -math.expm1(-2 * half_log))
    assert ours == pytest.approx(z, rel=0.02)


def test_each_curve_ends_at_its_row(shop):
    curves = shop[1].history("e")
    for row in shop[1].report()["e"].rows:
        last = curves.filter(**row.group).row(-1, named=True)
        for name in ("mle", "map", "difference_low", "log_evidence"):
            assert last[name] == pytest.approx(getattr(row, name))


def test_a_means_prior_fades_as_a_rates_does():
    rows = [{"variant": "A", "spend": spend} for spend in [10] * 50 + [None] * 250]
    [row] = row_per_user(rows, sum="spend", prior="4.2:100").rows
    assert (row.measure, row.trials, row.total) == ("sum", 300, 500)
    assert (row.mle, row.map, row.prior_weight) == pytest.approx((5 / 3, 920 / 400, 0.25))
    [flat] = row_per_user(rows, sum="spend").rows
    assert (flat.map, flat.prior_weight) == (flat.mle, 0)


@pytest.mark.parametrize(("cap", "total"), [(None, 1e12 + 49), (500, 549)])
def test_one_enormous_order_leaves_the_figures_finite(cap, total):
    rows = [{"variant": variant, "spend": 1} for variant in "AB" * 50]
    report = row_per_user([*rows[:-1], {"variant": "B", "spend": 1e12}], sum="spend", cap=cap)
    arm = report.rows[1]
    assert (arm.total, arm.verdict) == (total, "undecided")
    figures = [getattr(arm, name) for name in ("low", "high", "difference_low", "lift_map")]
    assert all(map(math.isfinite, figures))


def test_a_ratio_that_rests_on_two_buyers_gets_no_verdict():
    updater = Updater({"e": Experiment(unit="u", variant="v", control="A", sum="y", per="order")})
    updater.update([{"u": user, "v": "AB"[user % 2]} for user in range(100)])
    orders = [{"u": 0, "v": "A", "y": 10}] * 30 + [{"u": 1, "v": "B", "y": 14}]
    updater.update([order | {"order": True} for order in orders])
    arm = updater.report()["e"].rows[1]
    assert (arm.difference, arm.difference_low, arm.verdict) == (4, None, "undecided")
    assert "too few users" in arm.summary


@pytest.mark.parametrize("seed", range(6))
def test_a_covariate_that_is_the_outcome_again_leaves_no_lift_and_says_why(seed):
    spend = np.random.default_rng(seed).integers(5_000, size=200) / 100
    rows = pl.DataFrame({"variant": [*"AB" * 100], "spend": spend, "again": (7 * spend).round(2)})
    report = row_per_user(rows, sum="spend", adjust_by="again")
    arm = report.rows[1]
    assert (arm.lift_map, arm.lift_low, arm.lift_prior_weight) == (None, None, None)
    assert "predicts every outcome exactly" in arm.summary
    assert arm.summary in report.tables()[1].notes


def test_a_mean_without_an_interval_says_why():
    rows = [{"variant": name, "y": 0.1} for name in "A" * 3 + "B" * 7]
    assert "the same outcome" in row_per_user(rows, sum="y").rows[1].summary


def test_the_quick_command_takes_a_row_per_user(cli, shop, tmp_path):
    shop[0].drop("user").write_csv(tmp_path / "users.csv")
    command = "experiment users.csv --variant variant --control A --sum spend --adjust-by before"
    arm = json.loads(cli(*command.split(), "--json").out)["models"]["experiment"]["rows"][1]
    [same] = (r for r in shop[1].report()["e"].rows[1::2] if r.group["goal"] == "adjusted")
    assert (arm["total"], arm["difference"]) == pytest.approx((same.total, same.difference))
    assert f"CUPED leaves {same.variance_left:.0%}" in cli(*command.split()).out


def test_the_metrics_have_the_amount_and_the_decision(shop):
    samples = [sample for family in shop[1].collector().collect() for sample in family.samples]
    found = {(s.name, s.labels.get("group") or s.labels.get("decision")): s.value for s in samples}
    spend = shop[0].filter(variant="B")["spend"].sum()
    assert found["stream_bayes_experiment_amount", "e/spend/B"] == pytest.approx(spend)
    assert found["stream_bayes_experiment_decision", "ship"] == 1


@pytest.mark.parametrize(("id_field", "total"), [(None, 10), ("id", 5)])
def test_without_an_id_a_repeat_adds_twice_and_the_report_warns(id_field, total):
    model = Experiment(unit="user", variant="variant", control="A", sum="spend")
    updater = Updater({"e": model}, id=id_field)
    updater.update([{"id": 1, "user": 1, "variant": "A", "spend": 5}] * 2)
    report = updater.report()["e"]
    assert report.rows[0].total == total
    assert any("adds twice" in warning for warning in report.warnings) == (id_field is None)
