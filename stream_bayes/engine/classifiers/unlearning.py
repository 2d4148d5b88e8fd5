"""Taking a classifier's labels back, and moving its snapshot on as its logged events expire.

Both replay the log while workers go on, and take the model's lock only to finish.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
import polars as pl

from stream_bayes.config import Config
from stream_bayes.engine.classifiers.batch import lock_exclusively
from stream_bayes.engine.deltas import apply_delta
from stream_bayes.engine.progress import progress_of
from stream_bayes.engine.registration import record_of
from stream_bayes.engine.snapshot import Snapshot
from stream_bayes.engine.tables import KEYS, id_space
from stream_bayes.errors import ConfigError, InputError, did_you_mean, some_of
from stream_bayes.models.classifier import late_labels
from stream_bayes.models.classifier.event_log import Block
from stream_bayes.models.classifier.features import name_read
from stream_bayes.models.classifier.keyed import changed_states, states_frame, unpack
from stream_bayes.models.classifier.operator import ClassifierOperator
from stream_bayes.models.classifier.removal import Removal, Selection
from stream_bayes.models.classifier.replay import (
    ModelSnapshot,
    PackedTable,
    Replay,
    Tables,
    added,
    negated,
    tables_in,
)
from stream_bayes.models.classifier.replica import CLASSES
from stream_bayes.models.classifier.scoring import OUTCOMES, count_rows
from stream_bayes.models.keys import group_key, split_key
from stream_bayes.models.person import Person, is_unique
from stream_bayes.settings import EARLIEST, LATEST, datetime_of, parse_duration, setting_named
from stream_bayes.store import catalog
from stream_bayes.store.catalog import ModelRecord
from stream_bayes.store.checkpoints import NO_TIME, CheckpointMovedError, Checkpoints
from stream_bayes.store.connection import Connection
from stream_bayes.store.counts import StoredCounts
from stream_bayes.store.database import Database
from stream_bayes.store.event_log import EventLog, LoggedBlock, UnlearnedEvents
from stream_bayes.store.retrying import retried
from stream_bayes.store.states import States

_ANY_AGE = 2**63 - 1
_EARLY_1973 = 10**14


class Unlearned(msgspec.Struct):
    unlearned: int
    """How many labelled events were taken back."""


def unlearn(
    config: Config,
    database: Database,
    name: str,
    now: int,
    *,
    since: Any = None,
    until: Any = None,
    id: Any = None,
    label: Any = None,
) -> int:
    """Take back the labelled events that meet all that is given, and say how many there were."""
    if not isinstance(operator := config.operator(name), ClassifierOperator):
        raise ConfigError(f'"{name}" is no classifier, so it has no labels to take back.')
    selection = _selection(config, name, since, until, _listed(id), _listed(label))

    def attempt() -> int:
        with database.reading() as connection:
            record = record_of(connection, config, name)
            model = record.id if record else 0
            classes = StoredCounts(connection, model).plain(CLASSES)
            reached = progress_of(connection, model, config.is_timed(name), now)
        # Meant as days or as a year, it would take back every label.
        if str(since).replace(".", "").isdigit() and 0 < selection.since < _EARLY_1973 < reached:
            raise InputError(
                f"since: {since} would be read as seconds after 1970. "
                "Write it as 2026-03-01 or 2026-03-01T12:00:00Z."
            )
        rewrite = _Rewrite(database, model, selection)
        removal, horizon = rewrite.removal, reached - parse_duration(operator.log_lifetime)
        if removal.oldest < horizon or removal.reaches_into(rewrite.snapshot):
            raise InputError(_too_old(removal, operator.log_lifetime, horizon))
        _check_found(selection, removal, [split_key(key)[0] or "" for key in classes])
        if removal.removed:
            rewrite.commit(name)
        return removal.removed

    return retried(attempt)


def ids_of(connection: Connection, record: ModelRecord, unit: str) -> list[str]:
    sql = "SELECT 1 FROM states WHERE model = ? AND space = ? AND key = ? AND facts <> ''"
    return [unit] if connection.run(sql, record.id, KEYS, group_key([unit])) else []


def erase_person(
    database: Database, name: str, record: ModelRecord, person: Person, now: int
) -> int:
    """Unlearn and forget the person's events, and say how many there were."""
    settings, sources = record.settings["model"], record.settings["sources"].values()
    texts = len(settings.get("text", ()))
    fields = [(str(at), field) for at, field in enumerate(settings.get("category", ()), texts)]
    fields += [("key", field) for field in settings.get("key", ())]
    fields += [("id", field) for source in sources for field in source.get("id", ())]
    columns = {column for column, field in fields if person.is_named_by(field)}
    if all(map(is_unique, person.ids)):
        columns |= {"key", "id"}

    def attempt() -> int:
        with database.reading() as connection:
            if record.id not in (one.id for one in catalog.records(connection).values()):
                return 0
        selection = Selection(ids=person.ids, id_columns=sorted(columns), person=person)
        rewrite = _Rewrite(database, record.id, selection)
        rewrite.commit(name)
        return rewrite.removal.removed

    return retried(attempt)


def expire_events(database: Database, model: int, horizon: int) -> None:
    """Learn the blocks that are older than `horizon` into the snapshot, and drop them."""
    with database.reading() as connection:
        log = EventLog(connection, model)
        if not (last := log.last_before(horizon)):
            return
        revision, replay = log.revision(), Replay(ModelSnapshot.decode(log.snapshot()))
    for page in _pages(database, model, last):
        replay.learn(Block.decode(one.block) for one in page)
    snapshot = replay.snapshot().encode()
    with database.writing() as connection:
        catalog.generations_for_update(connection, model)
        if (log := EventLog(connection, model)).revision() == revision:
            log.drop_through(last)
            log.revise(snapshot)


def start_event_log(connection: Connection, model: int, timed: bool, now: int) -> None:
    """For a model that has counts but no log: all that it has learned is its snapshot."""
    classes = StoredCounts(connection, model).plain(CLASSES)
    last = Checkpoints(connection, model).max_event_time() if timed else now
    spans = {split_key(key)[0] or "": (EARLIEST, last) for key in classes}
    tables = added(_stored_tables(connection, model), {})
    packed = {name: PackedTable.of(rows) for name, rows in tables.items()}
    EventLog(connection, model).revise(ModelSnapshot(packed, spans).encode())


class _Rewrite:
    """Finds what a selection changes in the log. Nothing is stored until `commit`."""

    def __init__(self, database: Database, model: int, selection: Selection) -> None:
        self._database, self._model, self.removal = database, model, Removal(selection)
        with database.reading() as connection:
            log = EventLog(connection, model)
            self._revision, self._last = log.revision(), log.last_before()
            self.snapshot = ModelSnapshot.decode(log.snapshot())
        if selection.person:
            self.removal.changed = self.snapshot.redact(selection.person)
        self._changed: dict[int, bytes] = {}
        for page in _pages(database, model, self._last):
            self._rewrite(page, choosing=True)

    def commit(self, name: str) -> None:
        """Raises CheckpointMovedError if the log was changed, or the model reset, meanwhile."""
        model, replay = self._model, Replay(self.snapshot) if self.removal.changed else None
        for page in _pages(self._database, model, self._last) if replay else ():
            self._learn(replay, page)
        for page in _pages(self._database, model, after=self._last):
            self._catch_up(replay, page)
        with self._database.writing() as connection:
            # In the order in which a batch takes its locks.
            lock_exclusively(connection, [model])
            for source, ids in sorted(self.removal.event_ids.items()):
                if ids:  # So that the event may be sent again with its right label.
                    States(connection, model, id_space(source)).delete(sorted({*ids}), _ANY_AGE)
            states, keys = States(connection, model, KEYS), sorted(self.removal.states)
            before = states.delete(keys, _ANY_AGE) if keys else states_frame({})
            catalog.generations_for_update(connection, model)
            if (log := EventLog(connection, model)).revision() != self._revision:
                raise CheckpointMovedError
            while page := log.page(self._last):
                self._catch_up(replay, page)
            if self.removal.changed and not replay:  # An erased person's event came just now.
                raise CheckpointMovedError
            for version, block in self._changed.items():
                log.replace(version, block)
            log.revise(self.snapshot.encode())
            UnlearnedEvents(connection, name).add(self.removal.marks)
            change = {}
            if replay:
                stored = _stored_tables(connection, model)
                change = added(replay.tables, {t: negated(rows) for t, rows in stored.items()})
            waiting = self._restore_states(states, before)
            change[OUTCOMES] = pl.concat([change.get(OUTCOMES, waiting.clear()), waiting])
            apply_delta(StoredCounts(connection, model), change, NO_TIME, replicated=True)

    def _rewrite(self, page: Sequence[LoggedBlock], *, choosing: bool) -> None:
        for version, block in page:
            if (new := self.removal.rewritten(Block.decode(block), choosing=choosing)) is not None:
                self._changed[version] = new.encode()

    def _learn(self, replay: Replay | None, page: Sequence[LoggedBlock]) -> None:
        if replay:
            replay.learn(Block.decode(self._changed.get(version, old)) for version, old in page)

    def _catch_up(self, replay: Replay | None, page: Sequence[LoggedBlock]) -> None:
        """Events that came after the request are not chosen."""
        self._rewrite(page, choosing=False)
        self._learn(replay, page)
        self._last = page[-1].version

    def _restore_states(self, states: States, before: pl.DataFrame) -> pl.DataFrame:
        """Give the affected keys their new states. Returns the change in what waits."""
        kept = {key: state for key in before["key"] if (state := self.removal.states[key])}
        after = unpack(states_frame(kept))
        states.put(changed_states(after, states_frame({})))
        gained, lost = late_labels.waiting_in(after), late_labels.waiting_in(unpack(before))
        return count_rows((f"waiting\t{kind}", gained[kind] - lost[kind], 0) for kind in gained)


def _pages(
    database: Database, model: int, through: int = LATEST, after: int = 0
) -> Iterator[list[LoggedBlock]]:
    """Up to what is logged now, so that busy workers can't keep it going for ever."""
    with database.reading() as connection:
        through = min(through, EventLog(connection, model).last_before())
    while True:
        with database.reading() as connection:
            page = EventLog(connection, model).page(after, through)
        if not page:
            return
        yield page
        after = page[-1].version


def _stored_tables(connection: Connection, model: int) -> Tables:
    counts = StoredCounts(connection, model)
    return tables_in(Snapshot(counts, NO_TIME), counts.tables())


def _listed(given: Any) -> list[Any]:
    if given is None:
        return []
    if isinstance(given, str) or not isinstance(given, Iterable):
        return [given]
    # Taken for no condition, an empty list would widen the choice.
    if not (several := list(given)):
        raise InputError("nothing was unlearned: a list of ids or labels is empty.")
    return several


def _selection(
    config: Config, name: str, since: Any, until: Any, ids: Sequence[Any], labels: Sequence[Any]
) -> Selection:
    if since is None and until is None and not ids and not labels:
        raise InputError(
            "say which labels to take back, with since, until, id or label. `reset` forgets all."
        )
    with setting_named("since"):
        first = EARLIEST if since is None else config.parse_time(name, since)
    with setting_named("until"):
        last = LATEST if until is None else config.parse_time(name, until)
    if first >= last:
        raise InputError("until: it must be later than since, and is not included.")
    decimal = config.decimals_of(name)[0]
    return Selection(
        first,
        last,
        [name_read("id", one, decimal) for one in ids],
        [name_read("label", one, decimal) for one in labels],
    )


def _too_old(removal: Removal, lifetime: str, horizon: int) -> str:
    what = "some of those labels are, or may be,"
    if removal.unfound:
        what = f"no label is kept for {some_of(sorted(removal.unfound))}. It never came, or is"
    return (
        f"nothing was unlearned: {what} older than `lateness` ({lifetime}, so from before "
        f"{datetime_of(max(horizon, 0)):%Y-%m-%dT%H:%M:%SZ}) or than the store's upgrade. "
        "Give a later `since`, or mend the source and `reset` the model."
    )


def _check_found(selection: Selection, removal: Removal, classes: Sequence[str]) -> None:
    if removal.unfound:
        missing = some_of(sorted(removal.unfound))
        raise InputError(f"nothing was unlearned: no label is kept under the key or id {missing}.")
    for label in () if removal.removed else selection.labels:
        if label not in classes:
            hint = did_you_mean(label, classes)
            raise InputError(f'nothing was unlearned: no event has the label "{label}".{hint}')
