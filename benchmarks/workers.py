"""Two and four workers against one on PostgreSQL, and what the database itself spends."""

import tempfile
import time
from contextlib import ExitStack
from typing import NamedTuple

from benchmarks import events
from benchmarks.figures import figure, heading, ratios
from benchmarks.harness import FULL_BATCHES
from benchmarks.processes import cpu_seconds
from benchmarks.systems import EXPERIMENT, RATE, check, counts_in, write_config
from stream_bayes import Rate, Updater
from tests.services import Postgres, Product, eventually

_PRODUCER = FULL_BATCHES | {"compression.type": "lz4", "transaction.timeout.ms": 600_000}
# These have no time, so they are rejected and leave the counts alone.
_GREETINGS = [{"event": "exposure"}] * 8


class Run(NamedTuple):
    """In events per CPU-second."""

    speed: float
    database_speed: float
    wall_speed: float
    """In events a second."""


def run(bench):
    postgres = bench.enter_context(Postgres(fsync=True))
    trials = events.trials(bench.size(6_000_000))
    _race(bench, postgres, "Rates on PostgreSQL", RATE, trials, events.rate_counts(trials))
    commits = [_commit_costs(postgres, bench.size(500)) for _ in range(bench.rounds)]
    database_costs, waits = zip(*commits, strict=True)
    figure("A commit of 20 groups, ms of the database's CPU", database_costs)
    figure("The same commit, ms in all", waits)

    users = bench.size(300_000)
    visits, title = events.visits(users), f"An experiment with {users:,} users on PostgreSQL"
    runs = _race(bench, postgres, title, EXPERIMENT, visits, events.user_counts(visits))
    costs = [1e6 * len(visits) / run.database_speed / users for run in runs]
    figure("A user, µs of the database's CPU", costs)
    figure("Deadlocks logged", [postgres.log.read_text().count("deadlock detected")], "under", 1)


def _race(bench, postgres, title, models, frame, right):
    def worker_pool(size):
        return lambda: _read(bench, postgres, size, models, frame, right)

    one, two, four = bench.race({size: worker_pool(size) for size in (1, 2, 4)}).values()
    heading(title)
    figure("One worker", [run.speed for run in one])
    figure("Two workers", [run.speed for run in two])
    figure("Four workers", [run.speed for run in four])
    figure("CPU per event, four ÷ one", ratios(one, four), "at most", 1.3)
    figure("The database, under four", [run.database_speed for run in four])
    figure("One worker, events a second by the clock", [run.wall_speed for run in one])
    figure("By the clock, two ÷ one", ratios(two, one, of="wall_speed"))
    return four


def _read(bench, postgres, size, models, frame, right):
    """Events come in transactions, so that workers who are ready meet them all at once."""
    with ExitStack() as stack:
        topic, store = stack.enter_context(bench.topic([])), postgres.database()
        stack.callback(postgres.drop, store)
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir=bench.folder))
        settings = {"store": store, "listen": "${LISTEN}"}
        config = write_config(folder, topic.url, models, **settings)
        workers = [stack.enter_context(Product("run", config)) for _ in range(size)]
        producer = topic.producer(**_PRODUCER, **{"transactional.id": topic.name})
        eventually(lambda: topic.send(_GREETINGS) or all(map(_has_read, workers)), 300, every=0.5)
        producer.init_transactions()

        def spent():
            own = sum(cpu_seconds(one.process) for one in workers)
            return own, cpu_seconds(postgres.process), time.monotonic()

        def cost(start, end):
            producer.begin_transaction()
            topic.produce(producer, events.json_lines(frame[start:end]))
            before = spent()
            producer.commit_transaction()
            eventually(lambda: _counted(workers[0]) >= end, 600, every=0.25)
            return [later - earlier for earlier, later in zip(before, spent(), strict=True)]

        # Touching its memory for the first time is part of each worker's start-up.
        warm = len(frame) // 3
        cost(0, warm)
        seconds = cost(warm, len(frame))
        check("stream-bayes", counts_in(workers[0].get("/v1/report").json()), right)
    return Run(*((len(frame) - warm) / part for part in seconds))


def _has_read(worker):
    return worker.get("/v1/health").json()["sources"]["events"]["events_per_second"] > 0


def _counted(worker):
    [report] = worker.get("/v1/report?rows=0").json()["models"].values()
    return report["events"]


def _commit_costs(postgres, commits):
    trials, store = events.trials(200), postgres.database()
    with Updater({"rate": Rate(**RATE["rates.rate"])}, store=store, time="timestamp") as updater:
        cpu, wall = cpu_seconds(postgres.process), time.perf_counter()
        for _ in range(commits):
            updater.update(trials)
        cpu, wall = cpu_seconds(postgres.process) - cpu, time.perf_counter() - wall
        assert updater.report().models["rate"].events == commits * len(trials)
    postgres.drop(store)
    return 1e3 * cpu / commits, 1e3 * wall / commits
