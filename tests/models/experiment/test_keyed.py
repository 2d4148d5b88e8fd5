"""Quantiles, caps at a percentile and clusters, against queries, a bootstrap and A/A tests."""

import duckdb
import numpy as np
import polars as pl
import pytest
import tea_tasting as tt

from stream_bayes import ConfigError, Experiment, Updater
from stream_bayes.models.experiment.measures import Measure, Measured, Values, digits_of
from stream_bayes.models.experiment.rules import GoalRule
from stream_bayes.models.experiment.tables import no_sums
from stream_bayes.stats.experiment import evidence
from stream_bayes.stats.experiment.keyed import Keyed, bins_of
from tests.models.experiment.oracle import summarize_after
from tests.models.experiment.test_facts import exported
from tests.models.experiment.test_maturity import DAY, SHOP, START

GOALS = {
    "load": {"when": "event=did", "quantile": 0.9, "of": "ms", "within": "2d"},
    "spend": {"when": "event=did", "sum": "ms", "cap": "p95", "within": "2d"},
    "did": {"when": "event=did", "within": "2d"},
}


def stream(users=1_500, accounts=150):
    chance = np.random.default_rng(3)
    account, at = chance.integers(0, accounts, users), START + chance.integers(0, 9 * DAY, users)
    saw = pl.DataFrame({"user": range(users), "account": account, "t": at}).with_columns(
        event=pl.lit("saw"), variant=np.array(["A", "B"])[account % 2]
    )
    who = np.arange(users).repeat(chance.poisson(chance.gamma(3, 1, accounts)[account]))
    slowness = chance.normal(5, 0.3, accounts)[account] + chance.normal(0, 0.3, users)
    ms = chance.lognormal(slowness[who] + 0.1 * (account[who] % 2), 0.5).round(2)
    did = pl.DataFrame(
        {"user": who, "ms": ms, "t": at[who] + chance.integers(0, 3 * DAY, len(who))}
    )
    did = did.filter(pl.col("t") < START + 9 * DAY)
    return pl.concat([saw, did.with_columns(event=pl.lit("did"))], how="diagonal")


def counted(*batches, store=None, **settings):
    model = Experiment(**SHOP | {"goals": GOALS} | settings)
    updater = Updater({"m": model}, store, time="t")
    for batch in batches:
        updater.update(batch)
    return updater


def rows_of(updater, goal):
    return [row for row in updater.report()["m"].rows if row.group["goal"] == goal]


@pytest.fixture(scope="module", params=[None, "account"])
def shop(request):
    shuffled = stream().sample(fraction=1, shuffle=True, seed=1)
    with counted(*shuffled.iter_slices(2_500), cluster=request.param) as updater:
        yield updater, "cluster" if request.param else "unit"


def test_they_equal_a_query_in_any_order(shop):
    database = duckdb.connect()
    database.register("events", stream().to_pandas())
    database.sql("""CREATE VIEW own AS SELECT s.user, s.variant, d.ms
        FROM events s LEFT JOIN events d
        ON d.user = s.user AND d.event = 'did' AND d.t <= s.t + 172800 WHERE s.event = 'saw';
        CREATE VIEW totals AS SELECT variant, coalesce(sum(ms), 0) y FROM own GROUP BY user, 1""")

    def column(sql):
        return [value for (value,) in database.sql(sql).fetchall()]

    by_arm = "GROUP BY variant ORDER BY variant"
    quantiles = column(f"SELECT quantile_disc(ms, 0.9) FROM own {by_arm}")
    assert [row.mle for row in rows_of(shop[0], "load")] == pytest.approx(quantiles, rel=0.01)
    spend = rows_of(shop[0], "spend")
    [cap] = column("SELECT quantile_disc(y, 0.95) FROM totals WHERE y <> 0")
    assert cap <= spend[0].cap <= 1.01 * cap
    means = column(f"SELECT avg(least(y, {spend[0].cap})) FROM totals {by_arm}")
    assert [row.mle for row in spend] == pytest.approx(means)


@pytest.mark.parametrize("goal", ["spend", "did"])
def test_an_exports_ratio_of_means_is_the_reports(shop, goal):
    people = exported(shop[0]).filter(f"{goal}_mature")
    units = people.group_by(shop[1], "variant").agg(y=pl.sum(goal), n=pl.len().cast(float))
    theirs = tt.Experiment(it=tt.RatioOfMeans("y", "n")).analyze(units, "A")["it"]
    control, row = rows_of(shop[0], goal)
    error = np.sqrt(sum(one.mature_sd**2 / one.mature_trials for one in (control, row)))
    assert row.waiting
    assert row.difference == pytest.approx(theirs.effect_size)
    assert row.difference / error == pytest.approx(theirs.statistic, rel=0.002)


def test_a_quantiles_error_is_that_of_a_bootstrap(shop):
    chance, people = np.random.default_rng(0), exported(shop[0]).filter("load_mature")
    for row in rows_of(shop[0], "load"):
        own = people.filter(variant=row.group["variant"]).drop_nulls("load_values")
        units = own.group_by(shop[1], maintain_order=True).agg(pl.col("load_values").str.join(" "))
        values = [np.array(one.split(), float) for one in units["load_values"]]
        flat, sizes = np.concatenate(values), [*map(len, values)]
        draws = chance.multinomial(len(values), [1 / len(values)] * len(values), 400)
        again = [np.quantile(flat.repeat(draw.repeat(sizes)), 0.9) for draw in draws]
        assert row.compared == pytest.approx(np.quantile(flat, 0.9), rel=0.01)
        assert row.mature_sd / np.sqrt(row.mature_trials) == pytest.approx(np.std(again), rel=0.25)


def test_a_history_ends_at_the_report(shop):
    rows = shop[0].report()["m"].rows[1::2]
    curves = shop[0]._reporter.history("m", [row.group for row in rows])
    for row, curve in zip(rows, curves, strict=True):
        for name in ("mle", "difference", "difference_low"):
            assert curve.columns[name][-1] == pytest.approx(getattr(row, name))


def test_summaries_and_twins_change_no_quantile(monkeypatch):
    events = stream(40, 20)
    events = pl.concat([events, events.tail(30)]).sample(fraction=1, shuffle=True, seed=2)
    summarize_after(monkeypatch, 3, ["outcomes"])
    whole = counted(events, cluster="account").report().to_dict()
    summarize_after(monkeypatch, 3)
    assert counted(*events.iter_slices(60), cluster="account").report().to_dict() == whole


def test_the_split_is_checked_on_clusters():
    account = np.append(np.arange(60), np.zeros(400, int))
    events = pl.DataFrame({"user": range(460), "account": account}).with_columns(
        event=pl.lit("saw"), t=START, variant=np.array(["A", "B"])[account % 2]
    )
    assert counted(events).report()["m"].experiments[0].split_mismatch
    [found] = counted(events, cluster="account").report()["m"].experiments
    assert (found.failed_checks, found.users, found.clusters) == ([], 460, 60)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"goals": {"g": {"when": "a", "quantile": 0.5}}}, "goals.g.quantile: give both"),
        ({"goals": {"g": {"quantile": 95, "of": "ms"}}}, "goals.g.quantile"),
        ({"goals": {"g": GOALS["load"] | {"cap": 3}}}, "goals.g.quantile: it takes no"),
        ({"goals": {"g": GOALS["spend"] | {"cap": "p100"}}}, "goals.g.cap: .* no percentile"),
        ({"goals": {"g": GOALS["spend"] | {"per": "a"}}}, "goals.g.cap: a ratio"),
        ({"cluster": "user"}, "cluster: name a field"),
        ({"cluster": "a", "phases": [{"start": START, "split": "A=1,B=1"}]}, "phases: a `cluster`"),
    ],
)
def test_what_makes_no_sense_is_refused(settings, message):
    with pytest.raises(ConfigError, match=message):
        counted(**settings)


def names_a_winner(rule, chance, people, looks=8):
    """One A/A test, watched as it grows. `people` gives a look's values, clusters and owners."""
    measure, sums = Measure(rule), no_sums(2, looks, 1)
    for arm, look in np.ndindex(2, looks):
        values, clusters, who = people(chance)
        amounts = np.rint(values * 1e6).astype(np.int64)
        y = np.bincount(who, amounts, len(clusters)).astype(np.int64)
        facts = rule.quantile and Values(who, bins_of(amounts), np.ones_like(who), amounts)
        who, bins, added = measure.binned(Measured(digits_of(0 * y, y), None, facts))
        keyed = Keyed()
        for name, digits in added.items():
            exact = sum(one.astype(object) * 10 ** (9 * at) for at, one in enumerate(digits))
            for cluster, bin_, amount in zip(clusters[who].tolist(), bins.tolist(), exact):  # noqa: B905
                key = f"{look} {cluster}" if rule.cluster else "", bin_, name
                keyed[key] = keyed.get(key, 0) + amount
        sums[0, arm, look, 0], sums[-1, arm, look, 0] = len(y), keyed
    sums = sums.cumsum(axis=2)
    for look in range(looks) if rule.cap_share else ():
        last = sums[-1, :, look].sum().percentile(rule.cap_share)
        for arm in range(2):
            sums[-1, arm, look, 0] = sums[-1, arm, look, 0].capped(last)
    arms = measure.moments(sums)
    found = measure.contrast(arms.at(0), arms.at(1))
    assert np.isfinite(found.variance[-1])
    return (evidence.msprt(found, 0.1, 0).log_evidence >= evidence.log_threshold(1)).any()


def latencies(chance):
    """Some users are slow, and half of the events miss a cache, so the median lies in a gap."""
    who = np.arange(60).repeat(chance.geometric(0.3, 60))
    missed = chance.random(len(who)) < 0.5
    return chance.lognormal(chance.normal(0, 0.4, 60)[who] + 4 * missed, 0.2), np.arange(60), who


def accounts(chance):
    cluster = np.arange(12).repeat(chance.geometric(0.15, 12))
    bought = chance.random(len(cluster)) < chance.beta(1, 2, 12)[cluster]
    return bought * 1.0, cluster, np.arange(len(cluster))


def heavy_tails(chance):
    return chance.lognormal(2, 2, 60) * (chance.random(60) < 0.5), np.arange(60), np.arange(60)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "people"),
    [
        ({"measure": "quantile", "quantile": 0.95}, latencies),
        ({"measure": "quantile", "quantile": 0.5}, latencies),
        ({"measure": "sum", "cap_share": 0.99}, heavy_tails),
        ({"measure": "rate", "cluster": "c"}, accounts),
    ],
)
def test_aa_tests_seldom_name_a_winner(settings, people):
    chance, rule = np.random.default_rng(0), GoalRule(steps=(), **settings)
    assert np.mean([names_a_winner(rule, chance, people) for _ in range(100)]) < 0.05


@pytest.mark.slow
def test_a_running_test_takes_them_up_and_every_command_reads_them(cli, tmp_path):
    stream(900, 90).write_ndjson(tmp_path / "e.jsonl")
    config = """sources.s = { url = "e.jsonl", time = "t" }
        [experiments.m]
        source = "s"
        unit = "user"
        variant = "variant"
        control = "A"
        within = "2d"
        primary = "spend"
        goals.spend = { when = "event=did", sum = "ms" }
    """
    changed = config.replace('"ms" }', '"ms", cap = "p95" }').replace('y = "spend"', 'y = "load"')
    changed += 'goals.load = { quantile = 0.9, of = "ms", when = "event=did" }\ncluster = "account"'

    def run(text, *flags):
        (tmp_path / "shop.toml").write_text(text)
        return cli("run", "shop.toml", "--until-end", "--json", *flags).json["models"]["m"]

    assert run(config)["experiments"][0]["clusters"] is None
    found = run(changed)
    assert found["experiments"][0]["clusters"] == 90
    assert found["rows"] == run(changed, "--store", "afresh.db")["rows"]
    shown = cli("show", "shop.toml", "--html", "page.html").out
    assert "the 0.9 quantile of ms" in shown
    assert f"capped at {found['rows'][0]['cap']:,.6g}" in shown
    assert "Their cluster is" in cli("explain", "shop.toml", "m", "--unit", "1").out
    planned = cli("plan", "shop.toml", "m", "--json").json["baseline"]
    control = found["rows"][2]
    assert (planned["level"], planned["sd"]) == (control["compared"], control["mature_sd"])
    assert cli("export", "shop.toml", "m", "--output", "people.csv").code == 0
