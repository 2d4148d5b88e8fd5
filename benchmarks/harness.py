"""What every benchmark is given: the sizes, a broker, a folder, and a way to race systems."""

import shutil
import tempfile
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

from benchmarks.events import json_lines, write_json_lines
from tests.services import Broker

PARTITIONS = 4
# Full batches of the Java producer's default size.
FULL_BATCHES = {"batch.size": 16_384, "linger.ms": 100}


class Harness(ExitStack):
    def __init__(self, rounds, scale=1.0):
        super().__init__()
        self.rounds, self._scale = rounds, scale
        self.folder = Path(tempfile.mkdtemp(prefix="stream-bayes-bench-"))
        self.callback(shutil.rmtree, self.folder)

    def size(self, full):
        return max(int(full * self._scale), 1)

    @cached_property
    def broker(self):
        return self.enter_context(Broker())

    @contextmanager
    def topic(self, lines, **producer):
        topic = self.broker.topic(PARTITIONS)
        topic.send(lines, **FULL_BATCHES | producer)
        yield topic
        topic.delete()

    @contextmanager
    def topic_by_user(self, events):
        topic = self.broker.topic(PARTITIONS)
        producer = topic.producer(**FULL_BATCHES, **{"compression.type": "lz4"})
        for some in events.iter_slices(50_000):
            for user, line in zip(some["user"], json_lines(some), strict=True):
                producer.produce(topic.name, line, user)
            producer.flush()
        yield topic
        topic.delete()

    @contextmanager
    def file(self, events):
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            yield write_json_lines(events, Path(folder, "events.jsonl"))

    def race(self, systems, rounds=None):
        """Each system's results, from running them in turn, round after round."""
        results = {name: [] for name in systems}
        for _ in range(rounds or self.rounds):
            for name, run in systems.items():
                results[name].append(run())
        return results
