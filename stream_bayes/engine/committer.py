"""The one transaction that makes counting exact: checkpoints, per-key state, counts, rejects."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager

import polars as pl

from stream_bayes.config import Config
from stream_bayes.engine.deltas import apply_delta
from stream_bayes.engine.model_batch import ModelBatch
from stream_bayes.engine.registration import GAPS, register_models
from stream_bayes.engine.replicas import followers_of
from stream_bayes.engine.upgrade import upgrade_models
from stream_bayes.errors import LimitError
from stream_bayes.events.events import read_events
from stream_bayes.models.operator import Limited, Replica
from stream_bayes.sources.source import BEGINNING, Batch, Gap, OffsetRange
from stream_bayes.store import catalog
from stream_bayes.store.checkpoints import NO_TIME, Checkpoint, CheckpointMovedError, Checkpoints
from stream_bayes.store.connection import Connection
from stream_bayes.store.counts import StoredCounts
from stream_bayes.store.database import Database
from stream_bayes.store.watermarks import Watermarks

Clock = Callable[[], int]
Backlog = Mapping[str, int]
NO_BACKLOG: Backlog = {}
_UNREAD = Checkpoint(BEGINNING, "")


def microseconds_now() -> int:
    return time.time_ns() // 1_000


class ModelFullError(LimitError):
    """A batch would take a model past `max_groups`."""

    def __init__(self, model: str, message: str) -> None:
        super().__init__(message)
        self.model = model


class Committer:
    def __init__(self, config: Config, database: Database, clock: Clock = microseconds_now) -> None:
        self.config, self.database, self.clock = config, database, clock
        upgrade_models(database, config)
        self._open()
        self._fields = {source: config.fields_of(source) for source in config.sources}
        self._used = {
            name: {use.field for use in config.fields_used_by(name)} for name in config.models
        }
        self.followers = followers_of(config)
        self._most_keys: dict[int, int] = {}
        self._one_batch = threading.Lock()

    def store_id(self) -> str:
        with self.database.reading() as connection:
            return catalog.store_id(connection)

    def notice_resets(self) -> None:
        """If a model was reset from outside, start it afresh: `ids` is then a new object."""
        with self.database.reading() as connection:
            stored = {entry.id for entry in catalog.records(connection).values()}
        if not stored.issuperset(self.ids.values()):
            with self._one_batch:
                self._open()

    def stop(self, name: str, reason: str) -> None:
        """Stop counting for this model until the next start. Its report says why."""
        self.stopped[name] = reason
        with self.database.writing() as connection:
            catalog.set_stopped(connection, name, reason)

    def models_of(self, source: str) -> list[str]:
        return [name for name in self.config.models_of(source) if name not in self.stopped]

    def offset_ranges(self, source: str) -> dict[str, OffsetRange]:
        """Per partition, the lowest and highest offset committed by this source's models."""
        with self.database.reading() as connection:
            models = [
                Checkpoints(connection, self.ids[name]).all() for name in self.models_of(source)
            ]
        offset_ranges = {}
        for partition in {partition for checkpoints in models for partition in checkpoints}:
            stored_checkpoints = sorted(
                checkpoints.get(partition, _UNREAD) for checkpoints in models
            )
            first, last = stored_checkpoints[-1], stored_checkpoints[0]
            behind = (
                one.offset for one in stored_checkpoints if BEGINNING < one.offset < first.offset
            )
            offset_ranges[partition] = OffsetRange(
                last.offset, first.offset, first.source_id, next(behind, None)
            )
        return offset_ranges

    def commit(self, source: str, batch: Batch, backlog: Backlog | None = NO_BACKLOG) -> list[str]:
        """Count a batch for the models whose checkpoints lie within it, and return their names.

        Their watermarks move as far as the source's `backlog` allows. With None they stay.
        """
        events = read_events(batch.records, self._fields[source], self.config.sources[source])
        is_labels = source not in self.config.event_sources
        with (
            self._one_batch,
            self._replicas(source) as replicas,
            self.database.writing() as connection,
        ):
            now = self.clock()
            starts = self._move_checkpoints(connection, source, batch, now)
            batches = {}
            for name, start in starts.items():
                if (unread := events.offsets >= start).any():
                    operator = self.config.operator(name)
                    batches[name] = ModelBatch(connection, self.registrations[name], operator, now)
                    fields = self._used[name].intersection(self._fields[source])
                    batches[name].process(
                        events, unread, source, fields, replicas.get(name), is_labels
                    )
            for name in starts:
                if model_batch := batches.get(name):
                    self._check_group_limit(connection, name, model_batch.flush(batch))
                newest = model_batch.newest if model_batch else NO_TIME
                self._advance_watermark(connection, name, source, newest, backlog)
        return list(starts)

    def advance_watermarks(self, source: str, backlog: Backlog) -> None:
        """For when the backlog has changed, though no batch came."""
        if self.config.sources[source].time:
            with self.database.writing() as connection:
                for name in self.models_of(source):
                    self._advance_watermark(connection, name, source, NO_TIME, backlog)

    def accept_gap(self, source: str, gap: Gap) -> None:
        """Move past events that are gone for good. Reports say so from then on."""
        with self.database.writing() as connection:
            stored = {
                name: Checkpoints(connection, self.ids[name]) for name in self.models_of(source)
            }
            stored_checkpoints = {
                name: checkpoint
                for name, checkpoints in stored.items()
                if (checkpoint := checkpoints.all().get(gap.partition))
            }
            # A model that had read the expired offsets has missed nothing.
            before = [
                name
                for name, checkpoint in stored_checkpoints.items()
                if checkpoint.offset < gap.resume
            ]
            hit = [
                name
                for name, checkpoint in stored_checkpoints.items()
                if name in before or not before or checkpoint.source_id != gap.source_id
            ]
            beyond = Checkpoint(gap.resume, gap.source_id, at=self.clock())
            for name in hit:
                stored[name].compare_and_set(gap.partition, stored_checkpoints[name].offset, beyond)
            for name in hit:
                counts = StoredCounts(connection, self.ids[name])
                apply_delta(counts, {}, beyond.at, replicated=name in self.followers)
                counts.add_plain(GAPS, {gap.description: 1})

    def _open(self) -> None:
        self.registrations = register_models(self.database, self.config)
        self.stopped: dict[str, str] = {}
        """The models that no longer count, each with the reason."""
        self.ids = {name: registration.id for name, registration in self.registrations.items()}

    def _advance_watermark(
        self, connection: Connection, name: str, source: str, newest: int, backlog: Backlog | None
    ) -> None:
        if not self.config.sources[source].time:
            return
        number, keys = self.registrations[name]
        # Of two workers that finish their partitions together, the second must see the first's.
        StoredCounts(connection, number).lock()
        limit: int | None = NO_TIME
        if backlog is not None:
            checkpoints = Checkpoints(connection, number).all() if backlog else {}
            stored_checkpoints = (
                (checkpoints.get(partition, _UNREAD), end) for partition, end in backlog.items()
            )
            limit = min(
                (
                    checkpoint.max_event_time
                    for checkpoint, end in stored_checkpoints
                    if checkpoint.offset < end
                ),
                default=None,
            )
        Watermarks(connection, number).advance(keys[source], newest, limit)

    @contextmanager
    def _replicas(self, source: str) -> Iterator[dict[str, Replica]]:
        """Up to date, and unchanged until the batch is committed."""
        with ExitStack() as stack:
            replicas = {}
            for name in filter(self.followers.__contains__, self.models_of(source)):
                follower = self.followers[name]
                stack.enter_context(follower.syncing)
                with self.database.reading() as connection:
                    replicas[name] = follower.sync(
                        connection, catalog.records(connection).get(name)
                    )
            yield replicas

    def _move_checkpoints(
        self, connection: Connection, source: str, batch: Batch, now: int
    ) -> dict[str, int]:
        """Move each checkpoint that lies within the batch to its end. Returns the old offsets."""
        starts = {}
        end = Checkpoint(batch.end, batch.source_id, lag=batch.lag, at=now)
        for name in self.models_of(source):
            checkpoints = Checkpoints(connection, self.ids[name])
            offset = checkpoints.offset(batch.partition)
            start = BEGINNING if offset is None else offset
            if start == batch.start or batch.start < start < batch.end:
                checkpoints.compare_and_set(batch.partition, start, end)
                starts[name] = start
        if not starts:
            raise CheckpointMovedError
        return starts

    def _check_group_limit(
        self, connection: Connection, name: str, added: Mapping[str, pl.DataFrame]
    ) -> None:
        operator, number = self.config.operator(name), self.ids[name]
        if not isinstance(operator, Limited) or (limit := operator.group_limit).table not in added:
            return
        # Counting the keys reads them all, so it waits until there could be too many.
        most = self._most_keys.get(number, limit.most) + len(added[limit.table])
        if most > limit.most:
            most = StoredCounts(connection, number).size(limit.table)
        if most > limit.most:
            raise ModelFullError(
                name,
                f"{self.config.place_of(name, 'max_groups')}: more than {limit.most:,} "
                f"{limit.advice}, or raise this limit.",
            )
        self._most_keys[number] = most
