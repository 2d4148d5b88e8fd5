"""Fetching with confluent-kafka."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import groupby
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from stream_bayes.errors import SourceError, UnavailableError
from stream_bayes.sources.kafka.endpoint import MAY_NOT_READ, TopicEndpoint
from stream_bayes.sources.kafka.fetching import (
    FETCH_WAIT_MS,
    MOST_RECORDS,
    FetchBuffer,
    FetchResult,
    OutOfRangeError,
    RecordGetters,
    poll_sizes,
)
from stream_bayes.sources.kafka.options import LIBRDKAFKA_NAMES, uses_sasl

# How long a fetch waits for more after its first record.
_LINGER_SECONDS = 0.1
_LONGEST_MS = 300_000  # The longest timeout that librdkafka takes.
_GETTERS = RecordGetters(
    Message.offset, Message.value, Message.key, Message.headers, lambda one: one.timestamp()[1]
)
_FIXED = {
    # It needs a group's name even though it joins none.
    "group.id": "stream-bayes",
    "isolation.level": "read_committed",
    "auto.offset.reset": "error",
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "enable.metrics.push": False,
    "check.crcs": True,
    "fetch.wait.max.ms": FETCH_WAIT_MS,
    "fetch.queue.backoff.ms": 20,
    "queued.min.messages": MOST_RECORDS,
    "queued.max.messages.kbytes": 32 * 1024,
    "reconnect.backoff.max.ms": 2_000,
    # It must not be more than fetch.max.bytes, and limits nothing that is read.
    "message.max.bytes": 1_000_000,
    "log_level": 0,
}
_FATAL = {KafkaError._AUTHENTICATION, KafkaError._BAD_COMPRESSION, KafkaError._BAD_MSG}


class ConfluentFetcher:
    def __init__(
        self, endpoint: TopicEndpoint, starts: dict[int, int], *, with_metadata: bool
    ) -> None:
        self._url, options, self._with_metadata = endpoint.url, endpoint.options, with_metadata
        config: dict[str, Any] = {"bootstrap.servers": endpoint.brokers, **_FIXED}
        config |= {
            theirs: value
            for ours, theirs in LIBRDKAFKA_NAMES.items()
            if (value := getattr(options, ours))
        }
        config["message.max.bytes"] = min(config["message.max.bytes"], options.fetch_max_bytes)
        config["socket.timeout.ms"] = min(options.request_timeout_ms + FETCH_WAIT_MS, _LONGEST_MS)
        if options.ssl_certfile and not options.ssl_keyfile:
            config["ssl.key.location"] = options.ssl_certfile
        if not options.ssl_check_hostname:
            config["ssl.endpoint.identification.algorithm"] = "none"
        if uses_sasl(options):
            config["sasl.mechanism"] = options.sasl_mechanism
        self._fatal = _FATAL
        if tokens := endpoint.tokens:
            tokens.current()  # Here its failure can be told. The client would only time out.
            config["oauth_cb"] = lambda _: (*tokens.current()[:2], "", tokens.extensions())
            # It renews tokens only within a fetch, so its own may expire during a long batch.
            self._fatal = _FATAL - {KafkaError._AUTHENTICATION}
        try:
            self._consumer = Consumer(config)
        except KafkaException as error:
            raise SourceError(f"{self._url}: {error.args[0].str()}") from None
        self._consumer.assign([TopicPartition(endpoint.topic, *start) for start in starts.items()])

    def fetch(self, timeout: float) -> dict[int, FetchResult]:
        buffers: dict[Any, FetchBuffer] = defaultdict(
            lambda: FetchBuffer(_GETTERS, self._with_metadata)
        )
        for messages in self._polls(timeout, buffers.values()):
            if notices := list(filter(Message.error, messages)):
                for ended, end in self._ends(notices).items():
                    buffers[ended].end = end
                messages = [message for message in messages if message.error() is None]
            for partition, some in groupby(messages, Message.partition):
                buffers[partition].add(list(some))
        return {partition: records.result() for partition, records in buffers.items()}

    def close(self) -> None:
        self._consumer.close()

    def _polls(self, timeout: float, buffers: Collection[FetchBuffer]) -> Iterator[list[Message]]:
        try:
            if not (first := self._consumer.consume(1, timeout)):
                return
            yield first
            deadline = time.monotonic() + _LINGER_SECONDS
            for poll_size in poll_sizes(buffers, len(first)):
                # Once the time is up, only what is there already is taken.
                messages = self._consumer.consume(poll_size, max(deadline - time.monotonic(), 0))
                yield messages
                if len(messages) < poll_size:
                    return
        except KafkaException as error:
            raise UnavailableError(f"{self._url}: {error.args[0].str()}") from error

    def _ends(self, notices: list[Any]) -> dict[int, int]:
        """The ends of partitions that were reached, past any markers."""
        ends = {}
        for notice in notices:
            code = notice.error().code()
            if code == KafkaError._PARTITION_EOF:
                ends[notice.partition()] = notice.offset()
            elif code == KafkaError._AUTO_OFFSET_RESET:
                raise OutOfRangeError
            elif code == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                raise SourceError(f"{self._url}: {MAY_NOT_READ}.")
            elif code != KafkaError.GROUP_AUTHORIZATION_FAILED:
                kind = SourceError if code in self._fatal else UnavailableError
                raise kind(f"{self._url}: {notice.error().str()}")
        return ends
