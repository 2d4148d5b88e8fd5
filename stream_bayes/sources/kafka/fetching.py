"""All that a Kafka client has to do: fetch committed records, from given offsets on."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from stream_bayes.events.messages import RecordMetadata

MOST_RECORDS, MOST_BYTES = 100_000, 48 * 2**20
# Records are taken a few at a time, so that each is used and freed while in the CPU's cache.
POLL_RECORDS = 2_000
FETCH_WAIT_MS = 500
NO_METADATA = RecordMetadata(list, list, list)


class FetchResult(NamedTuple):
    """The records that one fetch returned for one partition."""

    end: int
    """The next offset to fetch. Transaction markers and aborted records move it too."""
    offsets: Sequence[int]
    values: Sequence[bytes | None]
    metadata: RecordMetadata


class RecordGetters(NamedTuple):
    """How to read one client's records."""

    offset: Callable[[Any], Any]
    value: Callable[[Any], Any]
    key: Callable[[Any], Any]
    headers: Callable[[Any], Any]
    timestamp: Callable[[Any], Any]


class FetchBuffer:
    """Collects one partition's records during a fetch."""

    def __init__(self, getters: RecordGetters, with_metadata: bool) -> None:
        self.end = self.size = 0
        self._getters, self._with_metadata = getters, with_metadata
        self._offsets: list[int] = []
        self._values: list[bytes | None] = []
        self._records: list[Any] = []

    def add(self, records: Sequence[Any]) -> None:
        self._offsets += map(self._getters.offset, records)
        values = list(map(self._getters.value, records))
        self._values += values
        self.size += sum(map(len, filter(None, values)))
        self.end = max(self.end, self._offsets[-1] + 1)
        if self._with_metadata:
            self._records += records

    def result(self) -> FetchResult:
        def each(read: Callable[[Any], Any]) -> Callable[[], list[Any]]:
            return lambda: list(map(read, self._records)) or [None] * len(self._values)

        get = self._getters
        metadata = RecordMetadata(each(get.key), each(get.headers), each(get.timestamp))
        return FetchResult(self.end, self._offsets, self._values, metadata)


def poll_sizes(buffers: Collection[FetchBuffer], taken: int = 0) -> Iterator[int]:
    """The sizes of the polls that fill a fetch, which has `taken` records already."""
    for left in range(MOST_RECORDS - taken, 0, -POLL_RECORDS):
        if sum(buffer.size for buffer in buffers) < MOST_BYTES:
            yield min(POLL_RECORDS, left)


class OutOfRangeError(Exception):
    """A partition doesn't hold the offset that was to be fetched."""


class Fetcher(Protocol):
    """It never seeks. To read from elsewhere make another, which holds no stale records."""

    def fetch(self, timeout: float) -> dict[int, FetchResult]:
        """By partition. After an error it can only be closed."""

    def close(self) -> None: ...
