"""What the brokers say about a topic: which one it is, and which offsets it holds."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from kafka import KafkaAdminClient, OffsetAndMetadata, OffsetSpec, TopicPartition, errors

from stream_bayes.errors import SourceError, UnavailableError, did_you_mean
from stream_bayes.sources.kafka.access import Access
from stream_bayes.sources.kafka.failures import explained

_RETRY_SECONDS = 0.2
Answer = TypeVar("Answer")


class Extent(NamedTuple):
    """A partition's offsets."""

    first: int
    stable: int
    """Where reading ends for now: at `end`, or at the first transaction that is still open."""
    end: int


class Layout(NamedTuple):
    topic_id: str
    extents: dict[int, Extent]


class Cluster:
    def __init__(self, access: Access) -> None:
        self._access = access
        self._admin = access.connect(KafkaAdminClient)

    def topic_id(self) -> str:
        return str(self._patiently(self._described)["topic_id"])

    def layout(self) -> Layout:
        return self._patiently(self._layout)

    def publish(self, group: str, offsets: dict[int, int]) -> None:
        """Set the offsets of a group that has no members. Only lag monitors depend on it."""
        try:
            self._admin.alter_group_offsets(group, as_commit(self._access.topic, offsets))
        except errors.KafkaError:
            return

    def close(self) -> None:
        self._admin.close()

    def _layout(self) -> Layout:
        topic = self._described()
        partitions = sorted(partition["partition_index"] for partition in topic["partitions"])
        first = self._offsets(partitions, OffsetSpec.EARLIEST)
        stable = self._offsets(partitions, OffsetSpec.LATEST, committed=True)
        end = self._offsets(partitions, OffsetSpec.LATEST)
        extents = {p: Extent(first[p], stable[p], end[p]) for p in partitions}
        return Layout(str(topic["topic_id"]), extents)

    def _described(self) -> Any:
        name = self._access.topic
        (topic,) = self._admin.describe_topics([name])
        failure = errors.for_code(topic["error_code"])
        if failure in (errors.UnknownTopicOrPartitionError, errors.InvalidTopicError):
            others = [other for other in self._admin.list_topics() if not other.startswith("__")]
            advice = did_you_mean(name, others) or " Create it first."
            raise UnavailableError(f'{self._access.url}: there is no topic "{name}".{advice}')
        if failure is not errors.NoError:
            raise failure()
        if not str(topic.get("topic_id") or "").strip("0-"):
            raise SourceError(
                f"{self._access.url}: the broker gives topics no id, so a topic that is made again "
                "would lose events unnoticed. Use a broker with topic ids, such as Kafka 2.8 or "
                "later, or pipe the records in."
            )
        return topic

    def _offsets(self, partitions: list[int], spec: Any, committed: bool = False) -> dict[int, int]:
        found = self._admin.list_partition_offsets(
            {TopicPartition(self._access.topic, partition): spec for partition in partitions},
            "read_committed" if committed else "read_uncommitted",
        )
        return {place.partition: answer.offset for place, answer in found.items()}

    def _patiently(self, ask: Callable[[], Answer]) -> Answer:
        """Ask again for a while, since a leader that moves is no outage."""
        deadline = time.monotonic() + self._access.options.bootstrap_timeout_ms / 1000
        while True:
            try:
                return ask()
            except errors.KafkaError as error:
                failure = explained(self._access.url, error)
                if not isinstance(failure, UnavailableError):
                    raise failure from None
                if time.monotonic() > deadline:
                    raise UnavailableError(
                        f"{self._access.url}: the topic's brokers don't answer "
                        f"({type(error).__name__}). If they are running, check that their "
                        "advertised.listeners can be reached from here."
                    ) from None
            time.sleep(_RETRY_SECONDS)


def as_commit(topic: str, offsets: dict[int, int]) -> dict[Any, Any]:
    return {
        TopicPartition(topic, partition): OffsetAndMetadata(offset, "", -1)
        for partition, offset in offsets.items()
    }
