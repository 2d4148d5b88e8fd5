"""Fetching with kafka-python."""

from operator import attrgetter

from kafka import KafkaConsumer, TopicPartition, errors

from stream_bayes.sources.kafka.access import Access
from stream_bayes.sources.kafka.failures import explained
from stream_bayes.sources.kafka.fetching import (
    FETCH_WAIT_MS,
    Gathered,
    Getters,
    OutOfRangeError,
    Run,
    handfuls,
)

_GETTERS = Getters(*map(attrgetter, Getters._fields))


class PythonFetcher:
    def __init__(self, access: Access, starts: dict[int, int], *, with_metadata: bool) -> None:
        self._access, options, self._with_metadata = access, access.options, with_metadata
        self._consumer = access.connect(
            KafkaConsumer,
            isolation_level="read_committed",
            auto_offset_reset="none",
            enable_auto_commit=False,
            metrics_enabled=False,
            client_rack=options.client_rack,
            fetch_max_wait_ms=FETCH_WAIT_MS,
            fetch_max_bytes=options.fetch_max_bytes,
            max_partition_fetch_bytes=options.max_partition_fetch_bytes,
        )
        self._places = [TopicPartition(access.topic, partition) for partition in starts]
        self._consumer.assign(self._places)
        for place in self._places:
            self._consumer.seek(place, starts[place.partition])

    def fetch(self, timeout: float) -> dict[int, Run]:
        gathered = {place: Gathered(_GETTERS, self._with_metadata) for place in self._places}
        try:
            for handful in handfuls():
                polled = self._consumer.poll(timeout * 1000, handful)
                for place, records in polled.items():
                    gathered[place].add(records)
                if sum(map(len, polled.values())) < handful:
                    break
                timeout = 0
            for place, share in gathered.items():
                share.end = self._consumer.position(place, 0)
        except (errors.OffsetOutOfRangeError, errors.LogTruncationError) as error:
            raise OutOfRangeError from error
        except Exception as error:  # Each codec has exceptions of its own.
            raise explained(self._access.url, error) from error
        return {place.partition: share.run() for place, share in gathered.items()}

    def close(self) -> None:
        self._consumer.close(autocommit=False)
