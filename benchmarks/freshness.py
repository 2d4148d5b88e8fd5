"""The time from producing an event to seeing it in /metrics, and the CPU of an idle worker."""

import re
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from benchmarks import events
from benchmarks.figures import figure, heading
from benchmarks.harness import FULL_BATCHES, PARTITIONS
from benchmarks.processes import cpu_seconds, machine_seconds
from benchmarks.systems import RATE, Work, check, counts_in, ours, write_config
from tests.services import Product, eventually

_BACKLOG = 1_500_000
_LOADS = {"half": (0.5, ("under", 1)), "quarter": (0.25, ())}
_LOAD_SECONDS, _IDLE_SECONDS = 8, 10
_TICK_SECONDS, _SCRAPE_SECONDS = 0.02, 0.05
_TRIALS = re.compile(
    r'^stream_bayes_rate_trials\w*{.*by_experiment="checkout-(\d+)".* (\S+)$', re.M
)


class Round(NamedTuple):
    events_per_second: float
    busy_percent: float
    p50: float
    p99: float
    idle_percent: float


def run(bench):
    trials = events.trials(bench.size(_BACKLOG))
    with bench.topic(events.json_lines(trials)) as topic:
        work = Work(topic.url, len(trials), events.rate_counts(trials))
        full = ours(work).speed
    for load, (share, target) in _LOADS.items():
        rounds = [_round(bench, full * share) for _ in range(bench.rounds)]
        speeds, busy, p50s, p99s, idles = zip(*rounds, strict=True)
        heading(f"From produce to `/metrics`, at {load} load")
        figure("Events produced a second", speeds)
        figure("As a share of full load", [speed / full for speed in speeds])
        figure("The machine's cores, % busy", busy)
        figure("p50, seconds", p50s)
        figure("p99, seconds", p99s, *target)
        figure("Idle afterwards, % of a core", idles, "under", 2)


def _round(bench, events_per_second):
    """Each partition has an experiment of its own, whose count says which events have arrived."""
    trials = events.trials(int(events_per_second * _TICK_SECONDS), groups=2 * PARTITIONS)
    parts = [trials.filter(experiment=f"checkout-{number}") for number in range(PARTITIONS)]
    tick, ticks = [[*events.json_lines(part)] for part in parts], int(_LOAD_SECONDS / _TICK_SECONDS)
    with bench.topic([]) as topic, tempfile.TemporaryDirectory(dir=bench.folder) as folder:
        producer = topic.producer(**FULL_BATCHES | {"linger.ms": 5, "compression.type": "lz4"})
        config = write_config(folder, topic.url, RATE, listen="${LISTEN}")
        with Product("run", config) as worker, ThreadPoolExecutor() as threads:
            _produce(producer, topic, tick, 1)
            eventually(lambda: _arrived(worker).all())
            sizes = np.array([len(lines) for lines in tick])
            scraping = threads.submit(_scrape, worker, sizes * (ticks + 1))
            before = machine_seconds()
            sent = _produce(producer, topic, tick, ticks)
            busy, whole = np.subtract(machine_seconds(), before)
            answered, arrived = scraping.result()
            right = events.rate_counts(trials)
            right = {group: [n * (ticks + 1) for n in pair] for group, pair in right.items()}
            check("stream-bayes", counts_in(worker.get("/v1/report").json()), right)
            idle = _idle_percent(worker)
    waits = [
        answered[np.searchsorted(counts, size * np.arange(2, ticks + 2))] - sent
        for counts, size in zip(arrived.T, sizes, strict=True)
    ]
    load = len(trials) * (ticks - 1) / (sent[-1] - sent[0])
    return Round(load, 100 * busy / whole, *np.percentile(waits, [50, 99]), idle)


def _produce(producer, topic, tick, ticks):
    """Send the tick's lines again and again, and give the time at which each sending began."""
    started, sent = time.monotonic(), []
    for number in range(ticks):
        time.sleep(max(started + number * _TICK_SECONDS - time.monotonic(), 0))
        sent.append(time.monotonic())
        for partition, lines in enumerate(tick):
            for line in lines:
                producer.produce(topic.name, line, None, partition)
        while len(producer) > 50_000:
            producer.poll(_TICK_SECONDS)
        producer.poll(0)
    producer.flush()
    return np.array(sent)


def _scrape(worker, expected):
    answered, arrived = [], []

    def all_have_arrived():
        arrived.append(_arrived(worker))
        answered.append(time.monotonic())
        return (arrived[-1] >= expected).all()

    eventually(all_have_arrived, timeout=300, every=_SCRAPE_SECONDS)
    return np.array(answered), np.array(arrived)


def _arrived(worker):
    counts = np.zeros(PARTITIONS)
    for partition, trials in _TRIALS.findall(worker.get("/metrics").text):
        counts[int(partition)] += float(trials)
    return counts


def _idle_percent(worker):
    time.sleep(1)
    before = cpu_seconds(worker.process)
    time.sleep(_IDLE_SECONDS)
    return 100 * (cpu_seconds(worker.process) - before) / _IDLE_SECONDS
