"""A Kafka source with the least of a store around it."""

import json
import time

from stream_bayes.sources import open_source
from stream_bayes.sources.settings import SourceContext, SourceSettings
from stream_bayes.sources.source import BEGINNING, OffsetRange

PASSWORD = "right-horse-battery"
PATIENT = {"bootstrap_timeout_ms": 30_000}


def numbered(start, stop):
    return [{"n": n} for n in range(start, stop)]


class Reader:
    """Keeps each batch that starts at its committed offset, as the store does."""

    def __init__(self, url, *, follow=False, like=None, store_id="", models=(), **settings):
        self.offset_ranges, self.numbers = (like.offset_ranges, like.numbers) if like else ({}, [])
        self.batches = []
        settings = SourceSettings(url=url, **{"kafka": PATIENT, **settings})
        context = SourceContext(
            name="events", follow=follow, store_id=lambda: store_id, posted=None, models=models
        )
        self.source = open_source(settings, context)

    def step(self):
        for batch in self.source.poll(self.offset_ranges.copy, 0.1):
            offset_range = self.offset_ranges.get(batch.partition)
            if batch.start != (offset_range.min if offset_range else BEGINNING):
                self.source.rewind()
                break
            self.offset_ranges[batch.partition] = OffsetRange(batch.end, batch.end, batch.source_id)
            records = batch.records
            self.numbers += [json.loads(records.raw(i))["n"] for i in range(len(records.offsets))]
            self.batches.append(batch)
            self.source.committed([batch])

    def until(self, done, *others):
        deadline = time.monotonic() + 90
        while not done():
            assert time.monotonic() < deadline, f"read {len(self.numbers)} records"
            for reader in (self, *others):
                reader.step()

    def to_the_end(self):
        self.until(lambda: self.source.caught_up)
        return sorted(self.numbers)
