"""Paces a followed topic: lingers while traffic is light, and warns when fetching is slow."""

import logging
import time
from collections.abc import Collection

from stream_bayes.errors import UnavailableError
from stream_bayes.sources.kafka.fetching import FetchResult

_LINGER_SECONDS = 0.2
_FEW_RECORDS = 5_000
_FEW_BYTES = 256 * 1024
_FAR_BEHIND_RECORDS = 50_000
_SLOW_SECONDS = 15.0
_STARVED_SECONDS = 45.0

log = logging.getLogger(__name__)


class FetchPacer:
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
        behind = lag > _FAR_BEHIND_RECORDS
        self._seconds_behind = self._seconds_behind + seconds * bool(results) if behind else 0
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
