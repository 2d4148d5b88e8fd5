import numpy as np
import polars as pl
import pytest

from stream_bayes import ConfigError, Rate, Updater

DAY = 86_400
END = 20_000 * DAY


def updater_of(store=None, **settings):
    return Updater({"r": Rate(success="c", by="g", prior="50%:2", **settings)}, store, time="t")


def events(count=4_000, days=60):
    random = np.random.default_rng(1)
    times = np.sort(END - random.integers(0, days * DAY, count))
    groups = random.choice(["a", "b"], count)
    return pl.DataFrame({"t": times, "g": groups, "c": random.random(count) < 0.3})


def test_a_trial_one_half_life_old_counts_half():
    updater = updater_of(half_life="7d")
    updater.update([{"t": END - 7 * DAY, "g": "a", "c": 1}] * 4 + [{"t": END, "g": "a", "c": 0}])
    row = updater.report()["r"].rows[0]
    assert (row.successes, row.trials, row.map, row.prior_weight) == (2, 3, 0.6, 0.4)
    assert row.trials_to_fade is None


@pytest.mark.parametrize(("half_life", "window"), [(1, None), (7, None), (7, 10)])
def test_the_weights_are_close_to_those_of_each_event(half_life, window):
    given = events()
    updater = updater_of(half_life=f"{half_life}d", window=window and f"{window}d")
    updater.update(given)
    report = updater.report()["r"]
    kept = given.filter(pl.col("t") >= (report.window.start.timestamp() if window else 0))
    weight = 2.0 ** ((pl.col("t") - given["t"].max()) / (half_life * DAY))
    exact = kept.group_by("g").agg(k=(weight * pl.col("c")).sum(), n=weight.sum()).sort("g")
    found = [(row.successes, row.trials) for row in report.rows]
    assert np.array(found) == pytest.approx(exact.select("k", "n").to_numpy(), rel=0.002)
    looked_up = updater.estimate("r", [{"g": "a"}, {"g": "b"}])
    assert [row.map for row in looked_up] == pytest.approx([row.map for row in report.rows])
    last = updater.history("r").group_by("g").last().sort("g")
    assert last["map"].to_list() == pytest.approx([row.map for row in report.rows])


def test_it_can_be_turned_on_later_and_does_not_depend_on_how_events_came(tmp_path):
    with updater_of(tmp_path / "a.db") as plain:
        for some in events().iter_slices(400):
            plain.update(some)
    whole = updater_of(half_life="3d")
    whole.update(events())
    with updater_of(tmp_path / "a.db", half_life="3d") as fading:
        expected = [row.trials for row in whole.report()["r"].rows]
        assert [row.trials for row in fading.report()["r"].rows] == pytest.approx(expected, 1e-12)
    with updater_of(tmp_path / "a.db") as plain:
        assert sum(row.trials for row in plain.report()["r"].rows) == 4_000


def test_a_group_that_has_long_been_quiet_is_back_at_its_prior():
    updater = updater_of(half_life="1h")
    assert updater.estimate("r", [{"g": "old"}])[0].map == 0.5
    updater.update([{"t": END - 900 * DAY, "g": "old", "c": 1}, {"t": END, "g": "new", "c": 1}])
    old = updater.report()["r"].rows[1]
    assert (old.group, old.trials, old.map) == ({"g": "old"}, 0, 0.5)
    assert updater.history("r")["g"].to_list() == ["new"]


def test_it_needs_event_times():
    with pytest.raises(ConfigError, match="half_life"):
        Updater({"r": Rate(success="c", half_life="1d")})


@pytest.mark.parametrize("period", [{}, {"window": "10d"}, {"half_life": "3d"}])
def test_a_lookup_of_some_groups_equals_the_report_on_either_store(store_url, period):
    with updater_of(store_url, **period) as updater:
        updater.update(events(600).with_columns(g=pl.int_range(600)))
        rows = updater.report()["r"].rows
        found = updater.estimate("r", [row.group for row in rows])
        assert [row.trials for row in found] == pytest.approx([row.trials for row in rows])
        assert sum(row.trials for row in found) > 30
        assert updater.estimate("r", []) == []


def test_weighted_counts_do_not_make_the_fitted_prior_too_strong():
    random = np.random.default_rng(2)
    groups = random.integers(2_000, size=200_000)
    clicked = random.random(200_000) < random.beta(4, 36, 2_000)[groups]
    times = END - DAY * random.integers(20, size=200_000)
    updater = Updater({"r": Rate(success="c", by="g", prior="pooled", half_life="4d")}, time="t")
    updater.update(pl.DataFrame({"t": times, "g": groups, "c": clicked}))
    [prior] = updater.report()["r"].priors
    assert (prior.mean, prior.strength) == pytest.approx((0.1, 40), rel=0.15)
