"""Segment-shaped events to rates: from a file against a loop, and from Kafka against Streams."""

from benchmarks import segment
from benchmarks.figures import figure, heading, ratios, speeds
from benchmarks.file_rates import DUCKDB, LOOP, ONE
from benchmarks.kafka_rates import OURS, TUNED
from benchmarks.systems import Work, kafka_streams, ours, peer


def run(bench):
    work = _in_file(bench, bench.size(1_000_000), products=0)
    from_file(bench, work)
    from_kafka(bench, "900 bytes", work)
    from_kafka(bench, "2 KB", _in_file(bench, bench.size(500_000), products=9))


def _in_file(bench, count, *, products):
    lines, counts = segment.stream(count, products=products)
    work = Work(bench.folder / "segment.jsonl", count, counts)
    with work.source.open("wb") as file:
        file.writelines(line + b"\n" for line in lines)
    return work


def from_file(bench, work):
    results = bench.race(
        {
            ONE: lambda: ours(work, segment.RATE),
            LOOP: lambda: peer("file_loop", work, "segment"),
            DUCKDB: lambda: peer("duckdb_query", work, "segment"),
        }
    )
    heading("Segment-shaped events of 900 bytes, from JSON Lines")
    speeds(results)
    figure("stream-bayes ÷ the loop", ratios(results[ONE], results[LOOP]), "at least", 3)


def from_kafka(bench, size, work):
    with work.source.open("rb") as file, bench.topic(map(bytes.rstrip, file)) as topic:
        work = work._replace(source=topic.url)
        results = bench.race({OURS: lambda: ours(work, segment.RATE)})
        results[TUNED] = kafka_streams(work, "tuned", "segment", bench.rounds)
    heading(f"Segment-shaped events of {size}, from Kafka")
    speeds(results)
    figure("stream-bayes ÷ tuned Streams", ratios(results[OURS], results[TUNED]), "at least", 1.5)
