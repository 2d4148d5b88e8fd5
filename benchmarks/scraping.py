"""At 90,000 groups: what a scrape costs, and what it does to the latency of posts."""

import http.client
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np

from benchmarks.figures import figure, heading
from benchmarks.posting import check_counted, connect, read_answer, send_post, serving
from benchmarks.processes import cpu_seconds
from stream_bayes.store.counts import StoredCounts
from stream_bayes.store.database import Database

_GROUPS, _SCRAPES, _TURNS, _POSTS = 90_000, 7, 8, 150
_MEAN_PAUSE_SECONDS = 0.003


def run(bench):
    with serving(bench) as (server, store):
        events = _fill(server, bench.size(_GROUPS))
        costs = []
        for _ in range(bench.rounds):
            costs.append(_costs(server, store, events))
            events += _SCRAPES
        p99s = [_p99s(server) for _ in range(bench.rounds)]
        check_counted(server, events + 2 * _TURNS * _POSTS * bench.rounds)
    (reading, scrape), (alone, scraped) = np.array(costs).T, np.array(p99s).T
    heading(f"{bench.size(_GROUPS):,} groups")
    figure("Reading the counts, ms of CPU", reading)
    figure("A scrape, ms of CPU", scrape)
    figure("A scrape ÷ reading", scrape / reading, "at most", 2)
    figure("A post's p99, unscraped, ms", alone)
    figure("A post's p99, scraped without a pause, ms", scraped)
    figure("Scraped ÷ unscraped", scraped / alone, "at most", 1.5)


def _fill(server, groups):
    """Sizes have a long tail, and rates differ, so that the busiest groups' counts are distinct."""
    random = np.random.default_rng(8)
    trials = random.lognormal(3, 1.5, groups).astype(int) + 1
    successes = random.binomial(trials, random.beta(4, 36, groups))
    rows = zip(successes.tolist(), trials.tolist(), strict=True)
    events = [{"item": f"i{item}", "clicks": k, "views": n} for item, (k, n) in enumerate(rows)]
    server.post("/v1/sources/clicks/events", content=json.dumps(events)).raise_for_status()
    check_counted(server, groups)
    for _ in range(2):  # The first starts the scraping process, and the second waits for it.
        _scrape(server)
    return groups


def _costs(server, store, events):
    """In milliseconds of CPU. A count changes before each scrape, so that none is cached."""
    readings, scrapes = [], []
    with closing(Database(str(store))) as database, connect(server) as client:
        for posted in range(1, _SCRAPES + 1):
            send_post(client)
            read_answer(client)
            time.sleep(0.5)  # Time to count it. Asking for a report would warm the caches.
            began = cpu_seconds(server.process)
            text = _scrape(server)
            scrapes.append(cpu_seconds(server.process) - began)
            assert b'events_total{model="items"} %d.0' % (events + posted) in text
            began = time.process_time()
            with database.reading() as connection:
                [(model,)] = connection.run("SELECT id FROM models")
                groups = len(StoredCounts(connection, model).totals("groups"))
            readings.append(time.process_time() - began)
            assert b'rate_groups{model="items"} %d.0' % groups in text
    return 1_000 * np.mean(readings), 1_000 * np.mean(scrapes)


def _p99s(server):
    """Unscraped and scraped, in short turns, so that the machine's drift touches both."""
    turns = [[_latencies(server, scraped) for scraped in (False, True)] for _ in range(_TURNS)]
    return 1_000 * np.percentile(turns, 99, axis=(0, 2))


def _latencies(server, scraped):
    """Of one caller who pauses at random."""
    enough, random, latencies = threading.Event(), np.random.default_rng(9), []

    def keep_scraping():
        while scraped and not enough.is_set():
            _scrape(server)

    with ThreadPoolExecutor(1) as pool, connect(server) as client:
        scraper = pool.submit(keep_scraping)
        try:
            for wait in random.exponential(_MEAN_PAUSE_SECONDS, _POSTS):
                time.sleep(wait)
                began = time.perf_counter()
                send_post(client)
                read_answer(client)
                latencies.append(time.perf_counter() - began)
        finally:
            enough.set()
        scraper.result()
    return latencies


def _scrape(server):
    with closing(http.client.HTTPConnection(server.listen)) as connection:
        connection.request("GET", "/metrics")
        return connection.getresponse().read()
