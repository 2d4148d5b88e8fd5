"""A topic as a source. The store says where to read from; Kafka's own offsets only echo it."""

import gc
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from hashlib import sha256

from stream_bayes.errors import ConfigError, SourceError, UnavailableError
from stream_bayes.events.avro import AvroValues
from stream_bayes.events.messages import MessageRecords, is_metadata
from stream_bayes.sources.kafka.access import Access
from stream_bayes.sources.kafka.cluster import Cluster, Layout
from stream_bayes.sources.kafka.fetching import NO_METADATA, Fetcher, OutOfRangeError, Run
from stream_bayes.sources.kafka.gaps import bookmarks_of, find_gaps, partition_name
from stream_bayes.sources.kafka.group import CrewAssignor, Membership
from stream_bayes.sources.kafka.pacing import Pace
from stream_bayes.sources.kafka.python_client import PythonFetcher
from stream_bayes.sources.registry import Registry
from stream_bayes.sources.settings import SourceContext, SourceSettings
from stream_bayes.sources.source import BEGINNING, Batch, Gap, GapError, OffsetRanges, Source

_LOOK_SECONDS = 2.0
_JOINING_SECONDS = 0.05


class KafkaSource(Source):
    """It checks its settings when it is made, and connects when it is first read."""

    turn_seconds = 2.0  # A rewind costs a new connection.

    def __init__(self, settings: SourceSettings, context: SourceContext) -> None:
        self._settings, self._context = settings, context
        self._access = Access(settings)
        self._topic = self._access.topic
        self._new_fetcher = _fetcher_of(settings.client, context.fields)
        self._avro = AvroValues(Registry(settings.registry).schema) if settings.registry else None
        self._pace = Pace(settings.url, has_faster_client=settings.client != "confluent")
        self._cluster: Cluster | None = None
        self._member: Membership | None = None
        self._fetcher: Fetcher | None = None
        self._layout, self._looked_at = Layout("", {}), 0.0
        self._topic_exists = False
        self._share: frozenset[int] | None = None
        self._handed: dict[int, int] = {}
        """By partition, the end of the last batch, or the bookmark to resume from."""
        self._goals: dict[int, int] = {}
        """By partition, where it ended when it was first seen."""
        self._stored: dict[int, int] = {}

    def poll(self, offset_ranges: OffsetRanges, timeout: float) -> Sequence[Batch]:
        try:
            cluster = self._connected(offset_ranges)
            if time.monotonic() > self._looked_at + _LOOK_SECONDS:
                self._refresh_metadata(cluster)
            share = self._dealt_share()
            if share != self._share:
                self._take_up(cluster, share, offset_ranges)
            batches = self._read(cluster, timeout)
        except OutOfRangeError:
            # Taking the partitions up again names the gap, if there is one.
            self.rewind()
            time.sleep(min(timeout, _JOINING_SECONDS))
            return []
        if self._member:
            self._member.stay()
        return batches

    def rewind(self) -> None:
        self.caught_up = False
        self._let_go()

    def committed(self, batches: Sequence[Batch]) -> None:
        self._echo({int(batch.partition.rpartition("/")[2]): batch.end for batch in batches})

    def backlog(self) -> Mapping[str, int]:
        # Other workers' partitions too: the store knows how far they have come.
        extents = self._layout.extents.items()
        return {
            partition_name(self._topic, p): one.stable
            for p, one in extents
            if one.stable > one.first
        }

    def gaps(self, offset_ranges: OffsetRanges) -> list[Gap]:
        self._refresh_metadata(self._connected(offset_ranges))
        return find_gaps(self._topic, self._layout, bookmarks_of(self._topic, offset_ranges()))

    def close(self) -> None:
        if self._cluster and self._stored and self._settings.group and not self._context.follow:
            self._cluster.publish(self._settings.group, self._stored)
        self._disconnect()

    def _connected(self, offset_ranges: OffsetRanges) -> Cluster:
        if self._cluster is None:
            # A topic that was never seen is more likely misspelt, or elsewhere, than away.
            self._topic_exists |= (
                bool(bookmarks_of(self._topic, offset_ranges())) and self._context.follow
            )
            with self._asking_brokers():
                self._cluster = Cluster(self._access)
            self._refresh_metadata(self._cluster)
        return self._cluster

    def _let_go(self) -> None:
        if self._fetcher:
            self._fetcher.close()
        self._fetcher, self._share, self._handed = None, None, {}

    def _disconnect(self) -> None:
        self._let_go()
        if self._member:
            self._member.leave()
        if self._cluster:
            self._cluster.close()
        self._member = self._cluster = None

    @contextmanager
    def _asking_brokers(self) -> Iterator[None]:
        """After an outage everything starts afresh: the brokers may have moved."""
        try:
            yield
        except UnavailableError as error:
            self._disconnect()
            if self._topic_exists:
                raise
            raise SourceError(str(error)) from error

    def _refresh_metadata(self, cluster: Cluster) -> None:
        with self._asking_brokers():
            layout = cluster.layout()
        if layout.topic_id != self._layout.topic_id:
            self.rewind()
        self._layout, self._looked_at, self._topic_exists = layout, time.monotonic(), True
        for partition, extent in layout.extents.items():
            self._goals[partition] = min(self._goals.get(partition, extent.stable), extent.stable)

    def _dealt_share(self) -> frozenset[int] | None:
        if not self._context.follow:
            return frozenset(self._layout.extents)
        if self._member is None or self._member.has_left():
            store_id = self._context.store_id()
            crew = sha256(repr((store_id, sorted(self._context.models))).encode()).hexdigest()
            group = self._settings.group or f"stream-bayes-{store_id}"
            self._member = Membership(
                self._access, group, CrewAssignor(crew, len(self._layout.extents))
            )
        with self._asking_brokers():
            share = self._member.share()
        return None if share is None else share.intersection(self._layout.extents)

    def _take_up(
        self, cluster: Cluster, share: frozenset[int] | None, offset_ranges: OffsetRanges
    ) -> None:
        self.rewind()
        if share is None:
            return
        # The store first: read later, it could be ahead of what the brokers said.
        known = bookmarks_of(self._topic, offset_ranges())
        self._refresh_metadata(cluster)
        if gaps := find_gaps(self._topic, self._layout, known):
            raise GapError(f"{self._access.url}: {_told(gaps)}")
        share = share.intersection(self._layout.extents)
        handed = {p: known[p].min if p in known else BEGINNING for p in share}
        if share:
            with self._asking_brokers():
                starts = {p: self._next_offset(p, handed[p]) for p in share}
                self._fetcher = self._new_fetcher(self._access, starts)
        self._share, self._handed = share, handed
        self._echo({p: offset for p, offset in handed.items() if offset != BEGINNING})

    def _read(self, cluster: Cluster, timeout: float) -> list[Batch]:
        batches = []
        if self._fetcher:
            runs = self._fetch(self._fetcher, timeout)
            # Clients fetch by name, so these could be records of a topic that was just re-created.
            with self._asking_brokers():
                if runs and cluster.topic_id() != self._layout.topic_id:
                    raise OutOfRangeError
            batches = [self._batch(partition, run) for partition, run in runs.items()]
        else:
            time.sleep(min(timeout, _JOINING_SECONDS) if self._share is None else timeout)
        if self._share is not None:
            self._note_progress()
        return batches

    def _fetch(self, fetcher: Fetcher, timeout: float) -> dict[int, Run]:
        # An empty partition gets a position too, or what expires unread later would go unnoticed.
        empty = {
            partition: Run(extent.first, [], [], NO_METADATA)
            for partition, extent in self._layout.extents.items()
            if self._handed.get(partition) == BEGINNING and extent.first >= extent.stable
        }
        if empty:
            return empty
        left = self._pace.rest(timeout) if self._context.follow else timeout
        started = time.monotonic()
        with self._asking_brokers(), _collector_paused():
            fetched = fetcher.fetch(left)
            runs = {p: run for p, run in fetched.items() if run.end > self._next_offset(p)}
            self._pace.fetched(runs.values(), time.monotonic() - started, self.lag or 0)
        return runs

    def _batch(self, partition: int, run: Run) -> Batch:
        records = MessageRecords(run.values, run.offsets, self._settings, run.metadata, self._avro)
        start, self._handed[partition] = self._handed[partition], run.end
        name, mark = partition_name(self._topic, partition), self._layout.topic_id
        return Batch(name, start, run.end, records, mark, self._lag_of(partition))

    def _note_progress(self) -> None:
        self.lag = sum(map(self._lag_of, self._handed))
        self.caught_up = all(offset >= self._goals[p] for p, offset in self._handed.items())
        if not self._context.follow:
            whole = sum(extent.stable - extent.first for extent in self._layout.extents.values())
            self.progress = max(1 - self.lag / whole, 0.0) if whole > 0 else 1.0

    def _lag_of(self, partition: int) -> int:
        return max(self._layout.extents[partition].stable - self._next_offset(partition), 0)

    def _next_offset(self, partition: int, handed: int | None = None) -> int:
        handed = self._handed[partition] if handed is None else handed
        return self._layout.extents[partition].first if handed == BEGINNING else handed

    def _echo(self, offsets: dict[int, int]) -> None:
        self._stored |= offsets
        if self._member:
            self._member.publish(offsets)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A client makes an object per record, which the garbage collector would scan many times."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def _told(gaps: list[Gap]) -> str:
    descriptions = list(dict.fromkeys(gap.description for gap in gaps))
    others = f", and {len(descriptions) - 1} more like it" if descriptions[1:] else ""
    way_on = "To accept the loss and go on, run `stream-bayes skip-gap CONFIG`"
    return f"{descriptions[0]}{others}. {way_on}."


def _fetcher_of(
    client: str, fields: Sequence[str] | None
) -> Callable[[Access, dict[int, int]], Fetcher]:
    with_metadata = fields is None or any(map(is_metadata, fields))
    if client != "confluent":
        return partial(PythonFetcher, with_metadata=with_metadata)
    try:
        from stream_bayes.sources.kafka.confluent_client import ConfluentFetcher
    except ModuleNotFoundError as error:
        raise ConfigError(
            'client: "confluent" needs the "fast" extra: pip install ".[fast]" in a clone.'
        ) from error
    return partial(ConfluentFetcher, with_metadata=with_metadata)
