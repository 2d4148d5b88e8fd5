"""Polling several times for one commit."""

from types import SimpleNamespace

import pytest

from stream_bayes import InputError
from stream_bayes.engine.worker import gathered
from stream_bayes.store.checkpoints import WriteConflictError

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
