"""All that a Kafka client has to do: fetch committed records, from given offsets on."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from stream_bayes.events.messages import Metadata

MOST_RECORDS = 100_000
# Records are taken a few at a time, so that each is used and freed while in the CPU's cache.
HANDFUL = 2_000
FETCH_WAIT_MS = 500
NO_METADATA = Metadata(list, list, list)


class Run(NamedTuple):
    """What one fetch brought of one partition."""

    end: int
    """The offset to go on from. Markers and aborted records move it too."""
    offsets: Sequence[int]
    values: Sequence[bytes | None]
    metadata: Metadata


class Getters(NamedTuple):
    """How to read one client's records."""

    offset: Callable[[Any], Any]
    value: Callable[[Any], Any]
    key: Callable[[Any], Any]
    headers: Callable[[Any], Any]
    timestamp: Callable[[Any], Any]


class Gathered:
    """One partition's share of a fetch."""

    def __init__(self, getters: Getters, with_metadata: bool) -> None:
        self.end = 0
        self._getters, self._with_metadata = getters, with_metadata
        self._offsets: list[int] = []
        self._values: list[bytes | None] = []
        self._records: list[Any] = []

    def add(self, records: Sequence[Any]) -> None:
        self._offsets += map(self._getters.offset, records)
        self._values += map(self._getters.value, records)
        self.end = max(self.end, self._offsets[-1] + 1)
        if self._with_metadata:
            self._records += records

    def run(self) -> Run:
        def each(read: Callable[[Any], Any]) -> Callable[[], list[Any]]:
            return lambda: list(map(read, self._records)) or [None] * len(self._values)

        get = self._getters
        metadata = Metadata(each(get.key), each(get.headers), each(get.timestamp))
        return Run(self.end, self._offsets, self._values, metadata)


def handfuls(taken: int = 0) -> list[int]:
    """The sizes of the handfuls that fill a fetch, which has `taken` records already."""
    return [min(HANDFUL, left) for left in range(MOST_RECORDS - taken, 0, -HANDFUL)]


class OutOfRangeError(Exception):
    """A partition doesn't hold the offset that was to be fetched."""


class Fetcher(Protocol):
    """It never seeks. To read from elsewhere make another, which holds no stale records."""

    def fetch(self, timeout: float) -> dict[int, Run]:
        """By partition. After an error it can only be closed."""

    def close(self) -> None: ...
