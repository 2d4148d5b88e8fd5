"""Kafka to rates on unfavourable input. Our /metrics is scraped every second throughout."""

from benchmarks import events
from benchmarks.figures import figure, heading, speeds
from benchmarks.kafka_rates import CONFLUENT, PYTHON, TUNED
from benchmarks.systems import Work, kafka_streams, ours

# Without idempotence, more than five such requests may be under way at once.
_ONE_RECORD = {"batch.num.messages": 1, "linger.ms": 0, "enable.idempotence": False}
_SHARE_FOR_PYTHON = 5


def run(bench):
    _race(bench, "One record per Kafka batch", _plain, 300_000, **_ONE_RECORD)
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
    def work(count):
        lines, sound = make(count)
        topic = bench.enter_context(bench.topic(lines, **producer))
        return Work(topic.url, count, events.rate_counts(sound))

    long, short = work(bench.size(full)), work(bench.size(full // _SHARE_FOR_PYTHON))
    results = bench.race(
        {
            CONFLUENT: lambda: ours(long, client="confluent", scraped=True),
            PYTHON: lambda: ours(short, scraped=True),
        }
    )
    # Once, since it takes long to warm up.
    streams = kafka_streams(long, "tuned")
    heading(title)
    speeds(results | {TUNED: [streams]})
    figure(
        "`confluent` ÷ tuned Streams",
        [run.speed / streams.speed for run in results[CONFLUENT]],
        "over",
        1,
    )
