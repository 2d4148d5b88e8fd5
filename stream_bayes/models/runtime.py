"""The seam between a kind of model and the engine, which calls these hooks and knows no kind.

A kind's runtime is its only file that uses the store. Every hook has a default.
"""

import json
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import polars as pl

from stream_bayes.errors import ConfigError
from stream_bayes.events.events import Events
from stream_bayes.events.records import Mask, Rejection
from stream_bayes.models.binding import BoundModel, Stored
from stream_bayes.models.operator import BatchContext, Mistake, Operator, ReportOptions, State
from stream_bayes.models.person import IdFields, Person
from stream_bayes.report import Curve, Group, ModelReport
from stream_bayes.selection import (
    ALL_ROWS,
    InapplicableError,
    Lookback,
    PeriodSelection,
    RowSelection,
    selected,
)
from stream_bayes.settings import MICROSECONDS, setting_named
from stream_bayes.sources.source import Gap
from stream_bayes.stats.priors import Prior, parse_prior
from stream_bayes.store import catalog
from stream_bayes.store.catalog import NO_RECORD, ModelRecord
from stream_bayes.store.checkpoints import NO_TIME, Checkpoints
from stream_bayes.store.connection import Connection
from stream_bayes.store.counts import StoredCounts
from stream_bayes.store.database import Database
from stream_bayes.store.outbox import Record
from stream_bayes.store.snapshot import Counts
from stream_bayes.store.watermarks import Watermarks
from stream_bayes.waiting import Clock, not_ahead

_TAKEN_BY = {"prior": "rates and experiments", "period": "rates"}
_Operator = TypeVar("_Operator", bound=Operator)


class Query(NamedTuple):
    """What a reader asks for."""

    prior: Prior | None = None
    """To try in place of the model's own."""
    lookback: Lookback | None = None
    rows: RowSelection = ALL_ROWS
    """The least that must be computed."""


class Snapshot(NamedTuple):
    """One model, as one read transaction sees it."""

    connection: Connection
    record: ModelRecord
    counts: Counts
    options: ReportOptions
    version: object
    """Equal for two snapshots that must give the same figures."""


class View(NamedTuple):
    """A snapshot's figures. It outlives the transaction."""

    report: ModelReport
    choose: Callable[[Any, RowSelection], ModelReport] = selected
    """From the report, the one that has the chosen rows."""
    states: Callable[[], Iterable[State]] = tuple


class Writer:
    """One model's part of one transaction. The engine calls its methods in this order."""

    keeps_changelog: ClassVar[bool] = False
    """Whether replicas follow the model's counts."""

    def __init__(self, operator: Operator) -> None:
        self._count = operator.count
        self.counts: list[Mapping[str, pl.DataFrame]] = []
        """The signed counts that the engine is to add."""

    def skipped(self, events: Events, valid: Mask, context: BatchContext) -> Mask:
        """Those of the valid events that the stored state says to pass over."""
        return valid & False

    def pass_over(self, reader: int, events: Events, unused: Mask, context: BatchContext) -> None:
        """Note the events that are new to a reader, but were rejected or skipped."""

    def apply(self, events: Events, context: BatchContext) -> Sequence[Rejection]:
        """Count events that are valid and no duplicates. Gives those that it refuses after all."""
        self.counts.append(self._count(events, context))
        return ()

    def wanted_by(self, reader: int, start: int, events: Events, context: BatchContext) -> Mask:
        """The events that a backfill, which is at offset `start`, has come for."""
        raise NotImplementedError

    def backfill(self, reader: int, events: Events, context: BatchContext) -> None:
        raise NotImplementedError

    def pass_time(self) -> None:
        """In place of events: count what the watermark or the clock has made due."""

    def compare(self, others: Mapping[str, "Writer"]) -> None:
        """Once every model of the transaction has taken its events."""

    def fold(self) -> None:
        """Once every model has locked its event ids."""

    def flush(self) -> None:
        """Under the model's lock, once its counts are added."""

    def predictions(self) -> Sequence[Record]:
        """For the destinations that take them."""
        return ()


class Runtime(Generic[_Operator]):
    """One model in one process, which its committer and its reporter share."""

    refuses: Mapping[str, str] = {
        "prior": "this kind of model has no prior to try",
        "period": "this kind of model has no figures by period",
    }
    """The parts of a query that it doesn't support, each with the reason."""
    needs_own_transaction: ClassVar[bool] = False
    """Whether a batch must be committed before the model can take the next."""
    announces = False
    """Whether its views have states. They are then computed regularly, unasked."""
    announcing_share = 0.05
    """Of a worker's time, what that may take."""

    def __init__(self, model: BoundModel, operator: _Operator, database: Database, clock: Clock):
        self.model, self.operator, self.database, self.clock = model, operator, database, clock
        self.id = NO_RECORD.id
        """Its number in the store, once it is registered there."""
        self.stored_state = ""
        """The `state` of its record, as last followed. A batch is dropped if that has changed."""
        self.following = False
        """Whether windows end now, and not at the newest event."""
        self.reporting = threading.Lock()

    # Opening

    @classmethod
    def upgrade(
        cls, connection: Connection, name: str, model: int, settings: dict[str, Any], now: int
    ) -> None:
        """Bring what format 1 stored up to date, its fingerprint's `settings` included."""

    def open(self, connection: Connection, model: int) -> None:
        """Under the catalog's lock, when a worker registers the model with this number."""

    def follow(self, state: str) -> bool:
        """Take in a new stored state. False if it is of another worker's settings."""
        return True

    def record(self, connection: Connection) -> ModelRecord:
        """NO_RECORD if it has yet to count anything under these settings."""
        name, path = self.model.name, self.model.path
        record = catalog.records(connection).get(name, NO_RECORD)
        if not record.id or not (change := next(self.model.changes(record.settings), None)):
            return record
        if not StoredCounts(connection, record.id).events():
            return NO_RECORD
        setting, was, now = change
        way_out = "give the model a new name" if path else "use another store"
        raise ConfigError(
            f'{self.model.place_of(setting)}: "{name}" was counted with {setting} {_shown(was)}, '
            f"and now has it {_shown(now)}. Change it back, {way_out}, or count afresh after "
            f"`stream-bayes reset {path or 'STORE'} {name}`."
        )

    # Counting

    def readers(self) -> list[int]:
        """The ids that its checkpoints are stored under: its own, and one for each backfill."""
        return [self.id]

    def lock(self) -> AbstractContextManager[object]:
        """Held in this process from before a batch's transaction until after it."""
        return nullcontext()

    def writer(self, connection: Connection) -> Writer:
        """At the start of a batch's transaction, before any checkpoint is locked."""
        return Writer(self.operator)

    def background_step(self) -> bool:
        """Do one short transaction of the work that must come before batches. False if none."""
        return False

    def is_overdue(self) -> bool:
        """Whether its writer has something to count in `pass_time`. Its sources are all read."""
        return False

    def is_backfilling(self) -> bool:
        return False

    def finish_backfills(self, shared_topics: Sequence[str]) -> None:
        """Its sources are read. Other workers may still be reading some of the topics."""

    def restart_backfill(self, connection: Connection, reader: int, gap: Gap) -> bool:
        """False unless this reader can go on past a gap without the model missing anything."""
        return False

    # Maintaining

    def compact(self, connection: Connection, counts: StoredCounts) -> None:
        """Drop what nothing will read again. The model is locked."""

    def expire(self, horizon: int) -> bool:
        """Forget what it keeps from before a time. False if its event ids must stay for now."""
        return True

    @classmethod
    def id_fields(cls, stored: Stored) -> IdFields:
        """The fields by which a model with this fingerprint tells people apart."""
        return {}

    @classmethod
    def ids_of(cls, connection: Connection, record: ModelRecord, unit: str) -> list[str]:
        """All ids of whoever has this one, if the model knows them. They are about to be erased."""
        return []

    @classmethod
    def erase(
        cls, database: Database, name: str, record: ModelRecord, person: Person, now: int
    ) -> int:
        """Returns how many facts went. It goes by the record, since a config may lack the model."""
        return 0

    # Reporting

    def query(self, prior: str | None, rows: RowSelection, period: PeriodSelection) -> Query:
        """Raises InapplicableError for a part that it doesn't support."""
        asked = [("prior", "prior")] if prior is not None else []
        asked += [("period", setting) for setting, value in vars(period).items() if value]
        for part, setting in asked:
            if why := self.refuses.get(part):
                raise InapplicableError(
                    f"{setting}: it is only for {_TAKEN_BY[part]}, as {why}.", why
                )
        with setting_named("prior"):
            tried = None if prior is None else parse_prior(str(prior))
        return Query(tried, period.parsed(self.model.parse_time, timed=self.model.timed))

    def report_end(self, connection: Connection, model: int, watermarks: list[int]) -> int | None:
        """Where its windows end, if that is neither now nor the newest event."""
        return None

    @contextmanager
    def snapshot(self, prior: Prior | None = None) -> Iterator[Snapshot]:
        model, as_of = self.model, self.model.as_of
        with self.database.reading() as connection:
            record, now = self.record(connection), self.clock()
            newest = not_ahead(Checkpoints(connection, record.id).max_event_time(), now)
            newest = (
                now if newest == NO_TIME else Watermarks(connection, record.id).reference(newest)
            )
            watermarks: dict[str, int | None] = {}
            if model.timed:
                stored = Watermarks(connection, record.id).all()
                for source, key in model.source_keys(record.settings).items():
                    if source not in model.label_inboxes:
                        watermark = not_ahead(stored[key], now) if key in stored else None
                        watermarks[key] = watermark if as_of is None else as_of
            if (end := as_of) is None:
                known = [one for one in watermarks.values() if one is not None]
                end = self.report_end(connection, record.id, known)
            if end is None:
                end = now if self.following else newest
            second = end // MICROSECONDS if self.operator.moves_with_time else None
            yield Snapshot(
                connection,
                record,
                Counts(connection, record.id, newest),
                ReportOptions(model.name, end, watermarks, prior),
                version=(record, second, *watermarks.values()),
            )

    def view(self, snapshot: Snapshot, query: Query) -> View:
        """The engine adds what every kind reports, such as its rejects."""
        return View(self.operator.report_type())

    def history(self, snapshot: Snapshot, query: Query, groups: Sequence[Group]) -> list[Curve]:
        """The figures of these report rows over time."""
        return []

    def mistakes(self, snapshot: Snapshot) -> list[Mistake]:
        """What the counts and the rejects suggest was mistyped. It fails a read to the end."""
        return []

    def refresh(self) -> None:
        """Bring what it answers from memory up to date."""

    def note_if_quiet(self) -> None:
        """For a worker that follows the model's sources, and has read all that they hold."""


def _shown(value: Any) -> str:
    if isinstance(value, bool) or value is None:
        return "set" if value else "unset"
    plain = value[0] if isinstance(value, list) and len(value) == 1 else value
    return f"= {json.dumps(plain, ensure_ascii=False)}"
