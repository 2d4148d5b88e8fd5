"""The files of deploy/, put to work without Docker or Grafana."""

import json
import os
import re
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import yaml

from tests.services import free_port, require
from tests.services.programs import running

ROOT = Path(__file__).parents[2]
PROMETHEUS_CONFIG = ROOT / "deploy/prometheus/prometheus.yml"
RULES_FILE = PROMETHEUS_CONFIG.with_name("alerts.yml")
ALERTMANAGER_CONFIG = ROOT / "deploy/alertmanager/alertmanager.yml"
RULES = {
    rule["alert"].removeprefix("StreamBayes"): rule
    for group in yaml.safe_load(RULES_FILE.read_text())["groups"]
    for rule in group["rules"]
}
DASHBOARDS = {
    path.stem: json.loads(path.read_text())
    for path in (ROOT / "deploy/grafana/dashboards").glob("*.json")
}
JOB = "shop/stream-bayes.eu"
"""A chart's job has a slash, which Grafana escapes in some queries and not in others."""
STORY = "MLE, MAP and prior: $model $group"


def story_of(row):
    """What the first panel must show of a report's row."""
    lines = {"MLE": "mle", "MAP": "map", "prior": "prior_rate"}
    lines |= {"95% interval, low": "low", "95% interval": "high"}
    return {legend: row[field] for legend, field in lines.items()}


def compose_file(**environment):
    """docker-compose.yml as Compose understands it, without a `.env` that lies beside it."""
    command = [require("docker-compose"), "--env-file", os.devnull, "config", "--format", "json"]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


@contextmanager
def scraping(workers, token, folder, alertmanager=None, rules=None):
    """A real Prometheus on deploy/'s config, with these workers in place of Docker's DNS."""
    config = yaml.safe_load(PROMETHEUS_CONFIG.read_text())
    if alertmanager:
        config["alerting"]["alertmanagers"][0]["static_configs"] = [{"targets": [alertmanager]}]
        config["global"] = {"scrape_interval": "2s", "evaluation_interval": "1s"}
    else:
        del config["alerting"]
    (job,) = config["scrape_configs"]
    del job["dns_sd_configs"]
    job["static_configs"] = [
        {"targets": [worker.listen], "labels": {"pod": f"pod-{place}", "group": "production"}}
        for place, worker in enumerate(workers)
    ]
    job["job_name"] = JOB
    job["authorization"]["credentials_file"] = "token"
    (folder / RULES_FILE.name).write_text(rules or RULES_FILE.read_text())
    (folder / "token").write_text(token)
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"
    command = [
        require("prometheus"),
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=samples",
        f"--web.listen-address={address}",
    ]
    with (
        running(command, folder),
        httpx.Client(base_url=f"http://{address}/api/v1", trust_env=False, timeout=60) as http,
    ):
        yield Prometheus(http)


class Prometheus:
    def __init__(self, http):
        self._http, self._received = http, 0

    def query(self, expression):
        """Each series' labels and value."""
        found = self._get("/query", query=expression)["result"]
        return [(series["metric"], float(series["value"][1])) for series in found]

    def plotted(self, dashboard, title, **chosen):
        """The values that a panel shows, by legend."""
        (panel,) = (one for one in DASHBOARDS[dashboard]["panels"] if one["title"] == title)
        pairs = [
            pair for target in panel["targets"] for pair in self.answer(dashboard, target, chosen)
        ]
        assert len(dict(pairs)) == len(pairs), f"two lines share a legend: {pairs}"
        return dict(pairs)

    def answer(self, dashboard, target, chosen):
        """The legend and the latest value of each series, asked for as Grafana would."""
        query, now = self.interpolated(target["expr"], dashboard, chosen), time.time()
        if target["instant"]:
            found = self.query(query)
        else:
            ranges = self._get("/query_range", query=query, start=now - 10, end=now, step=5)
            found = [(one["metric"], float(one["values"][-1][1])) for one in ranges["result"]]
        return [(_legend(target["legendFormat"], labels), value) for labels, value in found]

    def options(self, dashboard, name, **chosen):
        """What a variable offers."""
        variable = variables_of(dashboard)[name]
        selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        # For the series endpoint, Grafana puts each value in double quotes, and escapes nothing.
        matching = {"match[]": self.interpolated(selector, dashboard, chosen).replace("`", '"')}
        values = self._get(f"/label/{label}/values", **matching)
        return [value for value in values if re.search(variable["regex"].strip("/"), value)]

    def refresh_bytes(self, dashboard, end, seconds):
        """The size of all answers to a board that has just been opened."""
        before, chosen = self._received, {}
        for name, variable in variables_of(dashboard).items():
            offered = self.options(dashboard, name, **chosen)
            chosen |= {} if "allValue" in variable else {name: offered[:1]}
        for panel in DASHBOARDS[dashboard]["panels"]:
            for target in panel["targets"]:
                query = self.interpolated(target["expr"], dashboard, chosen)
                if target["instant"]:
                    self._get("/query", query=query, time=end)
                else:
                    step = seconds / panel["maxDataPoints"]
                    self._get("/query_range", query=query, start=end - seconds, end=end, step=step)
        return self._received - before

    def interpolated(self, query, dashboard, chosen):
        """As Grafana does it. With no choice, a variable is at All or else at its first."""

        def value(found):
            name, variable = found[1], variables_of(dashboard)[found[1]]
            if name not in chosen and "allValue" in variable:
                return variable["allValue"]
            names = chosen[name] if name in chosen else self.options(dashboard, name, **chosen)[:1]
            if found[2]:
                escaped = (re.sub(r"[\\^$*+?.()|[\]{}/]", r"\\\g<0>", one) for one in names)
            elif variable.get("multi"):  # The data source's own format, for double quotes.
                escaped = (re.sub(r"[$^*{}[\]+?.()|]", r"\\\\\g<0>", one) for one in names)
            else:
                (only,) = names
                return only
            return f"({'|'.join(escaped)})"

        query = query.replace("$__rate_interval", "1m").replace("$__range", "15m")
        return re.sub(r"\$\{(\w+)(:regex)?\}", value, query)

    def _get(self, path, **parameters):
        try:
            answer = self._http.get(path, params=parameters)
        except httpx.TransportError as error:
            raise ConnectionError(error) from error
        self._received += len(answer.content)
        if answer.status_code == 400:
            raise ValueError(f"{parameters}: {answer.text}")
        assert answer.is_success, answer.text
        return answer.json()["data"]


def variables_of(dashboard):
    variables = DASHBOARDS[dashboard]["templating"]["list"]
    return {one["name"]: one for one in variables if one["type"] == "query"}


def _legend(template, labels):
    return re.sub(r"\{\{(\w+)\}\}", lambda found: labels.get(found[1], ""), template)
