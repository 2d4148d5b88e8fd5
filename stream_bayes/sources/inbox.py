"""Events that were posted over HTTP, and wait in the store's inbox."""

import time
from collections.abc import Sequence

import numpy as np

from stream_bayes.events.json_records import JsonRecords
from stream_bayes.sources.settings import SourceContext, SourceSettings
from stream_bayes.sources.source import BEGINNING, Batch, OffsetRanges, Source

_RECORDS_PER_BATCH = 5_000
_LINGER_SECONDS = 0.1


def inbox_partition(name: str) -> str:
    return f"http:{name}"


class InboxSource(Source):
    switch_seconds = 0.75

    def __init__(self, settings: SourceSettings, context: SourceContext) -> None:
        self._settings, self._name, self._posted = settings, context.name, context.posted
        self._follow, self._partition = context.follow, inbox_partition(context.name)
        self._next: int | None = None
        self._linger_until = 0.0

    def poll(self, offset_ranges: OffsetRanges, timeout: float) -> Sequence[Batch]:
        if self._next is None:
            offset_range = offset_ranges().get(self._partition)
            self._next = offset_range.min if offset_range else BEGINNING
        elif self._follow:
            time.sleep(max(self._linger_until - time.monotonic(), 0))
            if not self.lag:
                self._posted.wait(self._name, self._next, timeout)
        start, found = self._next, self._posted.read(self._name, self._next, _RECORDS_PER_BATCH)
        if not found:
            self.lag, self.caught_up, self.exhausted = 0, True, not self._follow
            return []
        offsets, lines = zip(*found, strict=True)
        self._next = end = offsets[-1] + 1
        self.lag = lag = self._posted.end(self._name) - end
        self.caught_up |= not lag
        records = JsonRecords(lines, np.array(offsets, dtype=np.int64), self._settings)
        return [Batch(self._partition, start, end, records, lag=lag)]

    def committed(self, batches: Sequence[Batch]) -> None:
        # Linger while traffic is light: each batch costs a transaction, which blocks posts.
        if batches and (self.lag or 0) < _RECORDS_PER_BATCH:
            self._linger_until = time.monotonic() + _LINGER_SECONDS

    def rewind(self) -> None:
        self._next, self.caught_up = None, False

    def stop_following(self) -> None:
        """End at the last record that is there now."""
        self._follow = False
