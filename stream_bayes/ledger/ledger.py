"""The one transaction that makes counting exact: positions, per-key state, counts, rejects."""

import threading
import time
from collections.abc import Callable, Mapping

import polars as pl

from stream_bayes.config import Config
from stream_bayes.errors import LimitError
from stream_bayes.events.events import read_events
from stream_bayes.ledger.accounts import GAPS, open_accounts
from stream_bayes.ledger.entry import Entry
from stream_bayes.ledger.mirrors import MirrorKeeper
from stream_bayes.ledger.posting import post
from stream_bayes.ledger.upgrade import upgrade_models
from stream_bayes.models.model import Mirror
from stream_bayes.sources.source import BEGINNING, Batch, Bookmark, Gap
from stream_bayes.store import catalog
from stream_bayes.store.connection import Connection
from stream_bayes.store.counts import StoredCounts
from stream_bayes.store.database import Database
from stream_bayes.store.positions import NO_TIME, Position, PositionMovedError, Positions
from stream_bayes.store.watermarks import Watermarks

Clock = Callable[[], int]
Backlog = Mapping[str, int]
NO_BACKLOG: Backlog = {}
_UNREAD = Position(BEGINNING, "")


def microseconds_now() -> int:
    return time.time_ns() // 1_000


class ModelFullError(LimitError):
    """A batch would take a model past its cap."""

    def __init__(self, model: str, message: str) -> None:
        super().__init__(message)
        self.model = model


class Ledger:
    def __init__(self, config: Config, database: Database, clock: Clock = microseconds_now) -> None:
        self.config, self.database, self.clock = config, database, clock
        upgrade_models(database, config)
        self._open()
        self._fields = {source: config.fields_of(source) for source in config.sources}
        self._used = {
            name: {use.field for use in config.fields_used_by(name)} for name in config.models
        }
        self._keepers = {
            name: MirrorKeeper(model)
            for name, (model, _) in config.models.items()
            if model._mirror() is not None
        }
        self._most_keys: dict[int, int] = {}
        self._one_batch = threading.Lock()

    def store_id(self) -> str:
        with self.database.reading() as connection:
            return catalog.store_id(connection)

    def notice_resets(self) -> None:
        """If a model was reset from outside, start it afresh: `ids` is then a new object."""
        with self.database.reading() as connection:
            stored = {entry.id for entry in catalog.entries(connection).values()}
        if not stored.issuperset(self.ids.values()):
            with self._one_batch:
                self._open()

    def stop(self, name: str, reason: str) -> None:
        """Batches pass this model by until the next start, and its report says why."""
        self.stopped[name] = reason
        with self.database.writing() as connection:
            catalog.set_stopped(connection, name, reason)

    def models_of(self, source: str) -> list[str]:
        return [name for name in self.config.models_of(source) if name not in self.stopped]

    def bookmarks(self, source: str) -> dict[str, Bookmark]:
        """Where the source's models stand: `resume` for the last of them, `furthest` the first."""
        with self.database.reading() as connection:
            models = [
                Positions(connection, self.ids[name]).all() for name in self.models_of(source)
            ]
        bookmarks = {}
        for partition in {partition for positions in models for partition in positions}:
            places = sorted(positions.get(partition, _UNREAD) for positions in models)
            first, last = places[-1], places[0]
            behind = (one.reached for one in places if BEGINNING < one.reached < first.reached)
            bookmarks[partition] = Bookmark(
                last.reached, first.reached, first.mark, next(behind, None)
            )
        return bookmarks

    def commit(self, source: str, batch: Batch, backlog: Backlog | None = NO_BACKLOG) -> list[str]:
        """Count a batch for the models that stand within it, and name them.

        Their watermarks move as far as the source's `backlog` allows. With None they stay.
        """
        events = read_events(batch.records, self._fields[source], self.config.sources[source])
        with self._one_batch:
            mirrors = self._mirrors(source)
            with self.database.writing() as connection:
                now = self.clock()
                starts = self._move_positions(connection, source, batch, now)
                entries = {}
                for name, start in starts.items():
                    if (unread := events.offsets >= start).any():
                        model = self.config.model(name)
                        entries[name] = Entry(connection, self.opened[name], model, now)
                        fields = self._used[name].intersection(self._fields[source])
                        entries[name].tally(events, unread, source, fields, mirrors.get(name))
                for name in starts:
                    if entry := entries.get(name):
                        self._check_cap(connection, name, entry.write(batch))
                    newest = entry.newest if entry else NO_TIME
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
                name: Positions(connection, self.ids[name]) for name in self.models_of(source)
            }
            places = {
                name: place
                for name, positions in stored.items()
                if (place := positions.all().get(gap.partition))
            }
            # A model that is past a stretch that expired has missed nothing.
            before = [name for name, place in places.items() if place.reached < gap.resume]
            hit = [
                name
                for name, place in places.items()
                if name in before or not before or place.mark != gap.mark
            ]
            beyond = Position(gap.resume, gap.mark, at=self.clock())
            for name in hit:
                stored[name].compare_and_set(gap.partition, places[name].reached, beyond)
            for name in hit:
                counts = StoredCounts(connection, self.ids[name])
                post(counts, {}, beyond.at, mirrored=name in self._keepers)
                counts.add_plain(GAPS, {gap.description: 1})

    def _open(self) -> None:
        self.opened = open_accounts(self.database, self.config)
        self.stopped: dict[str, str] = {}
        """The models that batches pass by, each with the reason."""
        self.ids = {name: opened.id for name, opened in self.opened.items()}

    def _advance_watermark(
        self, connection: Connection, name: str, source: str, newest: int, backlog: Backlog | None
    ) -> None:
        if not self.config.sources[source].time:
            return
        number, keys = self.opened[name]
        # Of two workers that finish their partitions together, the second must see the first's.
        StoredCounts(connection, number).lock()
        limit: int | None = NO_TIME
        if backlog is not None:
            positions = Positions(connection, number).all() if backlog else {}
            places = (
                (positions.get(partition, _UNREAD), end) for partition, end in backlog.items()
            )
            limit = min(
                (place.newest for place, end in places if place.reached < end), default=None
            )
        Watermarks(connection, number).advance(keys[source], newest, limit)

    def _mirrors(self, source: str) -> dict[str, Mirror]:
        names = [name for name in self.models_of(source) if name in self._keepers]
        if not names:
            return {}
        with self.database.reading() as connection:
            entries = catalog.entries(connection)
            return {name: self._keepers[name].sync(connection, entries.get(name)) for name in names}

    def _move_positions(
        self, connection: Connection, source: str, batch: Batch, now: int
    ) -> dict[str, int]:
        """Take the batch for each model that stands within it, and give where that one stood."""
        starts = {}
        end = Position(batch.end, batch.mark, lag=batch.lag, at=now)
        for name in self.models_of(source):
            positions = Positions(connection, self.ids[name])
            reached = positions.reached(batch.partition)
            start = BEGINNING if reached is None else reached
            if start == batch.start or batch.start < start < batch.end:
                positions.compare_and_set(batch.partition, start, end)
                starts[name] = start
        if not starts:
            raise PositionMovedError
        return starts

    def _check_cap(
        self, connection: Connection, name: str, added: Mapping[str, pl.DataFrame]
    ) -> None:
        cap, number = self.config.model(name)._cap(), self.ids[name]
        if cap is None or cap.table not in added:
            return
        # Counting the keys reads them all, so it waits until there could be too many.
        most = self._most_keys.get(number, cap.most) + len(added[cap.table])
        if most > cap.most:
            most = StoredCounts(connection, number).size(cap.table)
        if most > cap.most:
            raise ModelFullError(
                name,
                f"{self.config.place_of(name, 'max_groups')}: more than {cap.most:,} "
                f"{cap.advice}, or raise this limit.",
            )
        self._most_keys[number] = most
