"""The one transaction that makes counting exact: checkpoints, facts, counts, rejects."""

import logging
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import groupby
from typing import NamedTuple

import numpy as np

from stream_bayes.config import Config
from stream_bayes.engine.batch import ModelBatch
from stream_bayes.engine.registration import open_runtimes, register
from stream_bayes.errors import ConfigError
from stream_bayes.events.events import Events, read_events
from stream_bayes.sources import HTTP
from stream_bayes.sources.source import BEGINNING, Batch, Gap, OffsetRange
from stream_bayes.stats.arrays import Integers
from stream_bayes.store import catalog
from stream_bayes.store.checkpoints import NO_TIME, Checkpoint, Checkpoints, WriteConflictError
from stream_bayes.store.connection import Connection
from stream_bayes.store.counts import StoredCounts
from stream_bayes.store.database import Database
from stream_bayes.store.outbox import Outbox
from stream_bayes.store.snapshot import GAPS
from stream_bayes.store.watermarks import EventTimes, Watermarks
from stream_bayes.waiting import Clock, holding, microseconds_now

log = logging.getLogger(__name__)

Backlog = Mapping[str, int]
"""The end offset of each partition that a source has yet to read to its end."""
NO_BACKLOG: Backlog = {}
SUPERSEDED = (
    "Another worker has since started with other settings for it, and the last to start decides. "
    "Restart this one with the same config."
)
_UNREAD = Checkpoint(BEGINNING, "")
# In one commit. On PostgreSQL, other workers wait 15 seconds for its locks.
_USUAL_EVENTS, _MOST_EVENTS, _MOST_SHARED_EVENTS = 150_000, 750_000, 450_000
_STORED_BYTES_PER_EVENT, _FEW_EVENTS = 200, 10_000


class _Read(NamedTuple):
    batch: Batch
    events: Events
    starts: dict[str, dict[int, int]]
    """By model and reader, the offset from which it takes the batch."""


class Committer:
    def __init__(self, config: Config, database: Database, clock: Clock = microseconds_now) -> None:
        self.config, self.database, self.clock = config, database, clock
        self.runtimes = open_runtimes(config, database, clock)
        self.stopped: dict[str, str] = {}
        """The models that no longer count, each with the reason."""
        self.assignment_epoch = 0
        """Rises when the readers change, so that sources must rewind."""
        self._fields = {source: config.fields_of(source) for source in config.sources}
        self._source_keys: dict[str, dict[str, str]] = {}
        # stdin and `Updater` can't be replayed, so their backfills finish at once.
        self._pipes = {name for name, source in config.sources.items() if source.url == "-"}
        self._caught_up: set[str] = set()
        self.live_sources: set[str] = set()
        """Those that are followed and caught up. Their delays are learned."""
        self.follows = False
        self._one_batch = threading.RLock()
        with database.reading() as connection:
            self._locks_rows = connection.locks_rows
        self._register(list(config.models))

    @property
    def ids(self) -> dict[str, int]:
        """Each model's number in the store."""
        return {name: runtime.id for name, runtime in self.runtimes.items()}

    def commit(
        self,
        source: str,
        batch: Batch,
        backlog: Backlog | None = NO_BACKLOG,
        earlier: Sequence[Batch] = (),
        *,
        replayable: bool = True,
    ) -> list[str]:
        """Count a batch for the readers whose checkpoints lie within it.

        Returns the models of which all did. Watermarks move as far as the source's `backlog`
        allows; with None they stay. If it is not `replayable`, readers that are behind skip ahead.
        Where the source `commits_together`, `earlier` batches may share the transaction.
        """
        fields, settings = self._fields[source], self.config.sources[source]
        batches = [*earlier, batch]
        if self._locks_rows:
            batches.sort(key=lambda one: one.partition)
        events = [read_events(one.records, fields, settings) for one in batches]
        # 1. Begin, with the locks of the models that learn one batch after another.
        sources = dict.fromkeys(self.config.models_of(source), source)
        with self._transaction(sources) as (connection, models):
            # 2. Move the checkpoints. This fences a stale worker.
            starts = [
                self._move_checkpoints(connection, source, one, replayable) for one in batches
            ]
            # 3. Each model rejects what is invalid, drops duplicates, and takes the rest.
            for run in self._runs(source, map(_Read, batches, events, starts)):
                run_events = Events.chained([read.events for read in run])
                for name, own in run[0].starts.items():
                    first = dict.fromkeys(own, BEGINNING) if run[1:] else own
                    models[name].take([read.batch for read in run], run_events, first)
            # 4. Fold the facts into signed counts.
            _fold(models)
            # 5. Under each model's lock, write its counts, its rejects and its watermark.
            for name, model in models.items():
                if model.has_events:
                    model.flush()
                if model.has_events or self.runtimes[name].id in starts[-1].get(name, ()):
                    self._advance_watermark(connection, name, source, backlog, model)
            # 6. Queue the predictions.
            predictions = [one for model in models.values() for one in model.writer.predictions()]
            for destination in self.config.prediction_destinations:
                Outbox(connection, destination).add_if_room(predictions)
        return [
            name
            for name in models
            if all(len(one.get(name, ())) == len(self.readers_of(name)) for one in starts)
        ]

    def commits_together(self, source: str) -> bool:
        """Whether several batches are safe in one transaction."""
        if self._locks_rows and self.config.sources[source].id:
            return False  # They would lock their ids out of order.
        return not any(self.runtimes[name].needs_own_transaction for name in self.models_of(source))

    def events_per_commit(self) -> int:
        """A commit's keys lie all over their index, and each page that it touches is written.

        So the commits grow with the store, which keeps the pages written for an event level.
        """
        most = _MOST_SHARED_EVENTS if self._locks_rows else _MOST_EVENTS
        return min(max(self.database.size() // _STORED_BYTES_PER_EVENT, _USUAL_EVENTS), most)

    def advance_watermarks(self, source: str, backlog: Backlog) -> None:
        """For when the backlog has changed or a delay has passed, though no batch came."""
        if self.config.sources[source].time:
            with self.database.writing() as connection:
                for name in self.models_of(source):
                    self._advance_watermark(connection, name, source, backlog, None)

    def refresh(self) -> None:
        """Take in what other processes did: resets, recounts and other settings."""
        states = self._stored_states()
        if all(states.get(one.id) == one.stored_state for one in self.runtimes.values()):
            return
        with self._turn():
            states = self._stored_states()
            gone = [name for name, model in self.ids.items() if model not in states]
            # After a reset, settings that were superseded must not come back.
            if reset := [name for name in gone if self.stopped.get(name) is not SUPERSEDED]:
                self._register(reset)
                return
            for name, runtime in self.runtimes.items():
                if (state := states.get(runtime.id)) not in (None, runtime.stored_state):
                    self._follow(name, str(state))

    def background_step(self, source: str) -> bool:
        """Go on with what one of the source's models must do first, such as a recount."""
        if is_busy := any(self.runtimes[name].background_step() for name in self.models_of(source)):
            self.refresh()
        return is_busy

    def note_caught_up(self, source: str, *, alone: bool) -> None:
        """All that a source held is read, by this worker `alone` or with others' help."""
        self._caught_up.add(source)
        for name in self.models_of(source):
            runtime, sources = self.runtimes[name], self.config[name].sources
            if runtime.is_backfilling() and self._caught_up.issuperset(sources):
                topics = [str(one.location) for one in sources.values() if one.topic]
                runtime.finish_backfills([] if alone else topics)
                self.refresh()
        self._pass_time()

    def accept_gap(self, source: str, gap: Gap) -> None:
        """Move past events that are gone for good. Reports say so from then on."""
        beyond = Checkpoint(gap.next_offset, gap.source_id, at=self.clock())
        with self.database.writing() as connection:
            incomplete = set()
            for (name, reader), offset in self._readers_that_missed(
                connection, source, gap
            ).items():
                is_before = offset < gap.next_offset
                if not (
                    is_before and self.runtimes[name].restart_backfill(connection, reader, gap)
                ):
                    Checkpoints(connection, reader).compare_and_set(gap.partition, offset, beyond)
                    incomplete.add(name)
            for name in sorted(incomplete):
                counts = StoredCounts(connection, self.runtimes[name].id)
                counts.next_version()
                counts.add_counters(GAPS, {gap.description: 1})

    def stop(self, name: str, reason: str) -> None:
        """Stop counting for this model until the next start. Its report says why."""
        self.stopped[name] = reason
        with self.database.writing() as connection:
            catalog.set_stopped(connection, name, reason)

    def check_none_stopped(self) -> None:
        if self.stopped:
            name, reason = next(iter(self.stopped.items()))
            raise ConfigError(f'"{name}" has stopped. {reason}')

    def store_id(self) -> str:
        with self.database.reading() as connection:
            return catalog.store_id(connection)

    def models_of(self, source: str) -> list[str]:
        return [name for name in self.config.models_of(source) if name not in self.stopped]

    def readers_of(self, name: str) -> list[int]:
        return [] if name in self.stopped else self.runtimes[name].readers()

    def readers_of_source(self, source: str) -> list[tuple[str, int]]:
        names = self.models_of(source)
        return [(name, reader) for name in names for reader in self.readers_of(name)]

    def offset_ranges(self, source: str) -> dict[str, OffsetRange]:
        """Per partition, the lowest and highest offset committed by this source's models."""
        readers = [reader for _, reader in self.readers_of_source(source)]
        with self.database.reading() as connection:
            by_reader = [Checkpoints(connection, reader).all() for reader in readers]
        ranges = {}
        for partition in {partition for stored in by_reader for partition in stored}:
            # Of equal offsets, the last to be stored was read for the most fields.
            own = (stored.get(partition, _UNREAD) for stored in by_reader)
            ordered = sorted(own, key=lambda one: (one.offset, one.at, one.source_id))
            low, high = ordered[0], ordered[-1]
            started = (one.offset for one in ordered if BEGINNING < one.offset < high.offset)
            ranges[partition] = OffsetRange(
                low.offset, high.offset, high.source_id, next(started, None)
            )
        return ranges

    def _turn(self) -> AbstractContextManager[None]:
        """One of this process's sources at a time."""
        return holding(self._one_batch, self.database.name)

    @contextmanager
    def _transaction(
        self, sources: Mapping[str, str]
    ) -> Iterator[tuple[Connection, dict[str, ModelBatch]]]:
        """For some models, each with the source that it reads."""
        with self._turn(), ExitStack() as stack:
            while any(map(self.background_step, set(sources.values()))):
                pass
            sources = {name: own for name, own in sources.items() if name not in self.stopped}
            for name in sources:
                stack.enter_context(self.runtimes[name].lock())
            connection, models = stack.enter_context(self.database.writing()), {}
            for name, source in sources.items():
                key, is_live = self._source_keys[name][source], source in self.live_sources
                models[name] = ModelBatch(
                    connection, self.runtimes[name], source, key, self.clock(), is_live=is_live
                )
            yield connection, models

    def _pass_time(self) -> None:
        """A transaction without events, for what falls due while the sources are quiet."""
        read = {
            name: source
            for source in sorted(self._caught_up)
            for name in self.models_of(source)
            if self._caught_up.issuperset(self.config[name].sources)
        }
        while due := {
            name: read[name] for name in sorted(read) if self.runtimes[name].is_overdue()
        }:
            with self._transaction(due) as (_, models):
                for model in models.values():
                    model.writer.pass_time()
                _fold(models)
                for model in models.values():
                    model.flush()
                if not any(model.writer.counts for model in models.values()):
                    return

    def _move_checkpoints(
        self, connection: Connection, source: str, batch: Batch, replayable: bool
    ) -> dict[str, dict[int, int]]:
        """Move each checkpoint that lies within the batch to its end. Returns the old offsets."""
        starts: dict[str, dict[int, int]] = {}
        end = Checkpoint(batch.end, batch.source_id, lag=batch.lag, at=self.clock())
        for name, reader in self.readers_of_source(source):
            checkpoints = Checkpoints(connection, reader)
            offset = checkpoints.offset(batch.partition)
            start = BEGINNING if offset is None else offset
            if not replayable and start > batch.start:
                raise WriteConflictError
            if not replayable or start == batch.start or batch.start < start < batch.end:
                checkpoints.compare_and_set(batch.partition, start, end)
                starts.setdefault(name, {})[reader] = start
        if not starts:
            raise WriteConflictError
        return starts

    def _runs(self, source: str, reads: Iterable[_Read]) -> Iterator[list[_Read]]:
        """Each turn of a model costs milliseconds, so small batches in a row share one."""
        runtimes = {name: self.runtimes[name] for name in self.models_of(source)}
        needs_partition = any(runtime.operator.needs_partition for runtime in runtimes.values())

        def shape(read: _Read) -> object:
            whole = {name: {runtime.id: read.batch.start} for name, runtime in runtimes.items()}
            is_plain = read.starts == whole and len(read.events) < _FEW_EVENTS
            is_posted = self.config.sources[source].url == HTTP
            return (
                read.events.shape if is_plain and not (needs_partition or is_posted) else object()
            )

        return (list(run) for _, run in groupby(reads, shape))

    def _advance_watermark(
        self,
        connection: Connection,
        name: str,
        source: str,
        backlog: Backlog | None,
        taken: ModelBatch | None,
    ) -> None:
        if not self.config.sources[source].time:
            return
        model = self.runtimes[name].id
        # Of two workers that finish their partitions together, the second must see the first's.
        StoredCounts(connection, model).lock()
        limit: int | None = NO_TIME
        if backlog is not None:
            stored = Checkpoints(connection, model).all() if backlog else {}
            ends = ((stored.get(partition, _UNREAD), end) for partition, end in backlog.items())
            behind = (reached.max_event_time for reached, end in ends if reached.offset < end)
            limit = min(behind, default=None)
        delay: int | tuple[Integers, Integers] | None = self.config.sources[source].fixed_delay
        if delay is None:
            delays, arrivals = taken.delays if taken else np.zeros((2, 0), np.int64)
            delay = (delays, arrivals) if self.follows else 0  # What has ended needs none.
        times, key = taken.times if taken else EventTimes(), self._source_keys[name][source]
        Watermarks(connection, model).advance(key, times, limit, delay, self.clock())

    def _register(self, names: Sequence[str]) -> None:
        self._source_keys |= register(self.database, [self.runtimes[name] for name in names])
        for name in names:
            self.stopped.pop(name, None)
        self._caught_up = set(self._pipes)
        self.assignment_epoch += 1
        self.refresh()
        for source in self._pipes:
            self.note_caught_up(source, alone=True)

    def _stored_states(self) -> dict[int, str]:
        with self.database.reading() as connection:
            return catalog.states(connection)

    def _follow(self, name: str, state: str) -> None:
        runtime = self.runtimes[name]
        readers_before = self.readers_of(name) if runtime.stored_state else None
        is_ours, runtime.stored_state = runtime.follow(state), state
        if is_ours and self.stopped.get(name) is SUPERSEDED:
            del self.stopped[name]
        elif not is_ours and name not in self.stopped:
            self.stopped[name] = SUPERSEDED
            if readers_before:
                log.error('"%s" has stopped. %s', name, SUPERSEDED)
        if self.readers_of(name) != readers_before:
            self.assignment_epoch += 1
            self._caught_up &= self._pipes

    def _readers_that_missed(
        self, connection: Connection, source: str, gap: Gap
    ) -> dict[tuple[str, int], int]:
        """Their offsets. One that had read the expired offsets has missed nothing."""
        stored = {
            (name, reader): checkpoint
            for name, reader in self.readers_of_source(source)
            if (checkpoint := Checkpoints(connection, reader).all().get(gap.partition))
        }
        any_before = any(one.offset < gap.next_offset for one in stored.values())
        return {
            reader: one.offset
            for reader, one in stored.items()
            if one.offset < gap.next_offset or not any_before or one.source_id != gap.source_id
        }


def _fold(models: Mapping[str, ModelBatch]) -> None:
    writers = {name: model.writer for name, model in models.items()}
    for writer in writers.values():
        writer.compare(writers)
        writer.fold()
