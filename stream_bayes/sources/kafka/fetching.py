"""All that a Kafka client has to do: fetch committed records, from given offsets on."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from stream_bayes.events.messages import Metadata

MOST_RECORDS = 100_000
FETCH_WAIT_MS = 500
NO_METADATA = Metadata(list, list, list)


class Run(NamedTuple):
    """What one fetch brought of one partition."""

    end: int
    """The offset to go on from. Markers and aborted records move it too."""
    offsets: Sequence[int]
    values: Sequence[bytes | None]
    metadata: Metadata


class OutOfRangeError(Exception):
    """A partition doesn't hold the offset that was to be fetched."""


class Fetcher(Protocol):
    """It never seeks. To read from elsewhere make another, which holds no stale records."""

    def fetch(self, timeout: float) -> dict[int, Run]:
        """By partition. After an error it can only be closed."""

    def close(self) -> None: ...
