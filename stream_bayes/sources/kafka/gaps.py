"""Where a topic no longer holds what the store expects to read next."""

from collections.abc import Mapping

from stream_bayes.sources.kafka.cluster import Extent, Layout
from stream_bayes.sources.source import BEGINNING, Bookmark, Gap


def partition_name(topic: str, partition: int) -> str:
    return f"kafka:{topic}/{partition}"


def bookmarks_of(topic: str, bookmarks: Mapping[str, Bookmark]) -> dict[int, Bookmark]:
    """A topic's bookmarks, by partition."""
    return {
        int(name.rpartition("/")[2]): bookmark
        for name, bookmark in bookmarks.items()
        if name.startswith(f"kafka:{topic}/")
    }


def find_gaps(topic: str, layout: Layout, bookmarks: Mapping[int, Bookmark]) -> list[Gap]:
    # A topic may come back with fewer partitions, and regain the others later.
    found = (
        _gap(topic, partition, layout.topic_id, layout.extents.get(partition), bookmark)
        for partition, bookmark in sorted(bookmarks.items())
    )
    return [gap for gap in found if gap]


def _gap(
    topic: str, partition: int, topic_id: str, extent: Extent | None, bookmark: Bookmark
) -> Gap | None:
    name = partition_name(topic, partition)
    if bookmark.mark and topic_id != bookmark.mark:
        lost = f'The topic "{topic}" was re-created, or is on another cluster (id {topic_id})'
        return Gap(name, extent.first if extent else 0, topic_id, lost)
    if extent is None:
        return None
    # A model that has read nothing has missed nothing: it starts at the first offset there is.
    wanted = bookmark.resume
    if wanted == BEGINNING:
        wanted = bookmark.furthest if bookmark.hindmost is None else bookmark.hindmost
    if wanted < extent.first:
        lost = f"Retention removed offsets {wanted} to {extent.first - 1} of {name} unread"
        return Gap(name, extent.first, topic_id, lost)
    if bookmark.furthest > extent.end:
        lost = f"{name} was read to offset {bookmark.furthest}, but now ends at {extent.end}"
        return Gap(name, extent.end, topic_id, lost)
    return None
