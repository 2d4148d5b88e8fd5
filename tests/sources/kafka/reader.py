"""A Kafka source with the least of a store around it."""

import json
import time

from stream_bayes.sources import open_source
from stream_bayes.sources.settings import Opening, SourceSettings
from stream_bayes.sources.source import BEGINNING, Bookmark

PATIENT = {"bootstrap_timeout_ms": 30_000}


def numbered(start, stop):
    return [{"n": n} for n in range(start, stop)]


class Reader:
    """Keeps each batch that starts at its bookmark, as the store does."""

    def __init__(self, url, client, *, follow=False, like=None, store_id="", models=(), **settings):
        self.bookmarks, self.numbers = (like.bookmarks, like.numbers) if like else ({}, [])
        self.batches = []
        settings = SourceSettings(url=url, client=client, **{"kafka": PATIENT, **settings})
        opening = Opening(
            name="events", follow=follow, store_id=lambda: store_id, mailbox=None, models=models
        )
        self.source = open_source(settings, opening)

    def step(self):
        for batch in self.source.poll(self.bookmarks.copy, 0.1):
            bookmark = self.bookmarks.get(batch.partition)
            if batch.start != (bookmark.resume if bookmark else BEGINNING):
                self.source.rewind()
                break
            self.bookmarks[batch.partition] = Bookmark(batch.end, batch.end, batch.mark)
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
