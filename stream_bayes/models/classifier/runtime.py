"""A classifier in a store: its replica in memory, its log of events, and taking labels back."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, ClassVar

import msgspec
import numpy as np
import polars as pl

from stream_bayes import limits
from stream_bayes.events.events import Events
from stream_bayes.events.records import Mask, Rejection
from stream_bayes.models.binding import BoundModel, Stored
from stream_bayes.models.classifier import event_log, labels, report
from stream_bayes.models.classifier.event_log import (
    Block,
    ChosenEvents,
    ModelSnapshot,
    PackedTable,
    Replay,
)
from stream_bayes.models.classifier.features import features_in
from stream_bayes.models.classifier.operator import ClassifierOperator, can_teach, expiry, negated
from stream_bayes.models.classifier.prediction import Prediction, Predictor, StreamPrediction
from stream_bayes.models.classifier.replica import (
    CLASSES,
    OUTCOMES,
    SCORES,
    ClassifierReplica,
    class_of,
)
from stream_bayes.models.classifier.scoring import count_rows, kept
from stream_bayes.models.keys import group_key, split_key, unpack_lines
from stream_bayes.models.operator import BatchContext, subject_of
from stream_bayes.models.person import IdFields, Person, event_id_fields, is_unique
from stream_bayes.models.runtime import Query, Runtime, Snapshot, View, Writer
from stream_bayes.publishing.messages import Message
from stream_bayes.publishing.settings import PREDICTIONS
from stream_bayes.report import Curve, Group
from stream_bayes.settings import EARLIEST, LATEST, datetime_of, parse_duration
from stream_bayes.store.catalog import ModelRecord
from stream_bayes.store.checkpoints import Checkpoints, WriteConflictError
from stream_bayes.store.connection import Connection
from stream_bayes.store.counts import StoredCounts, summed_changes
from stream_bayes.store.database import Database
from stream_bayes.store.event_log import EventLog, LoggedBlock, UnlearnedEvents
from stream_bayes.store.keyed import KEYS, States, id_space
from stream_bayes.store.outbox import Record
from stream_bayes.store.rewriting import Rewrite, rewritten
from stream_bayes.waiting import Clock, holding

_TOO_MANY_CLASSES = f"a new label, past the limit of {limits.CLASSES:,} classes"
_ANY_AGE = 2**63 - 1
_EXCLUSIVE = "turn"
"""The space, and its one key, that a worker locks to have a model to itself."""


class ClassifierRuntime(Runtime[ClassifierOperator]):
    """Its `reporting` lock guards the replica: hold it from before the snapshot that it follows."""

    refuses: ClassVar[Mapping[str, str]] = {
        "prior": "a classifier's prior is its `smoothing`",
        "period": "a classifier has no figures by period",
    }
    needs_own_transaction = announces = True  # The replica would miss an earlier batch.

    def __init__(
        self, model: BoundModel, operator: ClassifierOperator, database: Database, clock: Clock
    ):
        super().__init__(model, operator, database, clock)
        self.replica = ClassifierReplica(operator.schema)
        self._cached_predictor: Predictor | None = None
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
            name: PackedTable.of(rows)
            for name, rows in event_log.added(event_log.tables_in(counts), {}).items()
        }
        EventLog(connection, model).revise(ModelSnapshot(packed, spans).encode())

    @contextmanager
    def lock(self) -> Iterator[None]:
        with holding(self.reporting, self.model.name):
            with self.database.reading() as connection:
                self._follow_changelog(connection, self.record(connection))
            yield

    def writer(self, connection: Connection) -> Writer:
        if self.operator.needs_exclusive_lock:
            _lock_exclusively(connection, self.id)
            # Another worker may have committed since. Without row locks, this is the only writer.
            reading: AbstractContextManager[Connection] = nullcontext(connection)
            with self.database.reading() if connection.locks_rows else reading as snapshot:
                self._follow_changelog(snapshot, self.record(snapshot))
        return _Learner(connection, self)

    def compact(self, connection: Connection, counts: StoredCounts) -> None:
        if change := expiry(counts.totals):
            counts.apply(change, logged=True)

    def expire(self, horizon: int) -> bool:
        """The log's old blocks are learned into its snapshot, and old keys stop waiting."""
        rewrite = Rewrite(self.database, self.id)
        with self.database.reading() as connection:
            log = EventLog(connection, self.id)
            last = log.last_before(horizon)
            replay = Replay(ModelSnapshot.decode(log.snapshot())) if last else None
        if replay:
            for page in _pages(rewrite, through=last):
                replay.learn(Block.decode(one.block) for one in page)
            snapshot = replay.snapshot().encode()
            with self.database.writing() as connection:
                rewrite.check(connection)
                EventLog(connection, self.id).drop_through(last)
                EventLog(connection, self.id).revise(snapshot)
        if self.operator.key:
            Rewrite(self.database, self.id).expire(
                self.id, KEYS, horizon, lambda gone: {OUTCOMES: labels.expired(unpack_lines(gone))}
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
        categories = enumerate(settings.get("category", ()), len(settings.get("text", ())))
        fields = [(str(column), field) for column, field in categories]
        fields += [("key", field) for field in settings.get("key", ())]
        fields += [("id", field) for field in event_id_fields(record.settings)]
        columns = {column for column, field in fields if person.is_named_by(field)}
        if all(map(is_unique, person.ids)):
            columns |= {"key", "id"}
        chosen = ChosenEvents(ids=person.ids, id_columns=sorted(columns), person=person)

        def take_out(rewrite: Rewrite) -> int:
            return 0 if rewrite.state is None else _LogRewrite(rewrite, chosen).commit(name)

        return rewritten(database, record.id, take_out)

    def unlearn(
        self, *, since: Any = None, until: Any = None, id: Any = None, label: Any = None
    ) -> int:
        """Take back the labelled events that meet all that is given, and say how many they were."""
        model, now = self.model, self.clock()
        with self.database.reading() as connection:
            number = self.record(connection).id
            classes = [class_of(key) for key in StoredCounts(connection, number).counters(CLASSES)]
            reached = Checkpoints(connection, number).progress(now) if model.timed else now
        chosen = event_log.chosen_events(
            since, until, id, label, model.parse_time, model.decimals[0], reached
        )
        lifetime = str(self.operator.retention)

        def take_out(rewrite: Rewrite) -> int:
            log = _LogRewrite(rewrite, chosen)
            log.removal.check(log.snapshot, lifetime, reached - parse_duration(lifetime), classes)
            return log.commit(model.name) if log.removal.removed else 0

        return rewritten(self.database, number, take_out)

    def view(self, snapshot: Snapshot, query: Query) -> View:
        self._follow_changelog(snapshot.connection, snapshot.record)
        current = report.report_of(self.replica, self.operator.settings)
        return View(current, states=lambda: report.classifier_states(self.model.name, current))

    def history(self, snapshot: Snapshot, query: Query, groups: Sequence[Group]) -> list[Curve]:
        """The learning curves, whichever rows are asked for."""
        return report.learning_curves(snapshot.counts.history(SCORES, report.CURVE_KEYS))

    def refresh(self) -> None:
        with self.lock():
            pass

    def predict(self, features: Mapping[str, Any], top: int | None = None) -> Prediction:
        """From the replica, as of its last refresh. Predictions never touch the store."""
        values = self.operator.feature_values(features, self.model.decimals)
        with self._changing:
            return self._predictor().predict(values, top)

    def predict_many(self, events: Events, top: int | None = None) -> list[Prediction]:
        """For events without `feature_rejections`."""
        rows = features_in(self.operator.schema, events).iter_rows()
        with self._changing:
            return [self._predictor().predict(row, top) for row in rows]

    def classes(self) -> list[str]:
        with self._changing:
            return self.replica.active_classes()

    def _predictor(self) -> Predictor:
        if self._cached_predictor is None:
            self._cached_predictor = Predictor(self.replica, self.operator.settings)
        return self._cached_predictor

    def _follow_changelog(self, connection: Connection, record: ModelRecord) -> None:
        """Catch up with this snapshot: from the changelog or, when far behind, from the totals."""
        at, self._followed = self._followed, None  # If this fails halfway, the next call reloads.
        counts, behind = StoredCounts(connection, record.id), None
        if at and (at.id, at.timeline) == (record.id, record.timeline):
            behind = record.version - at.version
        logged = counts.changes_after(record.version - behind) if behind else []
        if len(logged) == behind:
            steps = [self.replica.adding(table, rows) for table, rows in summed_changes(logged)]
            with self._changing:
                for step in steps:
                    self._cached_predictor = None
                    step()
        else:
            totals = ((table, counts.totals(table)) for table in counts.tables())
            loaded = ClassifierReplica(self.operator.schema, totals)
            with self._changing:
                self.replica, self._cached_predictor = loaded, None
        self._followed = record


class _Learner(Writer):
    keeps_changelog = True

    def __init__(self, connection: Connection, runtime: ClassifierRuntime) -> None:
        super().__init__(runtime.operator)
        self._connection, self._runtime, self._operator = connection, runtime, runtime.operator
        self._logged: tuple[int, bytes] | None = None
        self._predictions: list[Record] = []

    def skipped(self, events: Events, valid: Mask, context: BatchContext) -> Mask:
        """Those that were taken back before, and are now being read again."""
        marks = UnlearnedEvents(self._connection, self._runtime.model.name)
        found = np.zeros_like(valid)
        if valid.any() and marks.any():
            facts = self._operator.extract(events.filter(valid), context)
            found[valid] = event_log.are_marked(facts, context, marks.between)
        return found

    def apply(self, events: Events, context: BatchContext) -> Sequence[Rejection]:
        operator = self._operator
        facts = operator.extract(events, context)
        states = States(self._connection, self._runtime.id, KEYS)
        stored = states.get_for_update(facts["key"].drop_nulls().unique())
        if operator.scores_unlabelled and not context.is_label_inbox and facts["label"].has_nulls():
            facts = self._predict_unlabelled(facts, stored, context)
        useful, refused = can_teach(facts).to_numpy(), np.zeros(len(facts), np.bool_)
        if useful.any():
            facts = facts.filter(useful)
            # The replica is only read: the batch may yet be rolled back.
            lesson = operator.learn(facts, stored, self._runtime.replica, context.timed)
            if lesson.states is not None:
                states.put(lesson.states)
            self.counts.append(lesson.counts)
            refused[useful] = lesson.refused
            if len(accepted := facts.filter(~lesson.refused)):
                newest = min(int(accepted["time"].to_numpy().max()), context.now)
                block = Block.of(operator.settings, accepted, stored, context)
                self._logged = newest, block.encode()
        return [Rejection(_TOO_MANY_CLASSES, refused)]

    def flush(self) -> None:
        if self._logged:
            EventLog(self._connection, self._runtime.id).append(*self._logged)

    def predictions(self) -> Sequence[Record]:
        return self._predictions

    def _predict_unlabelled(
        self, facts: pl.DataFrame, stored: pl.DataFrame, context: BatchContext
    ) -> pl.DataFrame:
        """Gives the facts with the predictions as `served`, to be judged when labels come."""
        operator, asked = self._operator, facts["label"].is_null().arg_true()
        found = operator.predict_unlabelled(facts, stored, self._runtime.replica, context.timed)
        events = facts[asked].select("key", "id", "offset").iter_rows()
        self._predictions = [
            self._message(prediction, key and split_key(key)[0], id_, offset, context)
            for (key, id_, offset), (prediction, _) in zip(events, found, strict=True)
        ]
        if operator.key is None:
            return facts
        served = [kept(prediction.probabilities, classes) for prediction, classes in found]
        return facts.with_columns(facts["served"].scatter(asked, served))

    def _message(
        self,
        prediction: StreamPrediction,
        key: str | None,
        id_: str | None,
        offset: int,
        context: BatchContext,
    ) -> Record:
        """Keyed as the events are, so that the two topics can be joined."""
        model = self._runtime.model
        named = ((self._operator.key, key), (model.sources[context.source].id, id_))
        group: Group = {field: value for field, value in named if field and value}
        group = group or {"partition": context.partition, "offset": str(offset)}
        undecided = "a person should decide" if prediction.abstained else "nothing is learned yet"
        message = Message(
            type=PREDICTIONS,
            time=datetime_of(context.now),
            model=model.name,
            group=group,
            state=prediction.decision,
            text=f"{subject_of(model.name, group)}: {prediction.decision or undecided}.",
            figures=prediction,
        )
        return Record(message.id, key or id_ or "", msgspec.json.encode(message))


class _LogRewrite:
    """Replays the log without some events while workers go on. Nothing is stored until `commit`."""

    def __init__(self, rewrite: Rewrite, chosen: ChosenEvents) -> None:
        self._rewrite, self.removal = rewrite, event_log.Removal(chosen)
        with rewrite.database.reading() as connection:
            log = EventLog(connection, rewrite.model)
            self._last, self.snapshot = log.last_before(), ModelSnapshot.decode(log.snapshot())
        if chosen.person:
            self.removal.changed = self.snapshot.redact(chosen.person)
        self._changed: dict[int, bytes] = {}
        for page in _pages(rewrite, through=self._last):
            self._take_out(page, choosing=True)

    def commit(self, name: str) -> int:
        """Returns how many events went."""
        rewrite, model, removal = self._rewrite, self._rewrite.model, self.removal
        replay = Replay(self.snapshot) if removal.changed else None
        if replay:
            for page in _pages(rewrite, through=self._last):
                self._learn(replay, page)
        for page in _pages(rewrite, after=self._last):
            self._catch_up(replay, page)
        with rewrite.database.writing() as connection:
            # In the order in which a batch takes its locks.
            _lock_exclusively(connection, model)
            for source, ids in sorted(removal.event_ids.items()):
                # So that the event may be sent again with its right label.
                States(connection, model, id_space(source)).delete(sorted({*ids}), _ANY_AGE)
            states = States(connection, model, KEYS)
            before = states.delete(sorted(removal.states), _ANY_AGE)
            rewrite.check(connection)
            log, counts = EventLog(connection, model), StoredCounts(connection, model)
            while page := log.page(self._last):
                self._catch_up(replay, page)
            if removal.changed and not replay:  # An erased person's event came just now.
                raise WriteConflictError
            for version, block in self._changed.items():
                log.replace(version, block)
            log.revise(self.snapshot.encode())
            UnlearnedEvents(connection, name).add(removal.marks)
            change = {}
            if replay:
                undone = {t: negated(rows) for t, rows in event_log.tables_in(counts).items()}
                change = event_log.added(replay.tables, undone)
            counts.apply(change, {OUTCOMES: self._restore_states(states, before)}, logged=True)
        return removal.removed

    def _take_out(self, page: Sequence[LoggedBlock], *, choosing: bool) -> None:
        for version, block in page:
            if (new := self.removal.rewritten(Block.decode(block), choosing=choosing)) is not None:
                self._changed[version] = new.encode()

    def _learn(self, replay: Replay, page: Sequence[LoggedBlock]) -> None:
        replay.learn(Block.decode(self._changed.get(version, old)) for version, old in page)

    def _catch_up(self, replay: Replay | None, page: Sequence[LoggedBlock]) -> None:
        """Events that came after the request are not chosen."""
        self._take_out(page, choosing=False)
        if replay:
            self._learn(replay, page)
        self._last = page[-1].version

    def _restore_states(self, states: States, before: pl.DataFrame) -> pl.DataFrame:
        """Give the affected keys their new states. Returns the change in what waits."""
        held = {key: state for key in before["key"] if (state := self.removal.states[key])}
        after = unpack_lines(labels.states_frame(held))
        states.put(labels.changed_states(after, labels.states_frame({})))
        gained, lost = labels.waiting_in(after), labels.waiting_in(unpack_lines(before))
        return count_rows((f"waiting\t{kind}", gained[kind] - lost[kind], 0) for kind in gained)


def _lock_exclusively(connection: Connection, model: int) -> None:
    """Keep other workers from the model until the commit. Take it before any other lock."""
    States(connection, model, _EXCLUSIVE).get_for_update(pl.Series([_EXCLUSIVE]))


def _pages(rewrite: Rewrite, after: int = 0, through: int = LATEST) -> Iterator[list[LoggedBlock]]:
    """Up to what is logged now, so that busy workers can't keep it going for ever."""
    with rewrite.database.reading() as connection:
        through = min(through, EventLog(connection, rewrite.model).last_before())
    while True:
        with rewrite.database.reading() as connection:
            page = EventLog(connection, rewrite.model).page(after, through)
        if not page:
            return
        yield page
        after = page[-1].version
