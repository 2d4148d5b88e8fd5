"""From one million users to ten million, on SQLite. It runs once, and only when named."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks import events
from benchmarks.figures import figure, heading
from benchmarks.stores import read_into, stores
from benchmarks.systems import EXPERIMENT, Work, write_config
from tests.services import Product, eventually

_TICKS, _TICK_SECONDS, _USERS_A_TICK = 400, 0.05, 25
_TRIALS = re.compile(r"^stream_bayes_experiment_trials\w*{.*} (\S+)$", re.M)


def run(bench, kind="SQLite"):
    million = bench.size(1_000_000)
    works = {users: _work(bench, users) for users in (1_000, million, 10 * million)}
    heading(f"Ten times the users, on {kind}")
    runs, waits = {}, {}
    for users, work in works.items():
        with stores(bench)[kind]() as store:
            runs[users] = run = read_into(bench, store, work, EXPERIMENT)
            if users >= million:
                figure(f"{users:,} users, events per CPU-second", [work.events / run.seconds])
                figure(f"{users:,} users, the database's share", [run.database / run.seconds])
                figure(f"{users:,} users, peak MB", [run.megabytes])
                figure(f"{users:,} users, bytes stored for each", [run.stored / users])
            if users != million:
                waits[users] = _p99(bench, store.url, users)
                figure(f"{users:,} users, p99 to `/metrics`, seconds", [waits[users]])
    less, more = runs[million], runs[10 * million]
    figure("Time", [more.seconds / less.seconds], "at most", 13)
    figure("Memory", [more.megabytes / less.megabytes], "at most", 1.5)
    figure("p99", [waits[10 * million] / waits[1_000]], "at most", 1.5)


def _work(bench, users):
    visits = events.visits(users)
    return Work(bench.enter_context(bench.file(visits)), len(visits), events.user_counts(visits))


def _p99(bench, store, stored):
    """New users come on one partition, so the number of trials says which have arrived."""
    visits = events.visits((_TICKS + 1) * _USERS_A_TICK).filter(event="exposure").unique("user")
    lines = [*events.json_lines(visits.with_columns(visits["user"] + "-new"))]
    ticks = [lines[start : start + _USERS_A_TICK] for start in range(0, len(lines), _USERS_A_TICK)]
    with bench.topic([]) as topic:
        settings = {"store": store, "listen": "${LISTEN}"}
        config = write_config(bench.folder, topic.url, EXPERIMENT, **settings)
        producer, sent, scrapes = topic.producer(), [], []

        def have_arrived(users):
            trials = sum(map(float, _TRIALS.findall(worker.get("/metrics").text)))
            scrapes.append((time.monotonic(), trials - stored))
            return trials - stored >= users

        with Product("run", config) as worker, ThreadPoolExecutor() as threads:
            topic.produce(producer, ticks[0], 0)
            eventually(lambda: have_arrived(_USERS_A_TICK))
            scraping = threads.submit(eventually, lambda: have_arrived(len(lines)), 300)
            for tick in ticks[1:]:
                time.sleep(_TICK_SECONDS)
                sent.append(time.monotonic())
                for line in tick:
                    producer.produce(topic.name, line, None, 0)
            producer.flush()
            scraping.result()
    answered, arrived = np.array(scrapes).T
    seen = answered[np.searchsorted(arrived, _USERS_A_TICK * np.arange(2, _TICKS + 2))]
    return np.percentile(seen - sent, 99)
