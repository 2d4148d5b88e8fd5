"""The part of a classifier's runtime that writes: a batch's lessons, and taking events back."""

from collections.abc import Iterator, Mapping, Sequence

import msgspec
import numpy as np
import polars as pl

from stream_bayes import limits
from stream_bayes.events.events import Events
from stream_bayes.events.records import Mask, Rejection
from stream_bayes.models.classifier import event_log, labels
from stream_bayes.models.classifier.event_log import Block, ChosenEvents, ModelSnapshot, Replay
from stream_bayes.models.classifier.operator import ClassifierOperator, can_teach
from stream_bayes.models.classifier.prediction import Prediction, first_classes
from stream_bayes.models.classifier.replica import OUTCOMES, ClassifierReplica, count_rows, negated
from stream_bayes.models.classifier.scoring import CLASSES_KEPT, kept, paired_losses
from stream_bayes.models.classifier.settings import Lineage
from stream_bayes.models.keys import split_key
from stream_bayes.models.operator import BatchContext, subject_of
from stream_bayes.models.runtime import Runtime, Writer
from stream_bayes.publishing.messages import Message
from stream_bayes.publishing.settings import PREDICTIONS
from stream_bayes.report import Group
from stream_bayes.settings import EARLIEST, LATEST, datetime_of
from stream_bayes.store.checkpoints import WriteConflictError
from stream_bayes.store.connection import Connection
from stream_bayes.store.counts import StoredCounts
from stream_bayes.store.event_ids import EventIds
from stream_bayes.store.event_log import EventLog, LoggedBlock, UnlearnedEvents
from stream_bayes.store.keyed import KEYS, States
from stream_bayes.store.outbox import Record
from stream_bayes.store.rewriting import Rewrite
from stream_bayes.store.watermarks import Watermarks

WAITING = "waiting"
"""The space that lists the keys that await a default label, by their features' time."""
UNLEARNED = "_unlearned"
"""How many events each `unlearn` took back, by its time. No replay changes such a table."""
_TOO_MANY_CLASSES = f"a new label, past the limit of {limits.CLASSES:,} classes"
_PUBLISHED = ("decision", "probabilities", "map", "mle", "abstained")
_ANY_AGE = 2**63 - 1
_EXCLUSIVE = "turn"
"""The space, and its one key, that a worker locks to have a model to itself."""
_MOST_DEFAULTS = 100_000
"""Of stored keys, in one transaction."""


class KeyStates:
    """The keys' states, and the list of those that wait. Hold the model's exclusive lock."""

    def __init__(self, connection: Connection, model: int) -> None:
        self.states, self._waiting = (States(connection, model, one) for one in (KEYS, WAITING))

    def get(self, keys: pl.Series) -> labels.States:
        return labels.decoded(self.states.get_for_update(keys.unique()))

    def waiting(self, until: int, most: int = _MOST_DEFAULTS) -> pl.Series:
        """The keys whose features are from that time or before, oldest first."""
        names = self._waiting.before(f"{until + 1 - EARLIEST:020}", most)
        return names.str.splitn(" ", 2).struct[1]

    def replace(self, before: labels.States, after: labels.States, has_default: bool) -> None:
        changed = {key: state for key, state in after.items() if state != before.get(key)}
        self.states.put(labels.encoded(changed))
        if has_default:
            self.note_waiting(before, after)

    def note_waiting(self, before: labels.States, after: labels.States) -> None:
        old, new = (
            {f"{time - EARLIEST:020} {key}" for key, time in labels.waiting_since(states).items()}
            for states in (before, after)
        )
        self._waiting.delete(sorted(old - new), _ANY_AGE)
        names = pl.DataFrame({"key": sorted(new - old)}, {"key": pl.String})
        self._waiting.put(names.with_columns(facts=pl.lit("waits"), since=0))


class Learner(Writer):
    keeps_changelog = True

    def __init__(
        self,
        connection: Connection,
        runtime: Runtime[ClassifierOperator],
        replica: ClassifierReplica,
    ) -> None:
        """The replica is only read: the batch may yet be rolled back."""
        super().__init__(runtime.operator)
        self._connection, self._runtime, self._operator = connection, runtime, runtime.operator
        self._replica, self._keys = replica, KeyStates(connection, runtime.id)
        self._logged: tuple[int, bytes] | None = None
        self._predictions: list[Record] = []
        self._losses: pl.DataFrame | None = None

    def skipped(self, events: Events, valid: Mask, context: BatchContext) -> Mask:
        """Those that were taken back before, and are now being read again."""
        marks = UnlearnedEvents(self._connection, self._runtime.model.name)
        found = np.zeros_like(valid)
        if valid.any() and marks.any():
            facts = self._operator.extract(events.filter(valid), context)
            found[valid] = event_log.are_marked(self._operator, facts, context, marks.between)
        return found

    def apply(self, events: Events, context: BatchContext) -> Sequence[Rejection]:
        operator, model = self._operator, self._runtime.model
        facts = operator.extract(events, context)
        facts, stored = self._with_defaults(facts, self._reached(context))
        is_posted = context.source in model.label_inboxes
        if operator.scores_unlabelled and not is_posted and facts["label"].has_nulls():
            facts = self._predict_unlabelled(facts, stored, context)
        refused = self._learn(facts, stored, context.source_key, context.partition, context.now)
        return [Rejection(_TOO_MANY_CLASSES, refused[facts["offset"].is_not_null().to_numpy()])]

    def pass_time(self) -> None:
        none = pl.DataFrame(schema=event_log.schema_of(self._operator))
        facts, stored = self._with_defaults(none, reached_by_all(self._connection, self._runtime))
        self._learn(facts, stored, "", "", self._runtime.clock())

    def compare(self, others: Mapping[str, Writer]) -> None:
        champion = others.get(self._operator.settings.labels_of or "")
        if isinstance(champion, Learner) and not (self._losses is None or champion._losses is None):
            table = compared_with(champion._runtime.id)
            stored = StoredCounts(self._connection, self._runtime.id).counters(table)
            self.counts.append({table: paired_losses(self._losses, champion._losses, stored)})

    def flush(self) -> None:
        if self._logged:
            EventLog(self._connection, self._runtime.id).append(*self._logged)

    def predictions(self) -> Sequence[Record]:
        return self._predictions

    def _reached(self, context: BatchContext) -> int:
        """The watermark as it will be after this batch. Any other source may hold the labels."""
        model = self._runtime.model
        if not model.timed or self._operator.default_label is None:
            return context.now
        stored = Watermarks(self._connection, self._runtime.id).all()
        keys = model.source_keys(self._runtime.record(self._connection).settings)
        reached = {name: stored.get(keys[name], EARLIEST) for name in model.event_sources}
        if not context.is_live:
            delay = model.sources[context.source].fixed_delay or 0
            reached[context.source] = context.newest - delay
        return min(reached.values())

    def _with_defaults(
        self, facts: pl.DataFrame, reached: int
    ) -> tuple[pl.DataFrame, labels.States]:
        """The facts with the default labels that are due, and the states of all their keys."""
        keys, operator = facts["key"].drop_nulls(), self._operator
        if (label := operator.default_label) is None or reached == EARLIEST:
            return facts, self._keys.get(keys)
        due = self._keys.waiting(reached - operator.label_within)
        stored = self._keys.get(pl.concat([keys, due]))
        return labels.with_defaults(facts, stored, label, operator.label_within, reached), stored

    def _learn(
        self, facts: pl.DataFrame, stored: labels.States, source: str, partition: str, now: int
    ) -> Mask:
        """Gives the facts that it refuses."""
        operator, timed = self._operator, self._runtime.model.timed
        useful, refused = can_teach(facts).to_numpy(), np.zeros(len(facts), np.bool_)
        if not useful.any():
            return refused
        facts = facts.filter(useful)
        answers = labels.answers_in(stored, operator.lineage.rename)
        lesson = operator.learn(facts, stored, self._replica, timed, answers)
        if lesson.states:
            after = labels.with_answers(lesson.states, answers)
            self._keys.replace(stored, after, operator.lineage.has_default)
        self.counts.append(lesson.counts)
        if lesson.losses is not None:
            self._losses = lesson.losses.hstack(
                facts.select("key", "offset")[lesson.losses["event"]]
            )
        refused[useful] = lesson.refused
        if len(accepted := facts.filter(~lesson.refused)):
            newest = min(int(accepted["time"].to_numpy().max()), now)
            block = Block.of(operator, accepted, stored, timed, source, partition)
            self._logged = newest, block.encode()
        return refused

    def _predict_unlabelled(
        self, facts: pl.DataFrame, stored: labels.States, context: BatchContext
    ) -> pl.DataFrame:
        """Gives the facts with the predictions as `served`, to be judged when labels come."""
        operator, asked = self._operator, facts["label"].is_null().arg_true()
        found = operator.predict_unlabelled(facts, stored, self._replica, context.timed)
        events, served = facts[asked].select("key", "id", "offset").iter_rows(), []
        for (key, id_, offset), prediction in zip(events, found, strict=True):
            likeliest, key = first_classes(prediction, CLASSES_KEPT), key and split_key(key)[0]
            self._predictions.append(self._message(likeliest, key, id_, offset, context))
            served.append(kept(prediction.probabilities) if operator.key else None)
        return facts.with_columns(
            facts["served"].scatter(asked, pl.Series(served, dtype=pl.String))
        )

    def _message(
        self,
        prediction: Prediction,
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
            figures={name: getattr(prediction, name) for name in _PUBLISHED},
        )
        return Record(message.id, key or id_ or "", msgspec.json.encode(message))


class LogRewrite:
    """Replays the log without some events while workers go on. Nothing is stored until `commit`."""

    def __init__(self, rewrite: Rewrite, chosen: ChosenEvents) -> None:
        self._rewrite, self.removal = rewrite, event_log.Removal(chosen)
        with rewrite.database.reading() as connection:
            log = EventLog(connection, rewrite.model)
            self._last, self.snapshot = log.last_before(), ModelSnapshot.decode(log.snapshot())
        if chosen.person:
            self.removal.changed = self.snapshot.redact(chosen.person)
        self._changed: dict[int, bytes] = {}
        for page in pages(rewrite, through=self._last):
            self._take_out(page, choosing=True)

    def commit(self, name: str, unlearned_at: int | None = None) -> int:
        """Returns how many events went."""
        rewrite, model, removal = self._rewrite, self._rewrite.model, self.removal
        replay = Replay(self.snapshot) if removal.changed else None
        if replay:
            for page in pages(rewrite, through=self._last):
                self._learn(replay, page)
        for page in pages(rewrite, after=self._last):
            self._catch_up(replay, page)
        with rewrite.database.writing() as connection:
            # In the order in which a batch takes its locks.
            lock_exclusively(connection, model)
            # So that the event may be sent again with its right label.
            EventIds(connection, model).forget_ids(removal.event_ids)
            keys = KeyStates(connection, model)
            before = labels.decoded(keys.states.delete(sorted(removal.states), _ANY_AGE))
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
            if unlearned_at:
                counts.add_counters(UNLEARNED, {str(unlearned_at): removal.removed})
            counts.apply(change, {OUTCOMES: self._restore_states(keys, before)}, logged=True)
            if replay:
                held = labels.decoded(
                    keys.states.get(pl.Series(list(replay.answers), dtype=pl.String))
                )
                keys.replace(held, labels.with_answers(held, replay.answers), has_default=False)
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

    def _restore_states(self, keys: KeyStates, before: labels.States) -> pl.DataFrame:
        """Give the affected keys their new states. Returns the change in what waits."""
        after = labels.decoded({key: own for key in before if (own := self.removal.states[key])})
        keys.states.put(labels.encoded(after))
        state = self._rewrite.state
        if state and msgspec.json.decode(state, type=Lineage).has_default:
            keys.note_waiting(before, after)
        return count_rows([*labels.waiting(after), *labels.waiting(before, -1)])


def lock_exclusively(connection: Connection, model: int) -> None:
    """Keep other workers from the model until the commit. Take it before any other lock."""
    States(connection, model, _EXCLUSIVE).get_for_update(pl.Series([_EXCLUSIVE]))


def pages(rewrite: Rewrite, after: int = 0, through: int = LATEST) -> Iterator[list[LoggedBlock]]:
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


def reached_by_all(connection: Connection, runtime: Runtime[ClassifierOperator]) -> int:
    """Once all of a model's sources are read, the latest one's watermark holds for each."""
    if not runtime.model.timed:
        return runtime.clock()
    latest = max(Watermarks(connection, runtime.id).all().values(), default=EARLIEST // 2)
    return max(latest, runtime.model.as_of or latest)


def compared_with(champion: int) -> str:
    """The table of a challenger's log loss against that of the model with this number."""
    return f"_compared:{champion}"
