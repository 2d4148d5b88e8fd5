"""A real Prometheus scrapes 5,000 groups twice, as it would two pods that share a store."""

import time
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from deploy.grafana.panels import FEW
from tests.deploy.stack import DASHBOARDS, RULES, STORY, scraping, story_of
from tests.services import eventually

pytestmark = pytest.mark.slow

GROUPS, FAILING = 5_000, 40
CONFIG = """
listen = "${LISTEN}"
sources.items.url = "items.csv"
sources.users.url = "users.csv"

[rates.items]
source = "items"
successes = "paid"
trials = "tried"
by = ["shelf", "item"]
prior = "95%:100"

[rates.pooled]
source = "items"
successes = "paid"
trials = "tried"
by = ["shelf", "item"]
pool_by = "shelf"
max_series = 500

[experiments.tests]
source = "users"
unit = "user"
experiment = "test"
variant = "arm"
control = "a"
goal = "bought"

[classifiers.routing]
source = "users"
label = "test"
category = ["arm", "bought"]
pairs = true
"""


def write_events(folder):
    """The first groups fail every trial, and have too few to be among the busiest."""
    random, item = np.random.default_rng(0), np.arange(GROUPS)
    tried = np.where(item < FAILING, 8, random.lognormal(3.5, 1.2, GROUPS).astype(int) + 1)
    paid = np.where(item < FAILING, 0, random.binomial(tried, 0.95))
    items = {"shelf": item % 20, "item": item, "tried": tried, "paid": paid}
    pl.DataFrame(items).write_csv(folder / "items.csv")
    user = np.arange(2_000)
    users = {"user": user, "test": user % 50, "arm": random.choice(["a", "b"], len(user))}
    pl.DataFrame(users | {"bought": random.integers(2, size=len(user))}).write_csv(
        folder / "users.csv"
    )
    return tried


def test_the_boards_stay_small_and_right_and_no_failing_group_is_missing(product, tmp_path):
    """One test, so that the wait for Prometheus is paid once."""
    tried = write_events(tmp_path)
    (tmp_path / "shop.toml").write_text(CONFIG)
    worker = product("run", "shop.toml")
    twin = SimpleNamespace(listen=worker.listen.replace("127.0.0.1", "localhost"))
    with scraping([worker, twin], "none", tmp_path) as prometheus:
        counted = 2 * (2 * GROUPS + 2 * 2_000)
        eventually(
            lambda: prometheus.query("sum(stream_bayes_events_total)") == [({}, counted)], every=0.5
        )
        models = worker.get("/v1/report").json()["models"]
        check_what_is_exported(prometheus)
        check_the_rates_board(prometheus, models, tried)
        for name, dashboard in DASHBOARDS.items():
            for panel in dashboard["panels"]:
                prometheus.plotted(name, panel["title"])
            # A sample stays in sight for five minutes, so these lines have all their points.
            assert prometheus.refresh_bytes(name, time.time() + 240, 240) < 1_000_000, name


def check_what_is_exported(prometheus):
    offered = prometheus.options("rates", "group", model=["items"])
    assert {f"{item % 20}/{item}" for item in range(FAILING)} <= set(offered)
    assert 1_700 < len(offered) < GROUPS
    series = 'count by (model) ({__name__=~"stream_bayes_rate_.*", pod="pod-0"})'
    exported = {labels["model"]: count for labels, count in prometheus.query(series)}
    assert 24_900 < exported["items"] <= 25_000
    assert 480 < exported["pooled"] <= 500
    assert prometheus.query(RULES["PriorConflict"]["expr"]) == []  # The prior suits most groups.


def check_the_rates_board(prometheus, models, tried):
    def plotted(title, model="items", **chosen):
        return prometheus.plotted("rates", title, model=[model], **chosen)

    weights = 100 / (100 + tried)
    assert plotted("Groups") == {"items": GROUPS}
    assert plotted("Mean weight of the prior") == {"items": pytest.approx(weights.mean())}
    assert plotted("Faded") == {"items": pytest.approx((weights <= 0.05).mean())}
    assert plotted("Prior's weight over all groups")["median"] == pytest.approx(np.median(weights))
    assert sorted(plotted("Prior's weight").values()) == pytest.approx(np.sort(weights)[:FEW])
    rows = {"/".join(row["group"].values()): row for row in models["items"]["rows"]}
    assert plotted(STORY, group=["7/27"]) == story_of(rows["7/27"])
    lowest = sorted(row["map"] for row in rows.values())[:FEW]
    assert list(plotted("Lowest MAP").values()) == lowest
    (overall,) = (one for one in models["pooled"]["priors"] if not one["pool"])
    for field in ("mean", "strength"):
        shown = plotted(f"Fitted prior's {field}", "pooled")
        assert (len(shown), shown["pooled (all)"]) == (FEW, overall[field])
