"""Kafka to rates on unfavourable input. Our /metrics is scraped every second throughout."""

from benchmarks import events
from benchmarks.figures import figure, heading, ratios, speeds
from benchmarks.kafka_rates import OURS, TUNED
from benchmarks.systems import Work, kafka_streams, ours

# Without idempotence, more than five such requests may be under way at once.
_ONE_RECORD = {"batch.num.messages": 1, "linger.ms": 0, "enable.idempotence": False}


def run(bench):
    _race(bench, "One record per Kafka batch", _plain, 400_000, **_ONE_RECORD)
    _race(bench, "1% bad events", _spoiled, 1_500_000)
    _race(bench, "100,000 groups", _many_groups, 1_000_000)


def _plain(count):
    trials = events.trials(count)
    return events.json_lines(trials), trials


def _spoiled(count):
    return events.spoiled(events.trials(count), every=100)


def _many_groups(count):
    trials = events.trials(count, groups=100_000)
    return events.json_lines(trials), trials


def _race(bench, title, make, full, **producer):
    count = bench.size(full)
    lines, sound = make(count)
    with bench.topic(lines, **producer) as topic:
        work = Work(topic.url, count, events.rate_counts(sound))
        results = bench.race({OURS: lambda: ours(work, scraped=True)})
        results[TUNED] = kafka_streams(work, "tuned", rounds=bench.rounds)
    heading(title)
    speeds(results)
    figure("stream-bayes ÷ tuned Streams", ratios(*results.values()), "at least", 1)
