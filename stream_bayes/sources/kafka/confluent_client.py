"""Fetching with confluent-kafka."""

from collections import defaultdict
from itertools import groupby
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from stream_bayes.errors import SourceError, UnavailableError
from stream_bayes.events.messages import Metadata
from stream_bayes.sources.kafka.access import Access
from stream_bayes.sources.kafka.failures import MAY_NOT_READ
from stream_bayes.sources.kafka.fetching import FETCH_WAIT_MS, MOST_RECORDS, OutOfRangeError, Run
from stream_bayes.sources.kafka.options import LIBRDKAFKA_NAMES, uses_sasl

# `consume` waits this long unless it gets all that it asks for.
_GATHER_SECONDS = 0.1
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
_LASTING = {
    KafkaError._AUTHENTICATION,
    KafkaError._BAD_COMPRESSION,
    KafkaError._BAD_MSG,
}


class ConfluentFetcher:
    def __init__(self, access: Access, starts: dict[int, int]) -> None:
        self._url, options = access.url, access.options
        config: dict[str, Any] = {"bootstrap.servers": access.brokers, **_FIXED}
        config |= {
            theirs: value
            for ours, theirs in LIBRDKAFKA_NAMES.items()
            if (value := getattr(options, ours))
        }
        config["message.max.bytes"] = min(config["message.max.bytes"], options.fetch_max_bytes)
        config["socket.timeout.ms"] = options.request_timeout_ms + FETCH_WAIT_MS
        if options.ssl_certfile and not options.ssl_keyfile:
            config["ssl.key.location"] = options.ssl_certfile
        if not options.ssl_check_hostname:
            config["ssl.endpoint.identification.algorithm"] = "none"
        if uses_sasl(options):
            config["sasl.mechanism"] = options.sasl_mechanism
        try:
            self._consumer = Consumer(config)
        except KafkaException as error:
            raise SourceError(f"{self._url}: {error.args[0].str()}") from None
        self._consumer.assign([TopicPartition(access.topic, *start) for start in starts.items()])

    def fetch(self, timeout: float) -> dict[int, Run]:
        try:
            messages = self._consumer.consume(1, timeout)
            if messages:
                messages += self._consumer.consume(MOST_RECORDS - 1, _GATHER_SECONDS)
        except KafkaException as error:
            raise UnavailableError(f"{self._url}: {error.args[0].str()}") from error
        ends = {}
        if notices := list(filter(Message.error, messages)):
            ends = self._ends(notices)
            messages = [message for message in messages if message.error() is None]
        records: dict[Any, list[Message]] = defaultdict(list, {p: [] for p in ends})
        for partition, some in groupby(messages, Message.partition):
            records[partition] += some
        return {
            partition: _run(ends.get(partition, 0), some) for partition, some in records.items()
        }

    def close(self) -> None:
        self._consumer.close()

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
                kind = SourceError if code in _LASTING else UnavailableError
                raise kind(f"{self._url}: {notice.error().str()}")
        return ends


def _run(end: int, records: list[Any]) -> Run:
    offsets: list[Any] = list(map(Message.offset, records))
    return Run(
        max(end, offsets[-1] + 1) if offsets else end,
        offsets,
        list(map(Message.value, records)),
        Metadata(
            message_keys=lambda: list(map(Message.key, records)),
            headers=lambda: [record.headers() for record in records],
            timestamps=lambda: [record.timestamp()[1] for record in records],
        ),
    )
