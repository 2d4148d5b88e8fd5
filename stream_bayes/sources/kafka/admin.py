"""A topic's id and offsets, from the brokers' admin API, and the gaps that they show."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from kafka import KafkaAdminClient, OffsetAndMetadata, OffsetSpec, TopicPartition, errors

from stream_bayes.errors import SourceError, UnavailableError, did_you_mean
from stream_bayes.sources.kafka.endpoint import TopicEndpoint, explained
from stream_bayes.sources.source import BEGINNING, Gap, OffsetRange
from stream_bayes.waiting import Backoff

Answer = TypeVar("Answer")


class PartitionOffsets(NamedTuple):
    """The log start offset, the last stable offset and the high watermark."""

    first: int
    stable: int
    """Where reading ends for now: at `end`, or at the first transaction that is still open."""
    end: int


class TopicMetadata(NamedTuple):
    topic_id: str
    partitions: dict[int, PartitionOffsets]


class TopicAdmin:
    def __init__(self, endpoint: TopicEndpoint) -> None:
        self._endpoint = endpoint
        self._admin = endpoint.connect(KafkaAdminClient)

    def topic_id(self) -> str:
        return str(self._with_retries(self._described)["topic_id"])

    def metadata(self) -> TopicMetadata:
        return self._with_retries(self._fetch_metadata)

    def commit_group_offsets(self, group: str, offsets: dict[int, int]) -> None:
        """Set the offsets of a group that has no members. Only lag monitors depend on it."""
        with suppress(errors.KafkaError):
            self._admin.alter_group_offsets(group, as_commit(self._endpoint.topic, offsets))

    def close(self) -> None:
        self._admin.close()

    def _fetch_metadata(self) -> TopicMetadata:
        topic = self._described()
        numbers = sorted(partition["partition_index"] for partition in topic["partitions"])
        first = self._offsets(numbers, OffsetSpec.EARLIEST)
        stable = self._offsets(numbers, OffsetSpec.LATEST, committed=True)
        end = self._offsets(numbers, OffsetSpec.LATEST)
        partitions = {p: PartitionOffsets(first[p], stable[p], end[p]) for p in numbers}
        return TopicMetadata(str(topic["topic_id"]), partitions)

    def _described(self) -> Any:
        name = self._endpoint.topic
        (topic,) = self._admin.describe_topics([name])
        failure = errors.for_code(topic["error_code"])
        if failure in (errors.UnknownTopicOrPartitionError, errors.InvalidTopicError):
            others = [other for other in self._admin.list_topics() if not other.startswith("__")]
            advice = did_you_mean(name, others) or " Create it first."
            raise UnavailableError(f'{self._endpoint.url}: there is no topic "{name}".{advice}')
        if failure is not errors.NoError:
            raise failure()
        has_id = str(topic.get("topic_id") or "").strip("0-")
        if not has_id and self._endpoint.options.require_topic_id:
            raise SourceError(
                f"{self._endpoint.url}: the broker gives topics no id, so a topic that is made "
                "again would lose events unnoticed. Use a broker with topic ids, such as Kafka 2.8 "
                "or later, or accept that with kafka.require_topic_id = false."
            )
        return topic

    def _offsets(self, numbers: list[int], spec: Any, committed: bool = False) -> dict[int, int]:
        found = self._admin.list_partition_offsets(
            {TopicPartition(self._endpoint.topic, partition): spec for partition in numbers},
            "read_committed" if committed else "read_uncommitted",
        )
        return {asked.partition: answer.offset for asked, answer in found.items()}

    def _with_retries(self, ask: Callable[[], Answer]) -> Answer:
        """Retry until the bootstrap timeout, since a change of leader is not an outage."""
        deadline = time.monotonic() + self._endpoint.options.bootstrap_timeout_ms / 1000
        backoff = Backoff(first_seconds=0.1, longest_seconds=0.4)
        while True:
            try:
                return ask()
            except errors.KafkaError as error:
                failure = explained(self._endpoint.url, error)
                if not isinstance(failure, UnavailableError):
                    raise failure from None
                if time.monotonic() > deadline:
                    raise UnavailableError(
                        f"{self._endpoint.url}: the topic's brokers don't answer "
                        f"({type(error).__name__}). If they are running, check that their "
                        "advertised.listeners can be reached from here."
                    ) from None
            time.sleep(backoff.failed())


def as_commit(topic: str, offsets: dict[int, int]) -> dict[Any, Any]:
    return {
        TopicPartition(topic, partition): OffsetAndMetadata(offset, "", -1)
        for partition, offset in offsets.items()
    }


def partition_name(topic: str, partition: int) -> str:
    return f"kafka:{topic}/{partition}"


def partition_number(name: str) -> int:
    return int(name.rpartition("/")[2])


def ranges_of(topic: str, offset_ranges: Mapping[str, OffsetRange]) -> dict[int, OffsetRange]:
    """A topic's committed offsets, by partition number."""
    names = (name for name in offset_ranges if name.startswith(f"kafka:{topic}/"))
    return {partition_number(name): offset_ranges[name] for name in names}


def find_gaps(topic: str, metadata: TopicMetadata, ranges: Mapping[int, OffsetRange]) -> list[Gap]:
    """Where a topic no longer holds what the store expects to read next."""
    # A topic may come back with fewer partitions, and regain the others later.
    return [gap for p in sorted(ranges) if (gap := _gap(topic, p, metadata, ranges[p]))]


def _gap(
    topic: str, partition: int, metadata: TopicMetadata, offset_range: OffsetRange
) -> Gap | None:
    topic_id, bounds = metadata.topic_id, metadata.partitions.get(partition)
    name = partition_name(topic, partition)
    if offset_range.source_id and topic_id != offset_range.source_id:
        lost = f'The topic "{topic}" was re-created, or is on another cluster (id {topic_id})'
        return Gap(name, bounds.first if bounds else 0, topic_id, lost)
    if bounds is None:
        return None
    # A model that has read nothing has missed nothing: it starts at the first offset there is.
    wanted = offset_range.min
    if wanted == BEGINNING:
        wanted = offset_range.max if offset_range.min_started is None else offset_range.min_started
    if wanted < bounds.first:
        lost = f"Retention removed offsets {wanted} to {bounds.first - 1} of {name} unread"
        return Gap(name, bounds.first, topic_id, lost)
    if offset_range.max > bounds.end:
        lost = f"{name} was read to offset {offset_range.max}, but now ends at {bounds.end}"
        return Gap(name, bounds.end, topic_id, lost)
    return None
