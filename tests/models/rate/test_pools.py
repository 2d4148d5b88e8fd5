import numpy as np
import polars as pl
import pytest
from scipy import optimize, stats

from stream_bayes import ConfigError, Rate, Updater
from stream_bayes.models.rate.period import GroupCounts
from stream_bayes.models.rate.pools import default_priors
from stream_bayes.stats import posterior

COUNTS = {"successes": "k", "trials": "n", "by": ["category", "item"]}


def catalogue(items=300, seed=0):
    random = np.random.default_rng(seed)
    shapes = {"cases": (2, 38), "books": (20, 60), "a\tb": (0.7, 9), None: (5, 5)}
    frames = []
    for category, (alpha, beta) in shapes.items():
        n = random.integers(1, 80, items)
        k = random.binomial(n, random.beta(alpha, beta, items))
        names = [f"i{at}" for at in range(items)]
        categories = pl.Series([category] * items, dtype=pl.String)
        frames.append(pl.DataFrame({"category": categories, "item": names, "k": k, "n": n}))
    return pl.concat(frames)


def updater_of(events, store=None, **settings):
    updater = Updater({"r": Rate(**COUNTS | settings)}, store)
    updater.update(events)
    return updater


def scipy_fit(k, n):
    def loss(logs):
        return -stats.betabinom.logpmf(k, n, *np.exp(logs)).sum()

    options = {"xatol": 1e-7, "fatol": 1e-9}
    alpha, beta = np.exp(optimize.minimize(loss, [0, 1], method="Nelder-Mead", options=options).x)
    return alpha / (alpha + beta), alpha + beta


def test_each_fitted_prior_agrees_with_scipy():
    events = catalogue()
    report = updater_of(events, pool_by="category").report()["r"]
    assert len(report.priors) == 5
    for prior in report.priors:
        own = events.filter(*(pl.col(f).eq_missing(v) for f, v in prior.pool.items()), True)
        assert (prior.mean, prior.strength) == pytest.approx(scipy_fit(own["k"], own["n"]), 1e-4)
        assert prior.groups == len(own)
    by_pool = {prior.pool["category"]: prior for prior in report.priors if prior.pool}
    for row in report.rows:
        prior = by_pool[row.group["category"]]
        blend = (row.successes + prior.strength * prior.mean) / (row.trials + prior.strength)
        assert row.map == pytest.approx(blend)


def test_a_pool_with_too_little_to_go_by_takes_the_prior_of_all():
    few = [{"category": "few", "item": at, "k": 9, "n": 10} for at in range(9)]
    unsold = [{"category": "unsold", "item": at, "k": 0, "n": 3} for at in range(50)]
    updater = updater_of(catalogue(), pool_by="category")
    updater.update(few + unsold)
    report = updater.report()["r"]
    assert not {"few", "unsold"} & {prior.name for prior in report.priors}
    rates = {row.prior_rate for row in report.rows if row.group["category"] in ("few", "unsold")}
    assert list(rates) == pytest.approx([report.priors[0].mean])


def test_an_unseen_item_starts_from_its_category_or_else_from_all():
    updater = updater_of(catalogue(), prior="pooled", pool_by="category")
    asked = [{"category": name, "item": "new"} for name in ("books", "toys", None)]
    rows = updater.estimate("r", asked)
    priors = {prior.name: prior.mean for prior in updater.report()["r"].priors}
    assert [row.group for row in rows] == asked
    assert [row.map for row in rows] == pytest.approx(
        [priors["books"], priors["(all)"], priors["(none)"]]
    )
    assert {(row.trials, row.mle, row.prior_weight) for row in rows} == {(0, None, 1)}


def test_history_ends_at_the_row_under_its_pools_prior():
    updater = updater_of(catalogue(20), pool_by="category")
    last = updater.history("r").group_by("category", "item").last()
    assert sorted(last["map"]) == pytest.approx(sorted(updater.report().frame()["map"]))


def test_pools_can_change_on_a_store(tmp_path):
    updater_of(catalogue(30), tmp_path / "a.db").close()
    with updater_of([], tmp_path / "a.db", pool_by="category") as reopened:
        fresh = updater_of(catalogue(30), pool_by="category")
        assert reopened.report().to_dict() == fresh.report().to_dict()


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"pool_by": "categry"}, 'pool_by: "categry" is not in `by`. Did you mean "category"'),
        ({"pool_by": ["item", "category"]}, "pool_by: .* one group"),
        ({"pool_by": "category", "prior": "5%:10"}, "pool_by: .* can't be"),
        ({"half_life": "soon"}, "half_life: .* not a duration"),
        ({"max_series": -1}, "max_series: "),
    ],
)
def test_a_wrong_setting_is_named(settings, complaint):
    with pytest.raises(ConfigError, match=complaint):
        Rate(**COUNTS | settings)


def clicks(pairs, **settings):
    events = [{"item": item, "k": int(k), "n": int(n)} for item, (k, n) in enumerate(pairs)]
    updater = Updater({"r": Rate(trials="n", successes="k", by="item", **settings)})
    updater.update(events)
    return updater


@pytest.mark.parametrize("items", [8, 100])
def test_one_click_in_one_view_does_not_top_the_ranking(items):
    others = [(round(1_000 * rate), 1_000) for rate in np.linspace(0.03, 0.08, items)]
    [best] = clicks([*others, (1_000, 5_000), (1, 1)]).report(top=1)["r"].rows
    assert best.trials == 5_000


@pytest.mark.parametrize(
    "others", [(200, 250, 300, 400), (2_400, 2_500, 2_600), (4_600, 4_700, 4_750)]
)
def test_nor_does_it_among_a_few_items_that_are_alike(others):
    [best] = clicks([(1, 1), *((k, 5_000) for k in others)]).report(top=1)["r"].rows
    assert best.successes == max(others)


@pytest.mark.parametrize("settings", [{}, {"pool_by": "shop"}])
@pytest.mark.parametrize(
    "others",
    [[], [(250, 5_000)], [(900, 5_000), (30, 200)], [(0, 1)] * 8 + [(1, 1)], [(0, 1), (2, 2)]],
)
@pytest.mark.parametrize("end", ["top", "bottom"])
def test_nor_where_too_few_items_show_how_much_they_differ(others, end, settings):
    pairs = [(k if end == "top" else n - k, n) for k, n in [(1_000, 5_000), (1, 1), *others]]
    updater = Updater({"r": Rate(trials="n", successes="k", by=["shop", "item"], **settings)})
    updater.update([{"shop": 1, "item": at, "k": k, "n": n} for at, (k, n) in enumerate(pairs)])
    report = updater.report(**{end: 1})["r"]
    assert report.rows[0].group["item"] == "0"
    assert report.sorted_by == {"top": "low", "bottom": "high"}[end]


def test_both_ends_of_a_short_ranking_are_sure_and_a_sort_or_a_prior_is_obeyed():
    updater = clicks([(1, 1), (1_000, 5_000), (500, 5_000), (0, 1), (1, 2)])
    assert [row.successes for row in updater.report(top=1, bottom=1)["r"].rows] == [1_000, 500]
    for asked in ({"sort": "map"}, {"prior": "flat"}):
        report = updater.report(top=1, **asked)["r"]
        assert (report.sorted_by, report.rows[0].trials) == ("map", 1)


def test_one_of_one_tops_no_ranking_of_outcomes_or_of_steps():
    updater = Updater({"r": Rate(trials="n", outcome="end", by="item")})
    counts = [("a", "won", 1), ("b", "won", 3_000), ("b", "lost", 2_000)]
    updater.update([{"item": item, "end": end, "n": n} for item, end, n in counts])
    assert updater.report(top=1)["r"].rows[0].group == {"item": "b", "end": "won"}
    updater = Updater({"r": Rate(trials="n", successes="k")}, time="t")
    updater.update([{"t": "2025-03-03", "k": 1, "n": 1}, {"t": "2025-03-04", "k": 2e3, "n": 5_000}])
    assert updater.report(top=1, step="1d")["r"].rows[0].trials == 5_000


@pytest.mark.parametrize("items", [2, 3, 4, 8])
@pytest.mark.parametrize("size", [10, 100, 1_000])
def test_a_small_item_among_a_few_has_an_interval_that_covers(items, size):
    chance, covered = np.random.default_rng(items), []
    keys, n = pl.Series(map(str, range(items + 1))), np.array([20.0, *[5_000] * items])
    for rates in chance.beta(0.1 * size, 0.9 * size, (1_000, items + 1)):
        k = chance.binomial(n.astype(int), rates).astype(float)
        prior = default_priors(GroupCounts(keys, k, n), ["item"], []).overall
        found = posterior.figures(prior, k, n, ["low", "high"])
        covered.append(found["low"][0] <= rates[0] <= found["high"][0])
    assert np.mean(covered) > 0.89


def test_the_default_prior_gives_way_to_an_item_that_is_unlike_the_rest():
    chance = np.random.default_rng(0)
    items = [(k, 2_000) for k in chance.binomial(2_000, chance.beta(20, 980, 3_000))]
    updater = clicks([(30, 40), (0, 1_500), (3, 3), *items])
    report = updater.report()["r"]
    hit, dead, lucky = rows = updater.estimate("r", [{"item": item} for item in range(3)])
    assert (hit.map, dead.map) == pytest.approx((31 / 42, 1 / 1_502))
    assert max(hit.prior_conflict, dead.prior_conflict) < 1e-7
    assert lucky.map < 0.03
    assert all(row in report.rows for row in rows)
    assert not report.warnings
    small = clicks([(30, 40), *items[:300]])
    [last] = small.history("r").filter(item="0")["map"]
    assert last == small.estimate("r", [{"item": 0}])[0].map == hit.map
    assert "contradict" in updater.report(prior="pooled")["r"].warnings[0]


@pytest.mark.parametrize("k", [0, 1])
def test_a_pooled_prior_is_not_sure_before_both_outcomes_are_seen(k):
    row = clicks([(20 * k, 20), (3 * k, 3)], prior="pooled").report()["r"].rows[1]
    assert row.high - row.low > 0.1


@pytest.mark.parametrize("by", [None, "item"])
def test_a_prior_that_nobody_chose_warns_only_where_nothing_succeeds(by):
    def warnings(k):
        updater = Updater({"r": Rate(trials="n", successes="k", by=by)})
        updater.update({"item": "a", "k": k, "n": 10_000})
        return updater.report()["r"].warnings

    assert warnings(9_990) == []
    assert "Nothing has counted as a success" in warnings(0)[0]


@pytest.mark.parametrize("prior", [None, "pooled"])
@pytest.mark.parametrize("flipped", [False, True])
def test_a_pooled_prior_is_near_a_rare_rate(prior, flipped):
    ads = [(k, 100_000) for k in np.random.default_rng(0).binomial(100_000, 0.0002, 100)]
    ads += [(400, 10**6), (0, 1)]
    updater = clicks([(n - k if flipped else k, n) for k, n in ads], prior=prior)
    report = updater.report(**{"bottom" if flipped else "top": 2})["r"]
    assert abs(flipped - report.priors[0].mean) == pytest.approx(0.0002, rel=0.1)
    assert [row.trials for row in report.rows] == [10**6, 100_000]


def test_an_unseen_ad_is_seldom_chosen_over_a_good_one():
    chance = np.random.default_rng(0)
    ads = [(k, 5_000) for k in chance.binomial(5_000, chance.beta(8, 792, 100))]
    updater = clicks([(3_000, 100_000), *ads])
    chosen = [updater.choose("r", [{"item": 0}, {"item": "new"}], seed=n) for n in range(300)]
    assert sum(row.trials == 0 for [row] in chosen) <= 10


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("rate", "views"), [(0.02, 100), (0.0005, 4_000), (0.0005, 300)])
def test_the_defaults_top_50_are_nearly_as_good_as_the_true_priors(rate, views, seed):
    chance, alpha = np.random.default_rng(seed), (1, 4, 15)[seed]
    rates = chance.beta(alpha, alpha / rate - alpha, 5_000)
    n = np.ceil(chance.lognormal(np.log(views), 2, 5_000)).astype(int)
    k = chance.binomial(n, rates)
    top = [int(r.group["item"]) for r in clicks(zip(k, n, strict=True)).report(top=50)["r"].rows]
    ideal = np.argsort((k + alpha) / (n + alpha / rate))[-50:]
    assert rates[top].mean() > 0.95 * rates[ideal].mean()
