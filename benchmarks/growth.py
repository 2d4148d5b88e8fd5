"""What ids, history, single updates, and ten times the events or groups cost."""

import time
from uuid import UUID

import numpy as np
import polars as pl

from benchmarks import events
from benchmarks.figures import figure, heading, ratios, speeds
from benchmarks.systems import RATE, Work, ours
from stream_bayes import Rate, Updater


def run(bench):
    million = bench.size(1_000_000)
    compare(bench, "events", {size: events.trials(size) for size in (million, 10 * million)})

    few = bench.size(10_000)
    grouped = {groups: events.trials(million, groups=groups) for groups in (few, 10 * few)}
    compare(bench, "groups", grouped, memory_target=())
    small, large = ([*_report_seconds(trials, bench.rounds)] for trials in grouped.values())
    figure(f"A report of {10 * few:,} groups, CPU seconds", large)
    growth = [more / less for less, more in zip(small, large, strict=True)]
    figure("Its time ÷ that of a tenth", growth, "at most", 11)

    _history(bench, events.trials(million, groups=5 * few))
    _ids(bench, million)

    heading("`Updater.update` in memory")
    costs = [_cost_of_single_updates(3_000) for _ in range(bench.rounds)]
    figure("Cost of 3,000 calls with one event ÷ one call with all", costs, "at most", 10)


def compare(
    bench,
    what,
    frames,
    models=RATE,
    recount=events.rate_counts,
    rounds=None,
    memory_target=("at most", 1.2),
):
    (few, small), (many, large) = frames.items()
    with bench.file(small) as small_path, bench.file(large) as large_path:
        less = Work(small_path, len(small), recount(small))
        more = Work(large_path, len(large), recount(large))
        systems = {few: lambda: ours(less, models), many: lambda: ours(more, models)}
        results = bench.race(systems, rounds)
    heading(f"Ten times the {what}")
    for size, runs in results.items():
        figure(f"{size:,} {what}, events per CPU-second", [run.speed for run in runs])
        figure(f"{size:,} {what}, peak MB", [run.megabytes for run in runs])
    slower = ratios(results[few], results[many])
    figure("Time", [ratio * more.events / less.events for ratio in slower], "at most", 11)
    figure("Memory", ratios(results[many], results[few], of="megabytes"), *memory_target)


def _history(bench, trials):
    with bench.file(trials) as path:
        work = Work(path, len(trials), events.rate_counts(trials))
        results = bench.race({"Without": lambda: ours(work, time=None), "With": lambda: ours(work)})
    heading(f"A time field, for {len(work.counts):,} groups")
    speeds(results)
    figure("Cost with ÷ without", ratios(*results.values()), "at most", 2)


def _ids(bench, count):
    random = np.random.default_rng(3)
    ids = pl.Series([str(UUID(bytes=random.bytes(16))) for _ in range(count)])
    trials = events.trials(count).with_columns(id=ids)
    with bench.file(trials) as path:
        work = Work(path, count, events.rate_counts(trials))
        results = bench.race({"Without": lambda: ours(work), "With": lambda: ours(work, id="id")})
    heading("A random UUID as each event's id")
    speeds(results)
    without, with_ids = results.values()
    figure("Cost with ÷ without", ratios(without, with_ids), "at most", 3)
    stored = with_ids[0].store_bytes - without[0].store_bytes
    figure("Bytes stored for an id", [stored / count], "at most", 40)


def _cost_of_single_updates(count):
    events, seconds = [{"ok": n % 3 == 0, "shop": n % 20} for n in range(count)], []
    for calls in (events, [events]):
        with Updater({"m": Rate(success="ok", by="shop")}) as updater:
            started = time.process_time()
            for given in calls:
                updater.update(given)
            updater.report()
            seconds.append(time.process_time() - started)
    return seconds[0] / seconds[1]


def _report_seconds(trials, rounds):
    with Updater({"rate": Rate(**RATE["rates.rate"])}, time="timestamp") as updater:
        updater.update(trials)
        for _ in range(rounds):
            updater.update(trials.tail(1))  # Otherwise the last report is reused.
            started = time.process_time()
            updater.report()
            yield time.process_time() - started
