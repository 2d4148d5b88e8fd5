"""All that a Kafka client has to do, which is to fetch committed records, and at what pace."""

import logging
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from stream_bayes.errors import UnavailableError
from stream_bayes.events.messages import RecordMetadata

MOST_RECORDS, MOST_BYTES = 100_000, 48 * 2**20
# Records are taken a few at a time, so that each is used and freed while in the CPU's cache.
POLL_RECORDS = 2_000
FETCH_WAIT_MS = 500
NO_METADATA = RecordMetadata(list, list, list)

_LINGER_SECONDS = 0.2
_FEW_RECORDS = 5_000
_FEW_BYTES = 256 * 1024
_FAR_BEHIND_RECORDS = 50_000
_SLOW_SECONDS = 15.0
_STARVED_SECONDS = 45.0

log = logging.getLogger(__name__)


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


class FetchPacer:
    """Lingers while traffic is light, and warns when fetching is slow."""

    def __init__(self, url: str, *, has_faster_client: bool) -> None:
        self._url, self._may_advise = url, has_faster_client
        self._linger_until = self._seconds_behind = self._seconds_starved = 0.0

    def linger(self, timeout: float) -> float:
        """Wait after a small fetch, since each batch costs a transaction. Gives the time left."""
        seconds = min(max(self._linger_until - time.monotonic(), 0), timeout)
        time.sleep(seconds)
        return timeout - seconds

    def fetched(self, results: Collection[FetchResult], seconds: float, lag: int) -> None:
        records = sum(len(result.values) for result in results)
        if 0 < records < _FEW_RECORDS and _bytes_in(results) < _FEW_BYTES:
            self._linger_until = time.monotonic() + _LINGER_SECONDS

        # Only time inside the client counts: a faster one won't help a slow model or store.
        if lag <= _FAR_BEHIND_RECORDS:
            self._seconds_behind = 0
        elif results:
            self._seconds_behind += seconds
        if self._may_advise and self._seconds_behind > _SLOW_SECONDS:
            self._may_advise = False
            log.warning(
                '%s: %s records behind. client = "confluent" (--client confluent) reads faster.',
                self._url,
                f"{lag:,}",
            )

        # Clients retry some failures for ever, in silence.
        self._seconds_starved = self._seconds_starved + seconds if lag and not results else 0
        if self._seconds_starved > _STARVED_SECONDS:
            self._seconds_starved = 0
            raise UnavailableError(f"{self._url}: the brokers hold records, but send none")


def _bytes_in(results: Collection[FetchResult]) -> int:
    return sum(sum(map(len, filter(None, result.values))) for result in results)
