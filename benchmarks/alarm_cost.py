"""What alarms cost a server, beside a plain window."""

import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.figures import figure, heading
from benchmarks.processes import cpu_seconds
from tests.services import Product, eventually

_WINDOW, _HOUR, _WEEKS, _FINE_DAYS = 300, 3_600, 5, 5
_GROUPS, _SECONDS, _SCRAPE_EVERY = 1_000, 30, 5
_ROWS_A_POST = 50_000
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
    store, until = _history(bench)
    systems = {
        prior: lambda prior=prior: cost(bench, prior, store, until) for prior in ("", "past")
    }
    plain, past = (np.array(one).T for one in bench.race(systems).values())
    heading(f"{bench.size(_GROUPS):,} groups with {_WEEKS} weeks, served, announced and scraped")
    figure("A plain window, CPU-seconds", plain[0].tolist())
    figure("With alarms, CPU-seconds", past[0].tolist())
    figure("Alarms ÷ plain", (past[0] / plain[0]).tolist(), "under", 1.5)
    figure("With alarms, CPU-seconds to start", past[1].tolist())
    figure("A plain window, peak MB", plain[2].tolist())
    figure("With alarms, peak MB", past[2].tolist(), "under", 500)


def _history(bench):
    """A store, and its last window's end. What it would merge into hours is given by the hour."""
    folder = Path(tempfile.mkdtemp(dir=bench.folder))
    until = int(time.time()) // _WINDOW * _WINDOW - _WINDOW
    fine = (until // _HOUR - 24 * _FINE_DAYS) * _HOUR
    hours = np.arange(fine - (7 * _WEEKS - _FINE_DAYS) * 24 * _HOUR, fine, _HOUR)
    rows = _rows(bench, hours, _HOUR), _rows(bench, np.arange(fine, until, _WINDOW), _WINDOW)
    pl.concat(rows).write_parquet(folder / "past.parquet")
    config = _CONFIG.replace('"http"', '"past.parquet"').replace("listen", "# listen")
    (folder / "paid.toml").write_text(config + 'prior = "past"')
    command = sys.executable, "-m", "stream_bayes", "run", "paid.toml", "--until-end"
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return folder / "payments.db", until


def cost(bench, prior, store, until):
    """CPU-seconds while events come and Prometheus scrapes, those before, and the peak in MB."""
    with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
        shutil.copy(store, folder)
        with _server(Path(folder), prior) as server:
            server.ready()
            now = int(time.time())
            recent = now // _WINDOW * _WINDOW - _WINDOW
            _post(bench, server, np.arange(until, recent, _WINDOW), _WINDOW)
            _post(bench, server, np.arange(recent, now, 5), 5, outage=True)
            if prior:
                eventually(lambda: server.get("/v1/changes").json()["changes"], 300, every=1)
            server.get("/metrics", timeout=300)
            began, used = time.monotonic(), cpu_seconds(server.process)
            for second in range(bench.size(_SECONDS)):
                _post(bench, server, [time.time()], 1, outage=True, waits=False)
                if second % _SCRAPE_EVERY == 0:
                    assert ('incident{alarm="low"' in server.get("/metrics").text) == bool(prior)
                time.sleep(max(began + second + 1 - time.monotonic(), 0))
            status = Path(f"/proc/{server.process.pid}/status").read_text()
            peak = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1_024
            return cpu_seconds(server.process) - used, used, peak


def _server(folder, prior):
    (folder / "paid.toml").write_text(_CONFIG + f'prior = "{prior}"' * bool(prior))
    return Product("run", "paid.toml", cwd=folder)


def _rows(bench, times, trials, outage=False):
    """For each of the times, a row of each group. An `outage` is the first group's."""
    groups, random = bench.size(_GROUPS), np.random.default_rng(int(sum(times)))
    names = np.tile(np.arange(groups), len(times))
    paid = random.binomial(trials, np.where((names == 0) & outage, 0.5, 0.95))
    rows = pl.DataFrame({"time": np.repeat(times, groups), "provider": names, "ok": paid})
    return rows.with_columns(n=trials)


def _post(bench, server, times, trials, outage=False, waits=True):
    for some in _rows(bench, times, trials, outage).iter_slices(_ROWS_A_POST):
        server.post("/v1/sources/payments/events", content=some.write_json()).raise_for_status()
        if waits:
            eventually(lambda: not _lag(server), timeout=300, every=0.2)


def _lag(server):
    return server.get("/v1/health").json()["sources"]["payments"]["lag"]
