"""An HTTP prediction's latency: idle, and while the model learns from a topic at full speed."""

import http.client
import itertools
import json
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.figures import figure, heading, ratios
from tests.services import Product

_CLASSES, _VOCABULARY, _WORDS = 20, 20_000, 12
_MEAN_PAUSE_SECONDS = 0.005
_FEWEST_ASKED = 20
_CONFIG = """
listen = "${{LISTEN}}"
sources.tickets = {{ url = "{url}" }}
classifiers.routing = {{ label = "team", text = "text" }}
"""


class Latency(NamedTuple):
    """In milliseconds."""

    p50: float
    p99: float


class Round(NamedTuple):
    learning: Latency
    idle: Latency
    events_per_second: float


def run(bench):
    lines = _tickets(bench.size(400_000))
    questions = [json.dumps({"features": json.loads(line)}).encode() for line in lines[:1_000]]
    with bench.topic(lines) as topic:
        config = _CONFIG.format(url=topic.url)
        rounds = [_round(bench, config, questions, len(lines)) for _ in range(bench.rounds)]
        learning, idle, speeds = zip(*rounds, strict=True)
        heading("An HTTP prediction")
        for state, latencies in (("idle", idle), ("learning", learning)):
            figure(f"p50 {state}, ms", [one.p50 for one in latencies])
            figure(f"p99 {state}, ms", [one.p99 for one in latencies])
        figure("Events learned a second, meanwhile", speeds)
        figure("p99 learning ÷ idle", ratios(learning, idle, of="p99"), "at most", 3)


def _tickets(count):
    """Texts whose words follow Zipf's law, each class in an order of its own for a third."""
    random = np.random.default_rng(5)
    teams = random.integers(_CLASSES, size=count)
    words = random.zipf(1.2, size=(count, _WORDS))
    words[:, ::3] += 100 * teams[:, None]
    spelled = [
        "".join(letters)
        for letters in itertools.islice(itertools.product("aeioukmnprst", repeat=4), _VOCABULARY)
    ]
    return [
        json.dumps({"team": f"team-{team}", "text": " ".join(spelled[n] for n in row)}).encode()
        for team, row in zip(teams.tolist(), (words % _VOCABULARY).tolist(), strict=True)
    ]


def _round(bench, config, questions, events):
    with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
        Path(folder, "serving.toml").write_text(config)
        with Product("run", "serving.toml", cwd=folder) as server:
            server.ready()
            while not _learned(server):
                time.sleep(0.05)
            before, began = _learned(server), time.monotonic()
            asking, learning = _latencies(server, questions), []
            while not learning or _is_behind(server):
                learning += itertools.islice(asking, _FEWEST_ASKED)
            speed = (_learned(server) - before) / (time.monotonic() - began)
            while _learned(server) < events:
                time.sleep(0.2)
            time.sleep(1)
            idle = list(itertools.islice(asking, len(learning)))
    return Round(_percentiles(learning), _percentiles(idle), speed)


def _latencies(server, questions):
    """Of one caller who pauses at random, so as to arrive at any point of a batch."""
    connection, random = http.client.HTTPConnection(server.listen), np.random.default_rng(6)
    for question in itertools.cycle(questions):
        time.sleep(random.exponential(_MEAN_PAUSE_SECONDS))
        began = time.perf_counter()
        connection.request("POST", "/v1/models/routing/predict", question)
        response = connection.getresponse()
        body = response.read()
        yield 1_000 * (time.perf_counter() - began)
        assert response.status == 200, body


def _learned(server):
    return server.get("/v1/report?rows=0").json()["models"]["routing"]["events"]


def _is_behind(server):
    return server.get("/v1/health").json()["sources"]["tickets"]["lag"] != 0


def _percentiles(milliseconds):
    return Latency(*np.percentile(milliseconds, [50, 99]).tolist())
