import numpy as np
import polars as pl
import pytest
from scipy import optimize, stats

from stream_bayes import ConfigError, Rate, Updater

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
