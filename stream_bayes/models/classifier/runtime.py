"""A classifier in a store: its replica in memory, its log of events, and taking labels back."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import msgspec
import polars as pl

from stream_bayes.errors import ConfigError
from stream_bayes.models.binding import BoundModel, Stored
from stream_bayes.models.classifier import event_log, labels, report, writing
from stream_bayes.models.classifier.features import name_read
from stream_bayes.models.classifier.operator import ClassifierOperator
from stream_bayes.models.classifier.prediction import Prediction, Predictor
from stream_bayes.models.classifier.replica import (
    CLASSES,
    OUTCOMES,
    SCORES,
    ClassifierReplica,
    class_of,
    migration,
)
from stream_bayes.models.classifier.schema import Values
from stream_bayes.models.classifier.scoring import expiry
from stream_bayes.models.classifier.settings import DROPPED, FEATURE_KINDS, Lineage
from stream_bayes.models.keys import group_key
from stream_bayes.models.person import IdFields, Person, event_id_fields, is_unique
from stream_bayes.models.runtime import Query, Runtime, Snapshot, View, Writer
from stream_bayes.report import Curve, Group
from stream_bayes.settings import EARLIEST, parse_duration, setting_named
from stream_bayes.store import catalog
from stream_bayes.store.catalog import NO_RECORD, ModelRecord
from stream_bayes.store.checkpoints import Checkpoints
from stream_bayes.store.connection import Connection
from stream_bayes.store.counts import StoredCounts, summed_changes
from stream_bayes.store.database import Database
from stream_bayes.store.event_log import EventLog
from stream_bayes.store.keyed import KEYS, States
from stream_bayes.store.rewriting import Rewrite, rewritten
from stream_bayes.waiting import Clock, holding


class ClassifierRuntime(Runtime[ClassifierOperator]):
    """Its `reporting` lock guards the replica: hold it from before the snapshot that it follows."""

    refuses: Mapping[str, str] = {
        "prior": "a classifier's prior is its `smoothing`",
        "period": "a classifier has no figures by period",
    }
    needs_own_transaction = announces = True  # The replica would miss an earlier batch.

    def __init__(
        self, model: BoundModel, operator: ClassifierOperator, database: Database, clock: Clock
    ):
        super().__init__(model, operator, database, clock)
        self.replica = ClassifierReplica(operator.schema)
        self._predictor: Predictor | None = None
        self._followed: ModelRecord | None = None
        self._changing = threading.Lock()
        """Held only while the replica's arrays change, so a prediction waits for little."""

    @classmethod
    def upgrade(
        cls, connection: Connection, name: str, model: int, settings: dict[str, Any], now: int
    ) -> None:
        """Format 1 kept no log, so all that it has learned is its snapshot."""
        counts = StoredCounts(connection, model)
        last = Checkpoints(connection, model).max_event_time() if settings["time"] else now
        spans = {class_of(key): (EARLIEST, last) for key in counts.counters(CLASSES)}
        packed = {
            name: event_log.PackedTable.of(rows)
            for name, rows in event_log.added(event_log.tables_in(counts), {}).items()
        }
        EventLog(connection, model).revise(event_log.ModelSnapshot(packed, spans).encode())

    @contextmanager
    def lock(self) -> Iterator[None]:
        with holding(self.reporting, self.model.name):
            with self.database.reading() as connection:
                self._follow_changelog(connection, self.record(connection))
            yield

    def record(self, connection: Connection) -> ModelRecord:
        """The fingerprint keeps the features that it began with. Its lineage has the changes."""
        stored = catalog.records(connection).get(self.model.name)
        if stored and not self.operator.settings.pairs:
            first, own = stored.settings["model"], self.operator.fingerprint
            own = {name: value for name, value in own.items() if name not in FEATURE_KINDS}
            self.operator.fingerprint = own | {k: first[k] for k in FEATURE_KINDS if k in first}
        return super().record(connection)

    def open(self, connection: Connection, model: int) -> None:
        """Drop the counts of features that are gone, and move those of renamed classes."""
        record, operator = catalog.records(connection)[self.model.name], self.operator
        before = _lineage_of(record)
        with setting_named(self.model.place_of(""), joint=""):
            operator.adopt(operator.lineage_after(before))
        state = msgspec.json.encode(operator.lineage).decode()
        if state == record.state:
            return
        writing.lock_exclusively(connection, model)
        if not (operator.lineage.has_default and before.has_default):
            States(connection, model, writing.WAITING).clear()
            keys = writing.KeyStates(connection, model)
            for page in keys.states.pages() if operator.lineage.has_default else ():
                keys.note_waiting({}, labels.decoded(page))
        catalog.set_state(connection, model, state)
        counts = StoredCounts(connection, model)
        if change := migration(counts.totals, operator.lineage):
            counts.apply(change, logged=True)
            marker = event_log.Block.of(operator, pl.DataFrame(), {}, self.model.timed)
            EventLog(connection, model).append(EARLIEST, marker.encode())

    def follow(self, state: str) -> bool:
        stored = msgspec.json.decode(state, type=Lineage)
        try:
            return self.operator.lineage_after(stored) == stored
        except ConfigError:
            return False

    def is_overdue(self) -> bool:
        if self.operator.default_label is None:
            return False
        with self.database.reading() as connection:
            horizon = writing.reached_by_all(connection, self) - self.operator.label_within
            return bool(len(writing.KeyStates(connection, self.id).waiting(horizon, most=1)))

    def writer(self, connection: Connection) -> Writer:
        if self.operator.needs_exclusive_lock:
            writing.lock_exclusively(connection, self.id)
            # Another worker may have committed since. Without row locks, this is the only writer.
            reading: AbstractContextManager[Connection] = nullcontext(connection)
            with self.database.reading() if connection.locks_rows else reading as snapshot:
                self._follow_changelog(snapshot, self.record(snapshot))
        return writing.Learner(connection, self, self.replica)

    def compact(self, connection: Connection, counts: StoredCounts) -> None:
        if change := expiry(counts.totals):
            counts.apply(change, logged=True)

    def expire(self, horizon: int) -> bool:
        """The log's old blocks are learned into its snapshot, and old keys stop waiting."""
        if self.is_overdue():  # No key may go before it has had its default label.
            return False
        rewrite = Rewrite(self.database, self.id)
        with self.database.reading() as connection:
            log = EventLog(connection, self.id)
            last = log.last_before(horizon)
            stored = log.snapshot() if last else b""
        if last:
            replay = event_log.Replay(event_log.ModelSnapshot.decode(stored))
            for page in writing.pages(rewrite, through=last):
                replay.learn(event_log.Block.decode(one.block) for one in page)
            snapshot = replay.snapshot().encode()
            with self.database.writing() as connection:
                rewrite.check(connection)
                EventLog(connection, self.id).drop_through(last)
                EventLog(connection, self.id).revise(snapshot)
        if self.operator.key:
            Rewrite(self.database, self.id).expire(
                self.id, KEYS, horizon, lambda gone: {OUTCOMES: labels.expired(gone)}
            )
        return True

    @classmethod
    def id_fields(cls, stored: Stored) -> IdFields:
        return dict.fromkeys(stored["model"].get("key", ()))

    @classmethod
    def ids_of(cls, connection: Connection, record: ModelRecord, unit: str) -> list[str]:
        keys = States(connection, record.id, KEYS).get(pl.Series([group_key([unit])]))
        return [unit] if len(keys) else []

    @classmethod
    def erase(
        cls, database: Database, name: str, record: ModelRecord, person: Person, now: int
    ) -> int:
        """Unlearn and forget the person's events."""
        settings = record.settings["model"]
        lineage = _lineage_of(record)
        tables = [(str(number), *table) for number, table in enumerate(lineage.tables)]
        fields = [
            (column, field) for column, kind, field in tables if kind in ("category", DROPPED)
        ]
        fields += [("key", field) for field in settings.get("key", ())]
        fields += [("id", field) for field in event_id_fields(record.settings)]
        columns = {column for column, field in fields if person.is_named_by(field)}
        if all(map(is_unique, person.ids)):
            columns |= {"key", "id"}
        chosen = event_log.ChosenEvents(ids=person.ids, id_columns=sorted(columns), person=person)

        def take_out(rewrite: Rewrite) -> int:
            return 0 if rewrite.state is None else writing.LogRewrite(rewrite, chosen).commit(name)

        return rewritten(database, record.id, take_out)

    def unlearn(
        self, *, since: Any = None, until: Any = None, id: Any = None, label: Any = None
    ) -> int:
        """Take back the labelled events that meet all that is given, and say how many they were."""
        model, now = self.model, self.clock()
        with self.database.reading() as connection:
            record = self.record(connection)
            number, rename = record.id, _lineage_of(record).rename
            classes = [class_of(key) for key in StoredCounts(connection, number).counters(CLASSES)]
            reached = Checkpoints(connection, number).progress(now) if model.timed else now
        chosen = event_log.chosen_events(
            since, until, id, label, model.parse_time, model.decimals[0], reached
        )
        former = [old for old, new in rename.items() if new in chosen.labels]
        chosen = replace(chosen, labels=[*chosen.labels, *former])
        lifetime = str(self.operator.retention)

        def take_out(rewrite: Rewrite) -> int:
            log = writing.LogRewrite(rewrite, chosen)
            log.removal.check(log.snapshot, lifetime, reached - parse_duration(lifetime), classes)
            return log.commit(model.name, now) if log.removal.removed else 0

        return rewritten(self.database, number, take_out)

    def view(self, snapshot: Snapshot, query: Query) -> View:
        self._follow_changelog(snapshot.connection, snapshot.record)
        settings, name = self.operator.settings, self.model.name
        current = report.report_of(self.replica, settings, self.predict)
        if settings.labels_of:
            champion = catalog.records(snapshot.connection).get(settings.labels_of, NO_RECORD)
            sums = snapshot.counts.totals(writing.compared_with(champion.id))
            current.comparison = report.comparison(name, settings.labels_of, sums)
        unlearned = snapshot.counts.counters(writing.UNLEARNED)
        return View(current, states=lambda: report.classifier_states(name, current, unlearned))

    def history(self, snapshot: Snapshot, query: Query, groups: Sequence[Group]) -> list[Curve]:
        """The learning curves, whichever rows are asked for."""
        return report.learning_curves(snapshot.counts.history(SCORES, report.CURVE_KEYS))

    def refresh(self) -> None:
        with self.lock():
            pass

    def read(self, features: Mapping[str, Any]) -> Values:
        return self.operator.feature_values(features, self.model.decimals)

    def predict(self, rows: Sequence[Values]) -> list[Prediction]:
        """From the replica, as of its last refresh. Predictions never touch the store."""
        with self._changing:
            self._predictor = self._predictor or Predictor(self.replica, self.operator.settings)
            return self._predictor.predict(rows)

    def unmatched(self, ids: Sequence[Any]) -> list[Any]:
        """Those under which no features are kept."""
        keys = [group_key([name_read("id", one, self.model.decimals[0])]) for one in ids]
        with self.database.reading() as connection:
            states = States(connection, self.record(connection).id, KEYS).get(pl.Series(keys))
        known = {key for key, state in labels.decoded(states).items() if state.features}
        return [one for one, key in zip(ids, keys, strict=True) if key not in known]

    def classes(self) -> list[str]:
        with self._changing:
            return self.replica.active_classes()

    def _follow_changelog(self, connection: Connection, record: ModelRecord) -> None:
        """Catch up with this snapshot: from the changelog or, when far behind, from the totals."""
        at, self._followed = self._followed, None  # If this fails halfway, the next call reloads.
        counts, behind = StoredCounts(connection, record.id), None
        if at and (at.id, at.timeline, at.state) == (record.id, record.timeline, record.state):
            behind = record.version - at.version
        logged = counts.changes_after(record.version - behind) if behind else []
        if len(logged) == behind:
            steps = [self.replica.adding(table, rows) for table, rows in summed_changes(logged)]
            with self._changing:
                for step in steps:
                    self._predictor = None
                    step()
        else:
            if record.id:
                self.operator.adopt(self.operator.lineage_after(_lineage_of(record)))
            totals = ((table, counts.totals(table)) for table in counts.tables())
            loaded = ClassifierReplica(self.operator.schema, totals)
            with self._changing:
                self.replica, self._predictor = loaded, None
        self._followed = record


def _lineage_of(record: ModelRecord) -> Lineage:
    if record.state:
        return msgspec.json.decode(record.state, type=Lineage)
    return Lineage.of(record.settings["model"])
