"""Where a topic no longer holds what the store expects to read next."""

from collections.abc import Mapping

from stream_bayes.sources.kafka.admin import TopicMetadata
from stream_bayes.sources.source import BEGINNING, Gap, OffsetRange


def partition_name(topic: str, partition: int) -> str:
    return f"kafka:{topic}/{partition}"


def partition_number(name: str) -> int:
    return int(name.rpartition("/")[2])


def ranges_of(topic: str, offset_ranges: Mapping[str, OffsetRange]) -> dict[int, OffsetRange]:
    """A topic's committed offsets, by partition number."""
    names = (name for name in offset_ranges if name.startswith(f"kafka:{topic}/"))
    return {partition_number(name): offset_ranges[name] for name in names}


def find_gaps(topic: str, metadata: TopicMetadata, ranges: Mapping[int, OffsetRange]) -> list[Gap]:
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
