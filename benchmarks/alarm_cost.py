"""What alarms cost a server, beside a plain window."""

import json
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.figures import figure, heading
from benchmarks.processes import cpu_seconds
from stream_bayes.stats.alarms import PAST_WINDOWS
from tests.services import Product, eventually

_WINDOW = 300
_GROUPS, _EVENTS_A_SECOND, _SECONDS, _SCRAPE_EVERY = 1_000, 1_000, 30, 5
_CONFIG = """
store = "payments.db"
listen = "${LISTEN}"
sources.payments = { url = "http", time = "time" }
[rates.paid]
successes = "ok"
trials = "n"
by = "provider"
window = "5m"
"""


def run(bench):
    costs = bench.race({"plain": lambda: cost(bench, ""), "past": lambda: cost(bench, "past")})
    heading(f"{bench.size(_GROUPS):,} groups, served, announced and scraped")
    figure("A plain window, CPU-seconds", costs["plain"])
    figure("With alarms, CPU-seconds", costs["past"])
    figure("Alarms ÷ plain", np.divide(costs["past"], costs["plain"]), "under", 1.2)


def cost(bench, prior):
    """CPU-seconds of a server with a full past, while events come and Prometheus scrapes."""
    groups, random = bench.size(_GROUPS), np.random.default_rng(3)
    with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
        Path(folder, "paid.toml").write_text(_CONFIG + f'prior = "{prior}"' * bool(prior))
        with Product("run", "paid.toml", cwd=folder) as server:
            server.ready()

            def post(times, trials):
                """For each of the times, a row of each group. The first has an outage now."""
                moments, names = np.repeat(times, groups), np.tile(np.arange(groups), len(times))
                rates = np.where((names == 0) & (moments > now - _WINDOW), 0.5, 0.95)
                columns = moments, names, random.binomial(trials, rates)
                rows = zip(*(one.tolist() for one in columns), strict=True)
                events = [{"time": t, "provider": g, "ok": k, "n": trials} for t, g, k in rows]
                path = "/v1/sources/payments/events"
                server.post(path, content=json.dumps(events)).raise_for_status()
                return len(events)

            now = time.time()
            past = now - _WINDOW * np.arange(PAST_WINDOWS + 2, 0, -1)
            posted = sum(post(some, _WINDOW) for some in np.array_split(past, 3))
            for some in np.array_split(np.arange(now - _WINDOW + 1, now), 6):
                posted += post(some, 1)
            eventually(lambda: _counted(server) == posted, timeout=300, every=1)
            if prior:
                eventually(lambda: server.get("/v1/changes").json()["changes"], every=1)
            server.get("/metrics")
            began, used = time.monotonic(), cpu_seconds(server.process)
            for second in range(bench.size(_SECONDS)):
                post([time.time()] * (_EVENTS_A_SECOND // _GROUPS), 1)
                if second % _SCRAPE_EVERY == 0:
                    assert ('alarm="low"' in server.get("/metrics").text) == bool(prior)
                time.sleep(max(began + second + 1 - time.monotonic(), 0))
            return cpu_seconds(server.process) - used


def _counted(server):
    return server.get("/v1/report?rows=0").json()["models"]["paid"]["events"]
