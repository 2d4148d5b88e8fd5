"""The one transaction that makes counting exact: checkpoints, facts, counts, rejects."""

import logging
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import cast

from stream_bayes.config import Config
from stream_bayes.engine.classifiers.batch import lock_exclusively, queue_predictions
from stream_bayes.engine.clock import Clock, microseconds_now
from stream_bayes.engine.experiments.backfills import finish_backfills
from stream_bayes.engine.experiments.recounts import recount_page
from stream_bayes.engine.group_limit import check_group_limit
from stream_bayes.engine.model_batch import ModelBatch
from stream_bayes.engine.registration import Registration, register_models
from stream_bayes.engine.replicas import followers_of
from stream_bayes.engine.tables import COUNTED, EVENTS
from stream_bayes.engine.upgrade import upgrade_models
from stream_bayes.events.events import read_events
from stream_bayes.models.experiment.counting.generations import MAIN_READER, Generations
from stream_bayes.models.operator import Replica, Replicated
from stream_bayes.sources.source import BEGINNING, Batch, OffsetRange
from stream_bayes.store import catalog
from stream_bayes.store.checkpoints import NO_TIME, Checkpoint, CheckpointMovedError, Checkpoints
from stream_bayes.store.connection import Connection
from stream_bayes.store.counts import StoredCounts
from stream_bayes.store.database import Database, holding
from stream_bayes.store.watermarks import Watermarks

log = logging.getLogger(__name__)

Backlog = Mapping[str, int]
NO_BACKLOG: Backlog = {}
_UNREAD = Checkpoint(BEGINNING, "")
_WAIT_SECONDS = 300
"""For another source's batch, or for a replica that is being loaded."""
SUPERSEDED = (
    "Another worker has since started with other settings for it, and the last to start decides. "
    "Restart this one with the same config."
)


class Committer:
    def __init__(self, config: Config, database: Database, clock: Clock = microseconds_now) -> None:
        self.config, self.database, self.clock = config, database, clock
        self._fields = {source: config.fields_of(source) for source in config.sources}
        self._used = {
            name: {use.field for use in config.fields_used_by(name)} for name in config.models
        }
        # A pipe and the library hold nothing that could be read again.
        self._pipes = {name for name, one in config.sources.items() if one.url == "-"}
        self.followers = followers_of(config)
        self._one_batch = threading.RLock()
        self.ids: dict[str, int] = {}
        self.registrations: dict[str, Registration] = {}
        self.stopped: dict[str, str] = {}
        """The models that no longer count, each with the reason."""
        self.generations: dict[str, Generations] = {}
        self._stored: dict[str, str] = {}
        """What each of the `generations` was decoded from."""
        with database.reading() as connection:
            self._locks_rows = connection.locks_rows
        upgrade_models(database, config, clock())
        self._register(list(config.models))

    def store_id(self) -> str:
        with self.database.reading() as connection:
            return catalog.store_id(connection)

    def refresh(self) -> None:
        """Take in what other processes did. If sources must rewind, `ids` is then a new object."""
        stored = self._stored_generations()
        if all(stored.get(one) == self._stored.get(name, "") for name, one in self.ids.items()):
            return None
        with holding(self._one_batch, self.database.name, _WAIT_SECONDS):
            stored = self._stored_generations()
            # After a reset, settings that were superseded must not come back.
            gone = (name for name, one in self.ids.items() if one not in stored)
            if reset := [name for name in gone if self.stopped.get(name) is not SUPERSEDED]:
                return self._register(reset)
            for name, rules in self.config.rules.items():
                if (text := stored.get(self.ids[name])) is None or text == self._stored.get(name):
                    continue
                before = self.readers_of(name) if name in self._stored else None
                self._stored[name], self.generations[name] = text, Generations.decode(text)
                if self.generations[name].settings != rules:
                    if self.stopped.setdefault(name, SUPERSEDED) is SUPERSEDED and before:
                        log.error('"%s" has stopped. %s', name, SUPERSEDED)
                elif self.stopped.get(name) is SUPERSEDED:
                    del self.stopped[name]
                if self.readers_of(name) != before:
                    self.ids = dict(self.ids)
                    self._caught_up &= self._pipes
        return None

    def recount_page(self, source: str) -> bool:
        """Go on with a recount that one of the source's models needs. False if none does."""
        for name in self.models_of(source):
            if (state := self.generations.get(name)) and state.needs_recount():
                with self.database.writing() as connection:
                    recount_page(connection, self.ids[name], self.clock())
                self.refresh()
                return True
        return False

    def note_caught_up(self, source: str, *, alone: bool) -> None:
        """All that a source held is read, by this worker `alone` or with others' help."""
        self._caught_up.add(source)
        for name in filter(self.generations.__contains__, self.models_of(source)):
            sources = self.config.models[name].sources
            if self.generations[name].backfilling() and self._caught_up.issuperset(sources):
                settings = (self.config.sources[one] for one in sources)
                shared = [str(one.location) for one in settings if one.topic and not alone]
                with self.database.writing() as connection:
                    finish_backfills(connection, self.ids[name], shared)
                self.refresh()

    def stop(self, name: str, reason: str) -> None:
        """Stop counting for this model until the next start. Its report says why."""
        self.stopped[name] = reason
        with self.database.writing() as connection:
            catalog.set_stopped(connection, name, reason)

    def models_of(self, source: str) -> list[str]:
        return [name for name in self.config.models_of(source) if name not in self.stopped]

    def readers_of(self, name: str) -> list[int]:
        """Whose checkpoints a model counts by: its own, and those of streams added later."""
        if name in self.stopped:
            return []
        streams = self.generations[name].in_use() if name in self.generations else ()
        return [self.ids[name], *sorted({stream.reader for stream in streams} - {MAIN_READER})]

    def readers_of_source(self, source: str) -> list[tuple[str, int]]:
        return [(name, one) for name in self.models_of(source) for one in self.readers_of(name)]

    def offset_ranges(self, source: str) -> dict[str, OffsetRange]:
        """Per partition, the lowest and highest offset committed by this source's models."""
        with self.database.reading() as connection:
            readers = [
                Checkpoints(connection, one).all() for _, one in self.readers_of_source(source)
            ]
        ranges = {}
        for partition in {partition for stored in readers for partition in stored}:
            ordered = sorted(stored.get(partition, _UNREAD) for stored in readers)
            low, high = ordered[0], ordered[-1]
            started = (one.offset for one in ordered if BEGINNING < one.offset < high.offset)
            ranges[partition] = OffsetRange(
                low.offset, high.offset, high.source_id, next(started, None)
            )
        return ranges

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
        events = read_events(batch.records, fields, settings)
        with holding(self._one_batch, self.database.name, _WAIT_SECONDS):
            while self.recount_page(source):
                pass
            with self._writing(source) as (connection, replicas):
                now, complete = self.clock(), set(self.models_of(source))
                unflushed: dict[str, ModelBatch] = {}
                for one in [*earlier, batch]:
                    decoded = events if one is batch else read_events(one.records, fields, settings)
                    starts = self._move_checkpoints(connection, source, one, now, replayable)
                    whole = (n for n, own in starts.items() if len(own) == len(self.readers_of(n)))
                    complete.intersection_update(whole)
                    for name, own in starts.items():
                        if (decoded.offsets >= min(own.values())).any():
                            place = self.config, name, self.registrations[name], source
                            following = ModelBatch(connection, *place, one, now)
                            if name in unflushed:
                                self._flush(connection, name, source, unflushed[name])
                                following.take_over_facts(unflushed[name])
                            state = replicas.get(name), self.generations.get(name)
                            used = self._used[name].intersection(fields)
                            following.process(decoded, own, used, *state)
                            unflushed[name] = following
                for model_batch in unflushed.values():
                    model_batch.fold_facts()
                for name in self.models_of(source):
                    if name in unflushed:
                        self._flush(connection, name, source, unflushed[name], backlog)
                    elif self.ids[name] in starts.get(name, ()):
                        self._advance_watermark(connection, name, source, NO_TIME, backlog)
                predictions = [record for one in unflushed.values() for record in one.predictions()]
                queue_predictions(connection, self.config, predictions)
            return [name for name in starts if name in complete]

    def commits_together(self, source: str) -> bool:
        """Whether several batches are better off in one transaction, and safe in it.

        They would take row locks out of order, and a replica would miss the earlier ones.
        """
        names = self.models_of(source)
        has_facts, has_replica = (
            set(names) & set(one) for one in (self.generations, self.followers)
        )
        return bool(has_facts) and not (has_replica or self._locks_rows)

    def events_behind_facts(self, source: str) -> int:
        """The most events that any experiment of the source has counted."""
        with self.database.reading() as connection:
            models = (self.ids[name] for name in self.models_of(source) if name in self.generations)
            counts = (StoredCounts(connection, model).plain(EVENTS) for model in models)
            return max((one.get(COUNTED, 0) for one in counts), default=0)

    def advance_watermarks(self, source: str, backlog: Backlog) -> None:
        """For when the backlog has changed, though no batch came."""
        if self.config.sources[source].time:
            with self.database.writing() as connection:
                for name in self.models_of(source):
                    self._advance_watermark(connection, name, source, NO_TIME, backlog)

    def _register(self, names: Sequence[str]) -> None:
        self.registrations |= register_models(self.database, self.config, names, self.clock())
        for name in names:
            self.stopped.pop(name, None)
            self._stored.pop(name, None)
        self._caught_up = set(self._pipes)
        self.ids = {name: registration.id for name, registration in self.registrations.items()}
        self.refresh()
        for source in list(self._caught_up):
            self.note_caught_up(source, alone=True)

    def _stored_generations(self) -> dict[int, str]:
        with self.database.reading() as connection:
            return {one.id: one.generations for one in catalog.records(connection).values()}

    def _flush(
        self,
        connection: Connection,
        name: str,
        source: str,
        batch: ModelBatch,
        backlog: Backlog | None = None,
    ) -> None:
        self._check_generations(connection, name)
        counts = StoredCounts(connection, self.ids[name])
        check_group_limit(self.config, name, counts, batch.flush())
        self._advance_watermark(connection, name, source, batch.newest, backlog)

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
            known = (
                (checkpoints.get(partition, _UNREAD), end) for partition, end in backlog.items()
            )
            limit = min(
                (one.max_event_time for one, end in known if one.offset < end), default=None
            )
        Watermarks(connection, number).advance(keys[source], newest, limit)

    @contextmanager
    def _writing(self, source: str) -> Iterator[tuple[Connection, dict[str, Replica]]]:
        """A transaction, and replicas that are up to date and unchanged until it ends."""
        names = [name for name in self.models_of(source) if name in self.followers]
        exclusive = [n for n in names if cast(Replicated, self.config.operator(n)).takes_turns]

        def synced(connection: Connection, name: str) -> Replica:
            return self.followers[name].sync(connection, catalog.records(connection).get(name))

        with ExitStack() as stack:
            replicas = {}
            for name in names:
                stack.enter_context(holding(self.followers[name].syncing, name, _WAIT_SECONDS))
                with self.database.reading() as snapshot:
                    replicas[name] = synced(snapshot, name)
            connection = stack.enter_context(self.database.writing())
            lock_exclusively(connection, (self.ids[name] for name in exclusive))
            for name in exclusive:  # Another worker may have committed since.
                shared = connection.locks_rows  # Else this is the store's only writer.
                with self.database.reading() if shared else nullcontext(connection) as snapshot:
                    replicas[name] = synced(snapshot, name)
            yield connection, replicas

    def _move_checkpoints(
        self, connection: Connection, source: str, batch: Batch, now: int, replayable: bool
    ) -> dict[str, dict[int, int]]:
        """Move each checkpoint that lies within the batch to its end. Returns the old offsets."""
        starts: dict[str, dict[int, int]] = {}
        end = Checkpoint(batch.end, batch.source_id, lag=batch.lag, at=now)
        for name, reader in self.readers_of_source(source):
            checkpoints = Checkpoints(connection, reader)
            offset = checkpoints.offset(batch.partition)
            start = BEGINNING if offset is None else offset
            if not replayable and start > batch.start:
                raise CheckpointMovedError
            if not replayable or start == batch.start or batch.start < start < batch.end:
                checkpoints.compare_and_set(batch.partition, start, end)
                starts.setdefault(name, {})[reader] = start
        if not starts:
            raise CheckpointMovedError
        return starts

    def _check_generations(self, connection: Connection, name: str) -> None:
        """Drop the batch if a recount, an erasure or other settings came while it was processed."""
        stored = self._stored.get(name)
        if stored and stored != catalog.generations_for_update(connection, self.ids[name]):
            raise CheckpointMovedError
