"""The Compose file, and its own commands against a real broker, PostgreSQL and Prometheus."""

import re
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from stream_bayes.config import load_config
from stream_bayes.demo import shop
from tests.deploy.stack import (
    ALERTMANAGER_CONFIG,
    PROMETHEUS_CONFIG,
    ROOT,
    STORY,
    compose_file,
    scraping,
    story_of,
)
from tests.services import eventually

pytestmark = pytest.mark.slow

WORKERS = ("page", "stream-bayes")
ODD_NAMES = ['a"b\\c', "<script>", "[red]", "a|b", "a", "=1+1", "two\nlines", "it's", "a/b.*", "é"]
NAME_WITH_A_BACKTICK = "a`b"


@pytest.fixture(scope="module")
def services():
    return compose_file()["services"]


def on_the_host(service, path):
    """The file that a service finds at this path."""
    binds = (volume for volume in service["volumes"] if volume["type"] == "bind")
    for bind in binds:
        if Path(path).is_relative_to(bind["target"]):
            return Path(bind["source"], Path(path).relative_to(bind["target"]))
    raise AssertionError(f"{path} is not mounted")


def test_images_are_pinned_and_ports_are_on_loopback(services):
    for name, service in services.items():
        assert "build" in service or re.search(r":v?\d+\.\d+", service["image"])
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        assert "healthcheck" in service or name in ("producer", "receiver")
        assert "build" in service or any(one["type"] == "volume" for one in service["volumes"])


def test_workers_can_be_scaled_and_prometheus_looks_for_all_of_them(services):
    assert not {"ports", "container_name"} & services["stream-bayes"].keys()
    (job,) = yaml.safe_load(PROMETHEUS_CONFIG.read_text())["scrape_configs"]
    (lookup,) = job["dns_sd_configs"]
    workers = {name: one for name, one in services.items() if "run" in (one["command"] or [])}
    assert sorted(lookup["names"]) == sorted(workers)
    for worker in workers.values():
        assert worker["command"][-1] == f"0.0.0.0:{lookup['port']}"
    assert [port["target"] for port in services["page"]["ports"]] == [lookup["port"]]
    (token,) = services["prometheus"]["configs"]
    assert token["target"] == job["authorization"]["credentials_file"]
    assert (
        on_the_host(services["prometheus"], "/etc/prometheus/prometheus.yml") == PROMETHEUS_CONFIG
    )


def test_a_chosen_token_and_password_reach_both_ends():
    file = compose_file(STREAM_BAYES_TOKEN="t0ken", POSTGRES_PASSWORD="p@ss/word")
    worker, postgres = (file["services"][name]["environment"] for name in ("page", "postgres"))
    assert worker["STREAM_BAYES_TOKEN"] == file["configs"]["token"]["content"] == "t0ken"
    assert worker["PGPASSWORD"] == postgres["POSTGRES_PASSWORD"] == "p@ss/word"
    store = urlsplit(worker["STORE"])
    assert (store.username, store.path[1:]) == (postgres["POSTGRES_USER"], postgres["POSTGRES_DB"])


def test_grafana_is_pointed_at_files_and_a_service_that_exist(services):
    grafana = services["grafana"]
    provisioning = on_the_host(grafana, "/etc/grafana/provisioning")
    (provider,), (source,) = (
        yaml.safe_load(next((provisioning / folder).iterdir()).read_text())[key]
        for folder, key in (("dashboards", "providers"), ("datasources", "datasources"))
    )
    home = on_the_host(grafana, grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert home in on_the_host(grafana, provider["options"]["path"]).iterdir()
    address = urlsplit(source["url"])
    assert services[address.hostname]["ports"][0]["target"] == address.port
    assert grafana["environment"]["GF_PLUGINS_PREINSTALL_AUTO_UPDATE"] == "false"


def test_alerts_are_sent_to_services_that_exist(services):
    (sent,) = yaml.safe_load(PROMETHEUS_CONFIG.read_text())["alerting"]["alertmanagers"]
    name, port = sent["static_configs"][0]["targets"][0].split(":")
    assert services[name]["ports"][0]["target"] == int(port)
    assert on_the_host(services[name], "/etc/alertmanager/alertmanager.yml") == ALERTMANAGER_CONFIG
    for receiver in yaml.safe_load(ALERTMANAGER_CONFIG.read_text())["receivers"]:
        address = urlsplit(receiver["webhook_configs"][0]["url"])
        _, script, listen = services[address.hostname]["entrypoint"]
        assert on_the_host(services[address.hostname], script).is_file()
        assert listen == f"0.0.0.0:{address.port}"


def test_its_config_has_the_demos_models(monkeypatch, services):
    for name, value in services["page"]["environment"].items():
        monkeypatch.setenv(name, value)
    config = load_config(ROOT / "deploy/stream-bayes.toml")
    assert {name: bound.model for name, bound in config.models.items()} == shop.models()
    assert config.sources["shop"].url == services["producer"]["command"][-1]


@pytest.fixture
def start(services, broker, postgres_url, product):
    """Starts a service's command, with this machine's addresses in place of the containers'."""
    store = urlsplit(postgres_url)

    def start_service(name):
        service = services[name]
        words = [
            on_the_host(service, word)
            if word.startswith("/")
            else word.replace("kafka:9092", broker.address).replace("0.0.0.0:8420", "{listen}")
            for word in service["command"]
        ]
        environment = {
            name: value.replace("kafka:9092", broker.address)
            for name, value in service.get("environment", {}).items()
        }
        login = {
            "STORE": postgres_url.replace(f":{store.password}", ""),
            "PGPASSWORD": store.password,
        }
        return product(*words, env=environment | login)

    return start_service


def test_with_two_workers_the_dashboards_plot_the_reports_figures(
    services, start, broker, tmp_path
):
    topic = broker.topic(partitions=6, name="shop")
    producer, workers = start("producer"), [start(name) for name in WORKERS]
    token = services["page"]["environment"]["STREAM_BAYES_TOKEN"]

    def report(worker):
        answer = worker.get("/v1/report", headers={"Authorization": f"Bearer {token}"})
        assert answer.is_success
        return answer.json()["models"]

    with scraping(workers, token, tmp_path) as prometheus:
        names = [*ODD_NAMES, NAME_WITH_A_BACKTICK]
        events = [{"event": "Visit", "channel": name, "signed_up": True} for name in names]
        events.append({"event": "Delivery", "late": "maybe"})
        topic.send(
            [one | {"id": f"extra-{n}", "time": time.time()} for n, one in enumerate(events)]
        )
        eventually(lambda: report(workers[0])["phishing"]["events"] > 20, every=0.5)
        assert producer.stop() == 0
        sent = sum(topic.ends().values())
        eventually(lambda: all(taken(one) == sent for one in report(workers[0]).values()))
        models = report(workers[0])
        assert report(workers[1].ready())["checkout"] == models["checkout"]
        assert workers[0].get("/v1/report").status_code == 401
        check_health_check_passes(services["page"], workers[0].ready())

        eventually(lambda: check_plots(prometheus, models), every=0.5)
        eventually(lambda: check_any_group_can_be_chosen(prometheus, models["signups"]))


def taken(model):
    return model["events"] + model["rejected"] + model["skipped"]


def check_health_check_passes(service, worker):
    _, _, *arguments = service["healthcheck"]["test"]
    here = [word.replace("127.0.0.1:8420", worker.listen) for word in arguments]
    subprocess.run([sys.executable, *here], env={}, check=True)


def check_plots(prometheus, models):
    assert prometheus.plotted("health", "Workers") == {version("stream-bayes"): 2}
    (parcels,) = models["late_parcels"]["rows"]
    assert prometheus.plotted("rates", STORY) == story_of(parcels)
    rows = {"/".join(row["group"].values()): row for row in models["checkout"]["rows"]}
    for title, measure in (("Rates", "rate"), ("Means, ratios and quantiles", "sum")):
        assert prometheus.plotted("experiments", f"{title}, MLE and MAP") == {
            f"{name} {line}": row[line.lower()]
            for name, row in rows.items()
            for line in ("MLE", "MAP")
            if row["measure"] == measure
        }
    weights = {name: row["prior_weight"] for name, row in rows.items()}
    assert prometheus.plotted("experiments", "Prior's weight") == weights
    users = models["checkout"]["experiments"][0]["users"]
    assert prometheus.plotted("experiments", "Users") == {"checkout": users}
    accuracy = prometheus.plotted("classifiers", "Accuracy")
    assert accuracy["phishing map"] == models["phishing"]["scores"]["map"]["accuracy"]
    (reason,) = models["late_parcels"]["rejects"]
    assert prometheus.plotted("health", "Rejects by reason")[f"late_parcels {reason}"] == 1
    return True


def check_any_group_can_be_chosen(prometheus, signups):
    """The name with a backtick would break the queries, so it must not be offered."""
    offered = prometheus.options("rates", "group", model=["signups"])
    assert set(offered) == {*ODD_NAMES, "ads", "search"}
    rows = {row["group"]["channel"]: row for row in signups["rows"]}
    for name in offered:
        shown = prometheus.plotted("rates", STORY, model=["signups"], group=[name])
        assert shown == story_of(rows[name])
    return True
