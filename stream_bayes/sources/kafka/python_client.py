"""Fetching with kafka-python."""

from operator import attrgetter
from typing import Any

from kafka import KafkaConsumer, TopicPartition, errors

from stream_bayes.events.messages import Metadata
from stream_bayes.sources.kafka.access import Access
from stream_bayes.sources.kafka.failures import explained
from stream_bayes.sources.kafka.fetching import FETCH_WAIT_MS, MOST_RECORDS, OutOfRangeError, Run


class PythonFetcher:
    def __init__(self, access: Access, starts: dict[int, int]) -> None:
        self._access, options = access, access.options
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
        try:
            polled = self._consumer.poll(timeout * 1000, MOST_RECORDS)
            return {
                place.partition: _run(self._consumer.position(place, 0), polled.get(place, []))
                for place in self._places
            }
        except (errors.OffsetOutOfRangeError, errors.LogTruncationError) as error:
            raise OutOfRangeError from error
        except Exception as error:  # Each codec has exceptions of its own.
            raise explained(self._access.url, error) from error

    def close(self) -> None:
        self._consumer.close(autocommit=False)


def _run(end: int, records: list[Any]) -> Run:
    def column(name: str) -> list[Any]:
        return list(map(attrgetter(name), records))

    return Run(
        end,
        column("offset"),
        column("value"),
        Metadata(
            message_keys=lambda: column("key"),
            headers=lambda: column("headers"),
            timestamps=lambda: column("timestamp"),
        ),
    )
