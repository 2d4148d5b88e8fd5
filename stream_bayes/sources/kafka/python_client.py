"""Fetching with kafka-python."""

from operator import attrgetter

from kafka import KafkaConsumer, TopicPartition, errors

from stream_bayes.sources.kafka.endpoint import TopicEndpoint, explained
from stream_bayes.sources.kafka.fetching import (
    FETCH_WAIT_MS,
    FetchBuffer,
    FetchResult,
    OutOfRangeError,
    RecordGetters,
    poll_sizes,
)

_GETTERS = RecordGetters(*map(attrgetter, RecordGetters._fields))


class PythonFetcher:
    def __init__(
        self, endpoint: TopicEndpoint, starts: dict[int, int], *, with_metadata: bool
    ) -> None:
        self._endpoint, options, self._with_metadata = endpoint, endpoint.options, with_metadata
        self._consumer = endpoint.connect(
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
        self._assigned = [TopicPartition(endpoint.topic, partition) for partition in starts]
        self._consumer.assign(self._assigned)
        for tp in self._assigned:
            self._consumer.seek(tp, starts[tp.partition])

    def fetch(self, timeout: float) -> dict[int, FetchResult]:
        buffers = {tp: FetchBuffer(_GETTERS, self._with_metadata) for tp in self._assigned}
        try:
            for poll_size in poll_sizes(buffers.values()):
                polled = self._consumer.poll(timeout * 1000, poll_size)
                for tp, records in polled.items():
                    buffers[tp].add(records)
                if sum(map(len, polled.values())) < poll_size:
                    break
                timeout = 0
            for tp, buffer in buffers.items():
                buffer.end = self._consumer.position(tp, 0)
        except (errors.OffsetOutOfRangeError, errors.LogTruncationError) as error:
            raise OutOfRangeError from error
        except Exception as error:  # Each codec has exceptions of its own.
            raise explained(self._endpoint.url, error) from error
        return {tp.partition: buffer.result() for tp, buffer in buffers.items()}

    def close(self) -> None:
        self._consumer.close(autocommit=False)
