"""Fetching committed records over kafka-python's connections."""

import logging
import socket
import struct
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np
from kafka import TopicPartition, errors
from kafka.net import KafkaNetSocket
from kafka.protocol.consumer import FetchRequest
from kafka.protocol.parser import KafkaProtocol

from stream_bayes.errors import SourceError
from stream_bayes.sources.kafka.endpoint import TopicEndpoint, explained
from stream_bayes.sources.kafka.record_batches import (
    MOST_BYTES,
    CorruptBatchError,
    FetchResult,
    RecordBatches,
)

MOST_RECORDS = 100_000

_FETCH_WAIT_MS = 500
_READ_COMMITTED = 1
# Version 4 brought transactions. After 12, topics go by id, which not every broker gives.
_VERSIONS = {"min_version": 4, "max_version": 12}
_LARGEST_ANSWER = 2**30
_READ_BYTES, _ANSWER_HEADER_BYTES = 2**18, 1_024
_RETRY_SECONDS = 0.1
# Then the leader is asked again, since a replica may have fallen behind.
_REPLICA_SECONDS = 30.0

log = logging.getLogger(__name__)


class OutOfRangeError(Exception):
    """A partition doesn't hold the offset that was to be fetched."""


class _WideSocket(socket.socket):
    def recv(self, size: int, flags: int = 0, /) -> bytes:
        """kafka-python asks for 4 KB at a time, until nothing is left."""
        return super().recv(_READ_BYTES, flags)


class _WideSockets(KafkaNetSocket):  # type: ignore[misc]
    """kafka-python chooses the maker of its sockets by the scheme of a `proxy_url`."""

    SCHEMES = ("wide",)

    def socket(self, *kind: int) -> _WideSocket:
        return _WideSocket(*kind)


class _AnswerParser(KafkaProtocol):  # type: ignore[misc]
    """Gathers each answer in one buffer. kafka-python's own copies it six times."""

    _frame: memoryview
    _unfilled: memoryview
    _is_size: bool
    """Whether the frame is the four bytes that say how long the answer is."""

    def __init__(self, client_id: str) -> None:
        super().__init__(client_id=client_id)
        self._expect(4, is_size=True)

    def receive_bytes(self, data: bytes) -> list[tuple[int, Any]]:
        left, answers = memoryview(data), []
        while left:
            size = min(len(left), len(self._unfilled))
            self._unfilled[:size] = left[:size]
            self._unfilled, left = self._unfilled[size:], left[size:]
            if self._unfilled:
                break
            if self._is_size:
                self._expect(int.from_bytes(self._frame), is_size=False)
            else:
                answers.append(self._answer())
                self._expect(4, is_size=True)
        return answers

    def _expect(self, size: int, *, is_size: bool) -> None:
        if not 0 < size <= _LARGEST_ANSWER:
            raise errors.InvalidReceiveError(f"an answer of {size} bytes")
        self._frame = self._unfilled = np.empty(size, np.uint8).data
        self._is_size = is_size

    def _answer(self) -> tuple[int, Any]:
        """With its correlation id, which the connection checks."""
        start = BytesIO(self._frame[:_ANSWER_HEADER_BYTES])
        try:
            kind = self.in_flight_requests.popleft().get_response_class()
            header = kind.parse_header(start)
            return header.correlation_id, kind.decode(self._frame[start.tell() :])
        except (IndexError, ValueError, struct.error) as error:
            raise errors.KafkaProtocolError("an answer that fits no request") from error


@dataclass
class _Partition:
    number: int
    batches: RecordBatches
    """The last that arrived. They know the offset to go on from."""
    stable_offset: int = 0
    asked: int | None = None
    """The broker whose answer is awaited, or is not all taken."""
    replica: int | None = None
    """The one in this client's rack, if the leader has named one."""
    replica_until: float = 0
    retry_at: float = 0


class Fetcher:
    """It never seeks: to read from elsewhere, make another. After an error it can only be closed.

    It has no thread. A request stays under way between fetches, and its answer waits in the socket.
    """

    def __init__(self, endpoint: TopicEndpoint, starts: dict[int, int]) -> None:
        self._endpoint = endpoint
        self._partitions = {p: _Partition(p, RecordBatches(b"", at)) for p, at in starts.items()}
        """The longest unserved comes first, since a broker fills its answer in this order."""
        self._requests: dict[int, Any] = {}
        self._client = endpoint.connect(_bootstrapped, topic=endpoint.topic)

    def fetch(self, timeout: float) -> dict[int, FetchResult]:
        """By partition, a run of records."""
        deadline = time.monotonic() + timeout
        try:
            while not self._arrived():
                self._send()
                left = deadline - time.monotonic()
                self._client.poll(min(max(left, 0), _RETRY_SECONDS) * 1000)
                self._receive()
                if left <= 0:
                    break
            results = self._take()
            if any(p.batches.position < p.stable_offset for p in self._partitions.values()):
                self._send()  # The brokers work on the next fetch while this one is counted.
            # One turn of the loop starts a write, and the next does it.
            self._client.poll(0)
            self._client.poll(0)
            self._receive()
        except errors.KafkaError as error:
            raise explained(self._endpoint.url, error) from error
        return results

    def close(self) -> None:
        self._client.close()

    def _arrived(self) -> list[_Partition]:
        return [partition for partition in self._partitions.values() if partition.batches]

    def _take(self) -> dict[int, FetchResult]:
        results: dict[int, FetchResult] = {}
        records = size = 0
        for partition in self._arrived():
            try:
                result = results[partition.number] = partition.batches.take(MOST_RECORDS)
            except CorruptBatchError as fault:
                if results:  # They count first.
                    break
                raise self._corrupt(partition, fault) from fault
            partition.batches.drop_small_rest()
            self._partitions[partition.number] = self._partitions.pop(partition.number)
            records, size = records + len(result.offsets), size + result.size
            if records >= MOST_RECORDS or size >= MOST_BYTES:
                break
        return results

    def _send(self) -> None:
        """Ask each broker that has no request of ours, once its last answer is all taken."""
        busy = {*self._requests, *(partition.asked for partition in self._arrived())}
        wanted = defaultdict(list)
        for partition in self._partitions.values():
            if partition.asked not in busy:
                partition.asked = None
                wanted[self._broker_of(partition)].append(partition)
        for broker, partitions in wanted.items():
            if broker is not None and broker not in busy and self._client.ready(broker):
                connection = self._client.manager.get_connection(broker)
                is_idle = not connection.in_flight_requests
                if is_idle and not isinstance(connection.parser, _AnswerParser):
                    connection.parser = _AnswerParser(self._endpoint.options.client_id)
                self._requests[broker] = self._client.send(broker, self._request(partitions))
                for partition in partitions:
                    partition.asked = broker

    def _broker_of(self, partition: _Partition) -> int | None:
        now, cluster = time.monotonic(), self._client.cluster
        if now < partition.retry_at:
            return None
        if now > partition.replica_until:
            partition.replica = None
        broker = partition.replica
        if broker is None:
            broker = cluster.leader_for_partition(self._named(partition))
        if cluster.broker_metadata(broker) is None or self._client.connection_delay(broker):
            self._retry(partition)
            return None
        return broker

    def _request(self, partitions: list[_Partition]) -> Any:
        options, epoch_of = self._endpoint.options, self._client.cluster.leader_epoch_for_partition
        wanted = [
            FetchRequest.FetchTopic.FetchPartition(
                partition=partition.number,
                fetch_offset=partition.batches.position,
                # By these, a broker tells that it no longer leads, or that its log has diverged.
                current_leader_epoch=-1
                if (epoch := epoch_of(self._named(partition))) is None
                else epoch,
                last_fetched_epoch=partition.batches.leader_epoch,
                partition_max_bytes=options.max_partition_fetch_bytes,
            )
            for partition in partitions
        ]
        return FetchRequest(
            max_wait_ms=_FETCH_WAIT_MS,
            min_bytes=1,
            max_bytes=options.fetch_max_bytes,
            isolation_level=_READ_COMMITTED,
            rack_id=options.client_rack,
            topics=[FetchRequest.FetchTopic(topic=self._endpoint.topic, partitions=wanted)],
            **_VERSIONS,
        )

    def _receive(self) -> None:
        for broker in [broker for broker, request in self._requests.items() if request.is_done]:
            request = self._requests.pop(broker)
            if request.failed() or request.value.error_code:
                error = request.exception or errors.for_code(request.value.error_code)()
                if isinstance(explained(self._endpoint.url, error), SourceError):
                    raise error
                for partition in self._partitions.values():
                    if partition.asked == broker:
                        self._retry(partition)
                continue
            answers = [answer for topic in request.value.responses for answer in topic.partitions]
            first = next((answer for answer in answers if answer.records), None)
            for answer in answers:
                self._note(self._partitions[answer.partition_index], answer, answer is first)

    def _note(self, partition: _Partition, answer: Any, is_first: bool) -> None:
        error, position = errors.for_code(answer.error_code), partition.batches.position
        diverges_at = answer.diverging_epoch.end_offset if answer.diverging_epoch else -1
        if error is errors.OffsetOutOfRangeError or diverges_at >= 0:
            if partition.replica is not None:  # It may only be behind the leader.
                return self._retry(partition)
            if diverges_at >= 0:
                log.warning(
                    "%s: partition %s has lost its records from offset %s on, as after an unclean "
                    "election. It was read up to %s, and what was counted stays.",
                    *(self._endpoint.url, partition.number, diverges_at, position),
                )
            raise OutOfRangeError
        if error is not errors.NoError:
            if not error.retriable or isinstance(explained("", error()), SourceError):
                raise error()
            return self._retry(partition)
        if answer.preferred_read_replica >= 0:
            partition.replica = answer.preferred_read_replica
            partition.replica_until = time.monotonic() + _REPLICA_SECONDS
        partition.stable_offset = answer.last_stable_offset
        aborted = [(one.first_offset, one.producer_id) for one in answer.aborted_transactions or ()]
        if batches := RecordBatches(answer.records or b"", position, aborted):
            partition.batches = batches
        elif is_first:  # A broker sends its first batch whole, however large.
            raise self._corrupt(partition, CorruptBatchError("it is cut short"))
        return None

    def _retry(self, partition: _Partition) -> None:
        """Soon, at whichever broker then leads it."""
        partition.replica, partition.retry_at = None, time.monotonic() + _RETRY_SECONDS
        self._client.cluster.request_update()

    def _named(self, partition: _Partition) -> Any:
        return TopicPartition(self._endpoint.topic, partition.number)

    def _corrupt(self, partition: _Partition, fault: CorruptBatchError) -> SourceError:
        return SourceError(
            f"{self._endpoint.url}: partition {partition.number} has a corrupt batch at offset "
            f"{partition.batches.position}: {fault}. Repair or delete those records."
        )


def _bootstrapped(kafka_client: Callable[..., Any], topic: str, **config: Any) -> Any:
    client = kafka_client(receive_message_max_bytes=_LARGEST_ANSWER, proxy_url="wide://", **config)
    client.check_version(timeout_ms=config["bootstrap_timeout_ms"])
    client.cluster.add_topic(topic)
    return client
