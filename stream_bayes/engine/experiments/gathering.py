"""Polling several times for one commit, while a source of a large experiment is behind.

A commit's users lie all over the index of facts, and SQLite writes each page that it touches. So
the commits grow with the index, which keeps the pages written for an event level.
"""

from collections.abc import Callable, Sequence
from functools import cache

from stream_bayes.errors import InputError
from stream_bayes.sources.source import Batch, GapError, Source
from stream_bayes.store.checkpoints import CheckpointMovedError

_SHARE_OF_STORED = 4
_MOST_EVENTS, _MOST_BYTES = 750_000, 96 * 2**20
_FEW_EVENTS = 5_000


def gathered(
    source: Source, poll: Callable[[], Sequence[Batch]], stored: Callable[[], int]
) -> list[Batch]:
    """`stored` gives the number of events that the experiment has counted."""
    batches: list[Batch] = []
    ends: dict[str, int] = {}
    more, events, size, stored_once = poll(), 0, 0, cache(stored)
    while True:
        batches += more
        sizes = [batch.records.size() for batch in more]
        more_events, more_size = sum(one.records for one in sizes), sum(one.bytes for one in sizes)
        events, size = events + more_events, size + more_size
        if more_events < _FEW_EVENTS or not source.lag:
            return batches
        # The next poll is taken to be as large as the last.
        wanted = min(stored_once() // _SHARE_OF_STORED, _MOST_EVENTS)
        if events + more_events > wanted or size + more_size > _MOST_BYTES:
            return batches
        ends |= {batch.partition: batch.end for batch in more}
        try:
            more = poll()
        except (InputError, GapError):  # What came before counts; the next poll meets it.
            return batches
        if any(batch.start != ends.get(batch.partition, batch.start) for batch in more):
            raise CheckpointMovedError  # The source went back to the stored offsets.
