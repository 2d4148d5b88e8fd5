"""Kafka to rates, against Kafka Streams, Quix Streams and a plain loop."""

from contextlib import ExitStack

from benchmarks import events
from benchmarks.figures import figure, heading, ratios, speeds
from benchmarks.systems import Work, kafka_streams, ours, peer

OURS, TUNED, LOOP = "stream-bayes", "Kafka Streams, tuned by hand", "The loop"


def run(bench):
    trials = events.trials(bench.size(4_000_000))
    with ExitStack() as topics:

        def work(share):
            """Slower systems read only the first events."""
            some = trials.head(int(len(trials) * share))
            topic = topics.enter_context(bench.topic(events.json_lines(some)))
            return Work(topic.url, len(some), events.rate_counts(some))

        long, middling, short, shortest = work(1), work(0.4), work(0.1), work(0.01)
        results = bench.race({OURS: lambda: ours(long)})
        results[TUNED] = kafka_streams(long, "tuned", rounds=bench.rounds)
        # These are far behind, so one run will do.
        results[LOOP] = [loop := peer("kafka_loop", short)]
        results["Kafka Streams, regrouped"] = kafka_streams(middling, "regrouped")
        results["Quix Streams, regrouped"] = [peer("quix_rates", shortest)]
    heading("Kafka to rates")
    speeds(results)
    figure("stream-bayes ÷ tuned Streams", ratios(results[OURS], results[TUNED]), "at least", 1.5)
    over_loop = [run.speed / loop.speed for run in results[OURS]]
    figure("stream-bayes ÷ the loop", over_loop, "at least", 5)
