"""Polling several times for one commit, while a source of a large experiment is behind.

A commit's users lie all over the index of facts, and SQLite writes each page that it touches. So
the commits grow with the index, which keeps the pages written for an event level.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress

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
    batches = more = list(poll())
    while _events(more) >= _FEW_EVENTS and source.lag:
        wanted = min(stored() // _SHARE_OF_STORED, _MOST_EVENTS)
        if _events(batches) + _events(more) > wanted or _bytes(batches + more) > _MOST_BYTES:
            break
        ends, more = {batch.partition: batch.end for batch in batches}, []
        with suppress(InputError, GapError):  # What came before counts; the next poll meets it.
            more = list(poll())
        if any(batch.start != ends.get(batch.partition, batch.start) for batch in more):
            raise CheckpointMovedError  # The source went back to the stored offsets.
        batches = batches + more
    return batches


def _events(batches: Sequence[Batch]) -> int:
    return sum(batch.records.size().records for batch in batches)


def _bytes(batches: Sequence[Batch]) -> int:
    return sum(batch.records.size().bytes for batch in batches)
