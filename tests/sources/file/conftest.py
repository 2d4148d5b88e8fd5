import time

import pytest

from stream_bayes.events.events import read_events
from stream_bayes.sources import open_source
from stream_bayes.sources.file import matching, readers, source
from stream_bayes.sources.settings import SourceContext, SourceSettings
from stream_bayes.sources.source import BEGINNING, OffsetRange


class FakeModel:
    """One model's positions, with the values of one field and the rejects that it was given."""

    def __init__(self):
        self.positions, self.values, self.rejected = {}, [], []

    def take(self, batch, settings, field):
        start, _ = self.positions.get(batch.partition, (BEGINNING, ""))
        if not (start == batch.start or batch.start < start < batch.end):
            return False
        events = read_events(batch.records, [field], settings)
        reasons = {
            row: why for why, mask in events.rejections for row in mask.nonzero()[0].tolist()
        }
        for row, (offset, value) in enumerate(zip(events.offsets, events.text(field), strict=True)):
            if offset >= start and row in reasons:
                self.rejected.append((reasons[row], batch.records.raw(row)))
            elif offset >= start:
                self.values.append(value)
        self.positions[batch.partition] = batch.end, batch.source_id
        return True


class Run:
    """A source, and a store that outlives it."""

    def __init__(self, url, field="n", follow=False, **settings):
        self.settings, self.field = SourceSettings(url=str(url), **settings), field
        self.follow, self.models, self.source = follow, [FakeModel()], None
        self.fields = [field]

    values = property(lambda self: self.models[0].values)
    rejected = property(lambda self: self.models[0].rejected)
    numbers = property(lambda self: [int(value) for value in self.values])

    def add_model(self):
        self.stop()
        self.models.append(FakeModel())
        return self.models[-1]

    def offset_ranges(self):
        found = {}
        for name in {name for model in self.models for name in model.positions}:
            places = sorted(model.positions.get(name, (BEGINNING, "")) for model in self.models)
            found[name] = OffsetRange(places[0][0], *places[-1])
        return found

    def open(self):
        context = SourceContext(
            name="events", follow=self.follow, store_id=str, posted=None, fields=self.fields
        )
        self.source = self.source or open_source(self.settings, context)
        return self.source

    def poll(self, timeout=0):
        batches = self.open().poll(self.offset_ranges, timeout)
        for batch in batches:
            assert any([model.take(batch, self.settings, self.field) for model in self.models])  # noqa: C419
        self.source.committed(batches)
        return batches

    def read(self):
        """Start afresh, read to the end, and stop."""
        try:
            while not self.open().caught_up:
                self.poll()
        finally:
            self.stop()
        return self

    def keep_up(self):
        """Follow until nothing more comes."""
        while self.poll():
            pass
        return self

    def settle(self):
        time.sleep(1.2 * matching.QUIESCENT_SECONDS)
        return self.keep_up()

    def stop(self):
        if self.source:
            self.source.close()
        self.source = None


@pytest.fixture
def run(monkeypatch):
    monkeypatch.setattr(source, "_LIST_SECONDS", 0)
    monkeypatch.setattr(source, "_LISTING_CPU_FRACTION", float("inf"))
    monkeypatch.setattr(matching, "QUIESCENT_SECONDS", 0.3)
    runs = []
    yield lambda *args, **settings: runs.append(Run(*args, **settings)) or runs[-1]
    for one in runs:
        one.stop()


@pytest.fixture
def small_chunks(monkeypatch):
    """Makes a few records span several batches."""
    monkeypatch.setattr(readers, "CHUNK_BYTES", 64)
    monkeypatch.setattr(readers, "_PACKED_BYTES", 16)


@pytest.fixture
def saved(tmp_path):
    def save(name, content):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save
