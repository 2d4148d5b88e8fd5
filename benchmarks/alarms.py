"""Alarms: how often they are false, how soon they come, and what they cost."""

import json
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.figures import figure, heading, row, verdict
from benchmarks.processes import cpu_seconds
from stream_bayes.stats.alarms import LOW, PAST_WINDOWS, Scan, judge
from tests.services import Product, eventually

_WINDOW, _TICK = 300, 10
"""In seconds: the window, and how often it is looked at as it slides."""
_TICKS = _WINDOW // _TICK
_DAY = 86_400 // _WINDOW
_GROUP_DAYS, _OUTAGES = 3_000, 2_000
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
    heading("Simulated, with 5-minute windows", "Trials a minute", "Case", "Result", "Target")
    for trials, wobble in ((20, 0), (100, 0), (1_000, 0), (1_000, 0.005)):
        days = bench.size(_GROUP_DAYS)
        found = false_alarms(trials, days, wobble)
        case = f"steady at 95%, ± {wobble:.1%} by the window" if wobble else "steady at 95%"
        result = f"{found} false alarms in {days:,} group-days"
        row(f"{trials:,}", case, result, verdict(found, "at most", days / 300))
    for trials, target in ((1_000, 2), (100, 5), (20, None)):
        middle, late = np.quantile(minutes_to_find(trials, bench.size(_OUTAGES)), [0.5, 0.99])
        result = f"found in {middle:.1f} minutes; 99% within {late:.1f}"
        row(
            f"{trials:,}",
            "95% falls to 80%",
            result,
            verdict(late, "at most", target) if target else "",
        )
    costs = bench.race({"plain": lambda: cost(bench, ""), "past": lambda: cost(bench, "past")})
    heading(f"{bench.size(_GROUPS):,} groups, served, announced and scraped")
    figure("A plain window, CPU-seconds", costs["plain"])
    figure("With alarms, CPU-seconds", costs["past"])
    figure("Alarms ÷ plain", np.divide(costs["past"], costs["plain"]), "under", 1.2)


def false_alarms(trials, group_days, wobble=0.0, seed=1):
    """A group-day each, after a full past."""
    random = np.random.default_rng(seed)
    shape = (group_days, PAST_WINDOWS + 1 + _DAY)
    rates = np.clip(random.normal(0.95, wobble, shape), 0, 1)
    looks = _looks(random, trials, lambda window: rates[:, window, None], shape)
    raised, last = 0, np.full(group_days, -2)
    for window, kinds in enumerate(looks):
        in_alarm = kinds.any(axis=1)
        raised += int((in_alarm & (last < window - 1)).sum())
        last[in_alarm] = window
    return raised


def minutes_to_find(trials, outages, seed=2):
    """From a fall at a random moment within a window. One that is missed takes an hour."""
    random = np.random.default_rng(seed)
    starts = random.integers(0, _TICKS, outages)

    def rates(window):
        ticks = (window - PAST_WINDOWS - 1) * _TICKS + np.arange(_TICKS)
        return np.where(ticks >= starts[:, None], 0.8, 0.95)

    low = np.hstack([*_looks(random, trials, rates, (outages, PAST_WINDOWS + 13))]) == LOW
    return np.where(low.any(axis=1), (low.argmax(axis=1) + 1 - starts) * _TICK / 60, 60)


def _looks(random, trials, rates, shape):
    """For each window after the past, the kind of alarm that each group has at each tick."""
    groups, windows = shape
    counts, scan, before = np.zeros((2, *shape)), Scan(groups), None
    for window in range(windows):
        n = random.poisson(trials * _TICK / 60, (groups, _TICKS))
        so_far = np.cumsum([random.binomial(n, rates(window)), n], axis=2, dtype=float)
        if window > PAST_WINDOWS:
            scan.advance(counts, window)
            usual = scan.usual().at(np.repeat(np.arange(groups), _TICKS))
            sliding = so_far + before[:, :, -1:] - before
            yield judge(usual, *sliding.reshape(2, -1))[0].reshape(groups, _TICKS)
        counts[:, :, window], before = so_far[:, :, -1], so_far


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
