"""A topic as a source. It resumes from the store's offsets; the group's are only a copy."""

import time
from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from hashlib import sha256

from stream_bayes.errors import SourceError, UnavailableError
from stream_bayes.events.messages import AvroValues, MessageRecords
from stream_bayes.sources.kafka.endpoint import TopicAdmin, TopicEndpoint, TopicMetadata
from stream_bayes.sources.kafka.fetching import Fetcher, OutOfRangeError
from stream_bayes.sources.kafka.group import GroupMember, WorkerPoolAssignor
from stream_bayes.sources.kafka.record_batches import FetchResult, no_records
from stream_bayes.sources.settings import SourceContext, SourceSettings
from stream_bayes.sources.source import (
    BEGINNING,
    Batch,
    Gap,
    GapError,
    OffsetRange,
    OffsetRanges,
    Source,
)

_METADATA_SECONDS = 2.0
_JOINING_SECONDS = 0.05
_MOST_REWINDS = 5
_LINGER_SECONDS, _FEW_RECORDS, _FEW_BYTES = 0.2, 5_000, 256 * 1024
_STARVED_SECONDS = 45.0


class KafkaSource(Source):
    """It checks its settings when it is made, and connects when it is first read."""

    switch_seconds = 2.0  # A rewind costs a new connection.

    def __init__(self, settings: SourceSettings, context: SourceContext) -> None:
        self._settings, self._context = settings, context
        self._endpoint = TopicEndpoint(settings)
        self._topic = self._endpoint.topic
        self._registry = self._avro = None
        if settings.registry:
            from stream_bayes.sources.registry import Registry  # httpx is slow to load.

            cafile = self._endpoint.options.ssl_cafile
            self._registry = Registry(settings.registry, self._topic, cafile)
            self._avro = AvroValues(self._registry.schema)
        self._linger_until = self._seconds_starved = 0.0
        self._admin: TopicAdmin | None = None
        self._member: GroupMember | None = None
        self._fetcher: Fetcher | None = None
        self._metadata, self._refreshed_at = TopicMetadata("", {}), 0.0
        self._topic_exists = False
        self._assignment: frozenset[int] | None = None
        self._positions: dict[int, int] = {}
        """By partition, the end of the last batch, or the committed offset to resume from."""
        self._initial_ends: dict[int, int] = {}
        """By partition, where it ended when it was first seen."""
        self._stored: dict[int, int] = {}
        self._rewinds = 0
        """For an offset that was out of range, since the last batch."""

    def poll(self, offset_ranges: OffsetRanges, timeout: float) -> Sequence[Batch]:
        try:
            admin = self._connected(offset_ranges)
            if time.monotonic() > self._refreshed_at + _METADATA_SECONDS:
                self._refresh_metadata(admin)
            assignment = self._current_assignment()
            if assignment != self._assignment:
                self._assign(admin, assignment, offset_ranges)
            batches = self._read(admin, timeout)
        except OutOfRangeError:
            # Assigning the partitions again reports the gap, if there is one.
            self.rewind()
            self._rewinds += 1
            if self._rewinds > _MOST_REWINDS:
                raise UnavailableError(
                    f"{self._endpoint.url}: the brokers refuse offsets that they say they hold"
                ) from None
            time.sleep(min(timeout, _JOINING_SECONDS))
            return []
        if batches:
            self._rewinds = 0
        if self._member:
            self._member.keep_alive(has_batch=bool(batches))
        return batches

    def rewind(self) -> None:
        self.caught_up = False
        self._unassign()
        if self._member:
            self._member.drop_batch()

    def committed(self, batches: Sequence[Batch]) -> None:
        ends = {partition_number(batch.partition): batch.end for batch in batches}
        self._commit_group_offsets(ends)

    def backlog(self) -> Mapping[str, int]:
        # Other workers' partitions too: the store knows how far they have come.
        return {
            partition_name(self._topic, partition): bounds.stable
            for partition, bounds in self._metadata.partitions.items()
            if bounds.stable > bounds.first
        }

    def gaps(self, offset_ranges: OffsetRanges) -> list[Gap]:
        self._refresh_metadata(self._connected(offset_ranges))
        return find_gaps(self._topic, self._metadata, ranges_of(self._topic, offset_ranges()))

    def close(self) -> None:
        if self._admin and self._stored and self._settings.group and not self._context.follow:
            self._admin.commit_group_offsets(self._settings.group, self._stored)
        self._disconnect()
        if self._registry:
            self._registry.close()

    def _connected(self, offset_ranges: OffsetRanges) -> TopicAdmin:
        if self._admin is None:
            # If a topic was never read, a failure more likely means a wrong URL than an outage.
            was_read = bool(ranges_of(self._topic, offset_ranges()))
            self._topic_exists |= was_read and self._context.follow
            with self._disconnect_on_outage():
                self._admin = TopicAdmin(self._endpoint)
            self._refresh_metadata(self._admin)
        return self._admin

    def _unassign(self) -> None:
        if self._fetcher:
            self._fetcher.close()
        self._fetcher, self._assignment, self._positions = None, None, {}

    def _disconnect(self) -> None:
        self._unassign()
        if self._member:
            self._member.leave()
        if self._admin:
            self._admin.close()
        self._member = self._admin = None

    @contextmanager
    def _disconnect_on_outage(self) -> Iterator[None]:
        """After an outage everything starts afresh: the brokers may have moved."""
        try:
            yield
        except UnavailableError as error:
            self._disconnect()
            if self._topic_exists:
                raise
            raise SourceError(str(error)) from error

    def _refresh_metadata(self, admin: TopicAdmin) -> None:
        with self._disconnect_on_outage():
            metadata = admin.metadata()
        if metadata.topic_id != self._metadata.topic_id:
            self.rewind()
        self._metadata, self._refreshed_at, self._topic_exists = metadata, time.monotonic(), True
        for p, bounds in metadata.partitions.items():
            self._initial_ends[p] = min(self._initial_ends.get(p, bounds.stable), bounds.stable)

    def _current_assignment(self) -> frozenset[int] | None:
        if not self._context.follow:
            return frozenset(self._metadata.partitions)
        if self._member is None or self._member.has_left():
            store_id = self._context.store_id()
            pool = sha256(repr((store_id, sorted(self._context.models))).encode()).hexdigest()
            group = self._settings.group or f"stream-bayes-{store_id}"
            assignor = WorkerPoolAssignor(pool, len(self._metadata.partitions))
            self._member = GroupMember(self._endpoint, group, assignor)
        with self._disconnect_on_outage():
            assignment = self._member.assignment()
        return None if assignment is None else assignment.intersection(self._metadata.partitions)

    def _assign(
        self, admin: TopicAdmin, assignment: frozenset[int] | None, offset_ranges: OffsetRanges
    ) -> None:
        self.rewind()
        if assignment is None:
            return
        # Read the store before the brokers, or its offsets could look past the topic's end.
        known = ranges_of(self._topic, offset_ranges())
        self._refresh_metadata(admin)
        if gaps := find_gaps(self._topic, self._metadata, known):
            raise GapError(f"{self._endpoint.url}: {_gap_message(gaps)}")
        assignment = assignment.intersection(self._metadata.partitions)
        positions = {p: known[p].min if p in known else BEGINNING for p in assignment}
        if assignment:
            with self._disconnect_on_outage():
                starts = {p: self._next_offset(p, positions[p]) for p in assignment}
                self._fetcher = Fetcher(self._endpoint, starts)
        self._assignment, self._positions = assignment, positions
        self._commit_group_offsets({p: at for p, at in positions.items() if at != BEGINNING})

    def _read(self, admin: TopicAdmin, timeout: float) -> list[Batch]:
        batches = []
        if self._fetcher:
            results = self._fetch(self._fetcher, timeout)
            # Fetches go by name, so these could be records of a topic that was just re-created.
            with self._disconnect_on_outage():
                if results and admin.topic_id() != self._metadata.topic_id:
                    raise OutOfRangeError
            if self._registry:
                self._registry.note_fetch()
            batches = [self._batch(partition, result) for partition, result in results.items()]
        else:
            time.sleep(min(timeout, _JOINING_SECONDS) if self._assignment is None else timeout)
        if self._assignment is not None:
            self._note_progress()
        return batches

    def _fetch(self, fetcher: Fetcher, timeout: float) -> dict[int, FetchResult]:
        # Checkpoint an empty partition too, so that records that later expire unread are noticed.
        empty = {
            partition: no_records(bounds.first)
            for partition, bounds in self._metadata.partitions.items()
            if self._positions.get(partition) == BEGINNING and bounds.first >= bounds.stable
        }
        if empty:
            return empty
        # Wait after a small fetch, since each batch costs a transaction.
        time.sleep(pause := min(max(self._linger_until - time.monotonic(), 0), timeout))
        started = time.monotonic()
        with self._disconnect_on_outage():
            fetched = fetcher.fetch(timeout - pause)
            results = {p: new for p, new in fetched.items() if new.end > self._next_offset(p)}
            self._check_not_starved(results, time.monotonic() - started)
        records = sum(len(result.offsets) for result in results.values())
        size = sum(result.size for result in results.values())
        if self._context.follow and 0 < records < _FEW_RECORDS and size < _FEW_BYTES:
            self._linger_until = time.monotonic() + _LINGER_SECONDS
        return results

    def _check_not_starved(self, results: Sized, seconds: float) -> None:
        """A fetcher retries for ever, in silence."""
        self._seconds_starved = self._seconds_starved + seconds if self.lag and not results else 0
        if self._seconds_starved > _STARVED_SECONDS:
            self._seconds_starved = 0
            raise UnavailableError(f"{self._endpoint.url}: the brokers hold records, but send none")

    def _batch(self, partition: int, result: FetchResult) -> Batch:
        end, offsets, values, metadata = result
        records = MessageRecords(values, offsets, self._settings, metadata, self._avro)
        start, self._positions[partition] = self._positions[partition], end
        name, topic_id = partition_name(self._topic, partition), self._metadata.topic_id
        return Batch(name, start, end, records, topic_id, self._lag_of(partition))

    def _note_progress(self) -> None:
        self.lag = sum(map(self._lag_of, self._positions))
        self.caught_up = all(at >= self._initial_ends[p] for p, at in self._positions.items())
        if not self._context.follow:
            partitions = self._metadata.partitions.values()
            whole = sum(bounds.stable - bounds.first for bounds in partitions)
            self.progress = max(1 - self.lag / whole, 0.0) if whole > 0 else 1.0

    def _lag_of(self, partition: int) -> int:
        return max(self._metadata.partitions[partition].stable - self._next_offset(partition), 0)

    def _next_offset(self, partition: int, position: int | None = None) -> int:
        position = self._positions[partition] if position is None else position
        return self._metadata.partitions[partition].first if position == BEGINNING else position

    def _commit_group_offsets(self, offsets: dict[int, int]) -> None:
        self._stored |= offsets
        if self._member:
            self._member.commit_group_offsets(offsets)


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


def _gap_message(gaps: list[Gap]) -> str:
    descriptions = list(dict.fromkeys(gap.description for gap in gaps))
    others = f", and {len(descriptions) - 1} more like it" if descriptions[1:] else ""
    way_on = "To accept the loss and go on, run `stream-bayes skip-gap CONFIG`"
    return f"{descriptions[0]}{others}. {way_on}."
