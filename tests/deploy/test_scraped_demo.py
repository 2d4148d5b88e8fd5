"""A real Prometheus scrapes the running demo."""

import math
import re
import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.deploy.stack import DASHBOARDS, PROMETHEUS_CONFIG, scraping, variables_of
from tests.services import eventually, require

pytestmark = pytest.mark.slow

TOKEN = "a-token-for-prometheus"
# What the demo doesn't use, or has yet to reach. test_dashboards checks their metrics' names.
NO_DATA = {
    *("Fitted prior's mean", "Fitted prior's strength", "Pairs furthest from independence"),
    *("Abstained", "Outbox", "Variant to ship", "Result is final", "Challengers"),
}
CHOSEN = {"rates": {"model": ["payments"], "group": ["card"]}}
WAITING = {"model": ["promo_clicks"]}


def test_the_demos_metrics_are_clean_and_fill_every_dashboard(product, tmp_path):
    """One test, so that the wait for Prometheus is paid once."""
    demo = product("demo", "--listen", "{listen}", env={"STREAM_BAYES_TOKEN": TOKEN})
    with scraping([demo], TOKEN, tmp_path) as prometheus:
        demo.ready()
        for name, dashboard in DASHBOARDS.items():
            for panel in dashboard["panels"]:
                for target in panel["targets"] if panel["title"] not in NO_DATA else ():
                    own = WAITING if "rate_waiting" in target["expr"] else CHOSEN.get(name, {})
                    check_has_data(prometheus, name, target, own)
                prometheus.plotted(name, panel["title"])
            chosen = {}
            for variable, declared in variables_of(name).items():
                offered = prometheus.options(name, variable, **chosen)
                only = CHOSEN.get(name, {}).get(variable, offered[:1])
                assert set(only) <= set(offered)
                chosen[variable] = offered if declared.get("multi") else only
            assert all(chosen.values()), chosen
            for panel in dashboard["panels"]:
                if panel["title"] not in NO_DATA:
                    first = panel["targets"][0]
                    own = WAITING if "rate_waiting" in first["expr"] else chosen
                    check_has_data(prometheus, name, first, own)
        check_alerts_name_real_metrics(prometheus)
        for title in ("Incidents", "Alarms"):
            assert prometheus.plotted("rates", title, model=["payments"]) == {"payments card": 4}
        assert prometheus.plotted("experiments", "Decision").keys() == {"checkout"}
        assert prometheus.plotted("experiments", "Checks") == {"checkout  ": 0}
        assert set(prometheus.plotted("health", "Share rejected").values()) == {0}
    check_is_clean(demo.get("/metrics", headers={"Authorization": f"Bearer {TOKEN}"}).text)
    assert demo.stop() == 0


def check_has_data(prometheus, dashboard, target, chosen):
    def has_data():
        found = prometheus.answer(dashboard, target, chosen)
        assert found, target["expr"]
        return all(legend.strip() and math.isfinite(value) for legend, value in found)

    eventually(has_data, every=0.5)


def check_alerts_name_real_metrics(prometheus):
    rules = PROMETHEUS_CONFIG.with_name("alerts.yml").read_text()
    # The demo rejects nothing, and publishes nothing.
    unused = {"rejected_total", "outbox_set_aside_total"}
    for name in set(re.findall(r"stream_bayes_(\w+)", rules)) - unused:
        assert prometheus.query(f"stream_bayes_{name}"), name


def check_is_clean(metrics):
    command = [require("promtool"), "check", "metrics"]
    done = subprocess.run(command, input=metrics, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    # promtool lets a series through twice, and an empty label is the same as none.
    series = [
        (sample.name, frozenset(pair for pair in sample.labels.items() if pair[1]))
        for family in text_string_to_metric_families(metrics)
        for sample in family.samples
    ]
    assert len(set(series)) == len(series) > 100
