"""A per-user experiment against Quix Streams, and what a report of many experiments costs."""

import time

import polars as pl

from benchmarks import events
from benchmarks.figures import figure, heading, ratios, speeds
from benchmarks.systems import EXPERIMENT, Work, ours, peer
from stream_bayes import Experiment, Updater

OURS, QUIX = "stream-bayes, from Kafka", "Quix Streams, state per user"
FILE = "stream-bayes, from JSON Lines"
_READ = 100_000


def run(bench):
    users = bench.size(1_000_000)
    visits = events.visits(users)
    # Keyed by user, which spares Quix Streams a second topic.
    with bench.topic_by_user(visits) as topic, bench.file(visits) as path:
        work = Work(topic.url, len(visits), events.user_counts(visits))
        results = bench.race(
            {
                OURS: lambda: ours(work, EXPERIMENT),
                FILE: lambda: ours(work._replace(source=path), EXPERIMENT),
            }
        )
        results[QUIX] = [quix := peer("quix_users", work)]  # It is far behind, so one run will do.
    heading(f"An experiment with {users:,} users")
    speeds(results)
    over_quix = [run.speed / quix.speed for run in results[OURS]]
    figure("stream-bayes ÷ Quix Streams", over_quix, "at least", 4)
    figure("From a file ÷ from Kafka", ratios(results[FILE], results[OURS]), "at least", 1)

    reports = [_report_seconds() for _ in results[OURS]]
    first, again = zip(*reports, strict=True)
    shares = [cost * run.speed / _READ for cost, run in zip(first, results[OURS], strict=True)]
    figure("A report of 100 experiments × 4 variants, ms", [cost * 1e3 for cost in first])
    figure("The same report again, ms", [cost * 1e3 for cost in again])
    figure(f"That report ÷ reading {_READ:,} events", shares, "at most", 1)


def _report_seconds():
    """CPU time for a report after the counts have changed, and for one after they haven't."""
    model = Experiment(
        unit="user", experiment="experiment", variant="arm", control="0", goal="converted"
    )
    trials = events.trials(_READ, groups=200).with_columns(
        user=pl.int_range(pl.len()), arm=pl.int_range(pl.len()) % 4
    )
    with Updater({"tests": model}, time="timestamp") as updater:
        updater.update(trials)
        clock = [time.process_time()]
        for _ in range(2):
            rows = updater.report().models["tests"].rows
            clock.append(time.process_time())
    assert len(rows) == 400
    return clock[1] - clock[0], clock[2] - clock[1]
