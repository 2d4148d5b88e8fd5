"""Several batches in one commit."""

import random
from datetime import datetime
from types import SimpleNamespace

import msgspec
import polars as pl
import pytest

from stream_bayes import InputError, Rate
from stream_bayes.engine.batch import ModelBatch
from stream_bayes.engine.worker import gathered
from stream_bayes.events.frames import FrameRecords
from stream_bayes.events.json_records import JsonRecords
from stream_bayes.sources.source import BEGINNING, Batch
from stream_bayes.store.checkpoints import Checkpoints, WriteConflictError
from stream_bayes.store.rejects import Rejects
from tests.engine.conftest import Engine

EVENTS = 5_000


class Backlog:
    """A source that is far behind, and counts what it is asked."""

    lag = 1

    def __init__(self, wanted, size=1, after_three=None):
        self._wanted, self._size, self._after_three = wanted, size, after_three
        self.end = self.polls = self.sizings = self.reads = 0

    def poll(self):
        self.polls += 1
        if self.polls == 4 and self._after_three:
            self._after_three(self)
        start, self.end = self.end, self.end + EVENTS
        return [SimpleNamespace(partition="p", start=start, end=self.end, records=self)]

    def size(self):
        self.sizings += 1
        return SimpleNamespace(records=EVENTS, bytes=self._size)

    def wanted(self):
        self.reads += 1
        return self._wanted

    def gathered(self):
        return gathered(self, self.poll, self.wanted)


@pytest.mark.parametrize(
    ("wanted", "size", "batches"),
    [(0, 1, 1), (100_000, 1, 20), (750_000, 1, 150), (10**9, 2**23, 12)],
)
def test_each_batch_is_sized_once_and_the_store_is_read_once(wanted, size, batches):
    source = Backlog(wanted, size)
    assert [batch.start for batch in source.gathered()] == [*range(0, batches * EVENTS, EVENTS)]
    assert (source.polls, source.sizings, source.reads) == (batches, batches, 1)


def test_the_store_is_not_read_for_a_source_that_has_caught_up():
    source = Backlog(10**9)
    source.lag = 0
    assert (len(source.gathered()), source.reads) == (1, 0)


def test_what_came_before_bad_input_counts():
    def fail(_):
        raise InputError("cut short")

    assert len(Backlog(10**9, after_three=fail).gathered()) == 3


def test_nothing_counts_if_the_source_went_back():
    with pytest.raises(WriteConflictError):
        Backlog(10**9, after_three=lambda source: setattr(source, "end", 0)).gathered()


def small_batches(settings, seed):
    """Of several partitions, with bad events, repeats, envelopes, and values of changing types."""
    chance, batches = random.Random(seed), []
    for number in range(12):
        values = chance.choice([[1, 2], [1.0, 2.5], ["1", "x"], [None], [True, 1, "1.0"]])
        events = [
            {
                "id": chance.randrange(60),
                "t": chance.choice([*range(1_699_990_000, 1_699_990_020), "never"]),
                "ok": chance.choice([True, False, "maybe"]),
                "g": chance.choice(values),
            }
            for _ in range(chance.randrange(8))
        ]
        lines = [msgspec.json.encode(one) for one in [*events, {"batch": events[:2]}]]
        lines.insert(chance.randrange(len(lines)), b"{")
        records = JsonRecords(lines, range(5, 5 + len(lines)), settings)
        batches.append(Batch(f"p{number:02}", BEGINNING, 5 + len(lines), records))
    return batches


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("id_", [None, "id"])
def test_small_batches_count_together_as_they_do_apart(seed, id_, monkeypatch):
    takes, take, found = [], ModelBatch.take, []
    monkeypatch.setattr(ModelBatch, "take", lambda *given: takes.append(take(*given)))
    for together in (False, True):
        engine = Engine(":memory:", {"m": Rate(success="ok", by="g")}, time="t", id=id_)
        *earlier, last = small_batches(engine.settings, seed)
        takes.clear()
        for batch in [] if together else earlier:
            engine.committer.commit("s", batch, None)
        engine.committer.commit("s", last, {}, earlier if together else ())
        assert len(takes) == (1 if together else 12)
        with engine.database.reading() as connection:
            stored = list(Rejects(connection, 1)), Checkpoints(connection, 1).all()
        found.append((engine.report(), *stored))
        engine.database.close()
    assert found[0] == found[1]
    assert min(found[0][0].events, found[0][0].rejected) > 0


def test_small_tables_of_other_types_count_as_they_do_apart():
    engine = Engine(":memory:", {"m": Rate(success="ok", by="g")}, time="t")
    columns = [
        ([datetime(2023, 1, 1)], [0.1]),
        (["2023-01-02"], pl.Series([0.1], dtype=pl.Float32)),
    ]
    frames = [pl.DataFrame({"t": t, "g": g, "ok": True}) for t, g in columns]
    first, second = (
        Batch(str(n), BEGINNING, 1, FrameRecords(frame, [0], engine.settings))
        for n, frame in enumerate(frames)
    )
    engine.committer.commit("s", second, {}, [first])
    assert [(row.group, row.trials) for row in engine.report().rows] == [({"g": "0.1"}, 2)]
    engine.database.close()
