"""An experiment in a store: its facts, and the recounts and backfills that follow a change."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, cast

import numpy as np
import polars as pl
from msgspec.structs import replace

from stream_bayes import limits
from stream_bayes.buckets import DAY
from stream_bayes.events.events import Events
from stream_bayes.events.records import Mask, Rejection
from stream_bayes.events.values import name_of
from stream_bayes.models.binding import BoundModel, Stored
from stream_bayes.models.experiment import tables
from stream_bayes.models.experiment.arms import Arms
from stream_bayes.models.experiment.explanation import Explanation, explained, participant_rows
from stream_bayes.models.experiment.facts import EXPOSURE, IS_LINK, KIND, in_parts
from stream_bayes.models.experiment.operator import ExperimentOperator
from stream_bayes.models.experiment.people import OutcomeDiff, People
from stream_bayes.models.experiment.report import experiment_states
from stream_bayes.models.experiment.rules import EDITION
from stream_bayes.models.experiment.state import MAIN_READER, ExperimentState, format_1_facts
from stream_bayes.models.experiment.tables import DATES, LOST, MATCHED, TABLES, table_in, tables_of
from stream_bayes.models.keys import group_key, split_key, unpack_lines
from stream_bayes.models.operator import BatchContext, Mistake, all_hold
from stream_bayes.models.person import IdFields, Person, event_id_fields, is_unique
from stream_bayes.models.runtime import Query, Runtime, Snapshot, View, Writer
from stream_bayes.report import Curve, Group
from stream_bayes.selection import PeriodSelection, RowSelection
from stream_bayes.settings import EARLIEST, LATEST, MICROSECONDS, setting_named
from stream_bayes.sources.source import BEGINNING, Gap
from stream_bayes.store import catalog
from stream_bayes.store.catalog import ModelRecord
from stream_bayes.store.checkpoints import Checkpoint, Checkpoints, WriteConflictError
from stream_bayes.store.connection import Connection
from stream_bayes.store.counts import StoredCounts
from stream_bayes.store.database import Database
from stream_bayes.store.event_ids import EventIds
from stream_bayes.store.keyed import KEYS, States, StoredFacts
from stream_bayes.store.rewriting import Rewrite, rewritten
from stream_bayes.store.snapshot import GROUPS
from stream_bayes.waiting import Clock

_HELD_SINCE = "held since"
"""A reader's space: for each partition that it is behind on, the time that it is complete from."""
_UNREAD = "unread"
_MAY_EXPIRE = ("kafka:", "http:")
"""Partitions whose first offset is 0 for as long as they hold everything."""


class ExperimentRuntime(Runtime[ExperimentOperator]):
    refuses: Mapping[str, str] = {
        "period": "an experiment judges each user over a window of their own. Its `start` and "
        "`end` choose the users, and `--as-of` closes their windows"
    }
    announces = True
    state: ExperimentState

    def __init__(
        self, model: BoundModel, operator: ExperimentOperator, database: Database, clock: Clock
    ):
        super().__init__(model, operator, database, clock)
        if not any(goal.rule.measure == "rate" for goal in operator.goals.values()):
            why = "the prior of a rate, and no goal of this one is a rate"
            self.refuses = {**self.refuses, "prior": why}

    @classmethod
    def upgrade(
        cls, connection: Connection, name: str, model: int, settings: dict[str, Any], now: int
    ) -> None:
        state = ExperimentState.of_format_1(name, settings)
        goals = state.target.goals.items()
        kinds = {group_key([name]): goal.kinds[goal.steps[0]] for name, goal in goals}
        first, lines = LATEST, States(connection, model, KEYS)
        for page in map(unpack_lines, lines.pages()):
            facts = format_1_facts(page, kinds, None if settings["time"] else now)
            StoredFacts(connection, model).add(facts)
            first = int(facts.filter(KIND == EXPOSURE)["time"].to_numpy().min(initial=first))
        lines.clear()
        counts = StoredCounts(connection, model)
        matched = counts.counters(MATCHED)
        for table in ("arms", "variants", "excluded", MATCHED):
            counts.clear(table)
        counts.add_counters(
            MATCHED, {str(kind): matched.get(goal, 0) for goal, kind in kinds.items()}
        )
        state.format_1_times = first, Checkpoints(connection, model).max_event_time()
        catalog.set_state(connection, model, state.encode())
        while _recount_page(connection, model, now):
            pass

    def open(self, connection: Connection, model: int) -> None:
        """The worker that started last decides the settings."""
        rules, has_read = self.operator.rules, bool(Checkpoints(connection, model).all())

        @cache
        def new_reader() -> int:
            return catalog.add_reader(connection, self.model.name) if has_read else MAIN_READER

        if not catalog.lock_model(connection, model):
            catalog.set_state(connection, model, ExperimentState.first(rules).encode())
        with _changing(connection, model) as state:
            backfilling = {stream.reader for stream in state.backfilling()}
            if state.configured.edition < rules.edition:
                newest = Checkpoints(connection, model).max_event_time()
                state.upgraded_at = newest if rules.timed else self.clock()
            with setting_named(self.model.place_of(""), joint=""):
                state.change(rules, new_reader)
            for reader in {stream.reader for stream in state.backfilling()} - backfilling:
                _note_what_is_unread(connection, model, reader, rules.timed)
            if self.operator.lateness:
                state.limit_lookback()
            _retire_unused_streams(connection, model, state, self.clock())

    def follow(self, state: str) -> bool:
        self.state = ExperimentState.decode(state)
        return self.state.configured == self.operator.rules

    def readers(self) -> list[int]:
        return [self.id, *sorted({stream.reader for stream in self.state.in_use()} - {MAIN_READER})]

    def writer(self, connection: Connection) -> Writer:
        return _FactWriter(connection, self)

    def background_step(self) -> bool:
        if is_due := self.state.needs_recount():
            with self.database.writing() as connection:
                _recount_page(connection, self.id, self.clock())
        return is_due

    def is_backfilling(self) -> bool:
        return bool(self.state.backfilling())

    def finish_backfills(self, shared_topics: Sequence[str]) -> None:
        with self.database.writing() as connection:
            catalog.lock(connection)  # Retiring a stream adds a reader.
            with _changing(connection, self.id) as state:
                readers = {stream.reader for stream in state.backfilling()}
                known = {one.definition for one in state.in_use() if one.reader == MAIN_READER}
                for stream in state.backfilling():
                    behind = _behind(connection, self.id, stream.reader)
                    if not any(name.rpartition("/")[0] in shared_topics for name in behind):
                        held = States(connection, stream.reader, _HELD_SINCE).latest()
                        stream.backfilled, stream.since = True, max(stream.since, held or EARLIEST)
                    # The model's own reader knows the ids of events that it has been reading.
                    if not behind and stream.definition in known:
                        stream.reader = MAIN_READER
                for reader in readers - {stream.reader for stream in state.streams}:
                    catalog.remove_reader(connection, reader)
                state.keep_what_is_gone()
                _retire_unused_streams(connection, self.id, state, self.clock())

    def restart_backfill(self, connection: Connection, reader: int, gap: Gap) -> bool:
        """What it was to read next is gone, so it goes on as one that begins now would."""
        if not self.state.is_backfill(reader):
            return False
        own, start = Checkpoints(connection, reader), Checkpoint(BEGINNING, gap.source_id)
        own.compare_and_set(gap.partition, own.all()[gap.partition].offset, start)
        _note_what_is_unread(connection, self.id, reader, self.model.timed, gap.partition)
        return True

    def compact(self, connection: Connection, counts: StoredCounts) -> None:
        oldest = self.clock() - limits.REMOVED_GOAL_DAYS * DAY * MICROSECONDS
        with _changing(connection, self.id) as state:
            for stream in [one for one in state.streams if (one.removed_at or LATEST) < oldest]:
                state.streams.remove(stream)
                catalog.remove_reader(connection, stream.reader)
                StoredFacts(connection, self.id).drop(stream.kind)

    def expire(self, horizon: int) -> bool:
        if self.is_backfilling() or self.state.needs_recount():
            return False
        with self.database.writing() as connection, _changing(connection, self.id) as state:
            if state.needs_recount():
                return False
            seen = StoredCounts(connection, self.id).totals(table_in(state.generation, "variants"))
            state.freeze({str(split_key(key)[0]) for key in seen["key"]}, horizon)
        if (rewrite := Rewrite(self.database, self.id)).state != state.encode():
            return False
        for page in rewrite.pages(
            lambda connection, after: StoredFacts(connection, self.id).page(after)
        ):
            with self.database.reading() as connection:
                facts = StoredFacts(connection, self.id)
                found = People.of_page(page, facts.read).with_expiry(state, horizon)
            found = found.filter(pl.col("expired").any().over("person"))
            if (people := found["person"].unique()).is_empty():
                continue
            with rewrite.writing() as connection:
                facts = StoredFacts(connection, self.id)
                # Lock all of their ids, as a batch does. Read again, for an exposure may have come.
                facts.lock(pl.concat([people, found["id"]]).unique())
                found = People.of_page(facts.read(people), facts.read).with_expiry(state, horizon)
                changed = found.filter(pl.col("expired").any().over("id"))
                facts.replace(changed["id"].unique(), changed.filter(~pl.col("expired")))
        return True

    @classmethod
    def id_fields(cls, stored: Stored) -> IdFields:
        if not (units := stored["model"].get("unit")):  # Each row is a user.
            return event_id_fields(stored)
        return {units[0]: None} | dict.fromkeys(stored["model"].get("anonymous", ()), units[0])

    @classmethod
    def ids_of(cls, connection: Connection, record: ModelRecord, unit: str) -> list[str]:
        # This fails the batches in flight, so no login is committed until the ids are erased.
        with _changing(connection, record.id) as state:
            state.erasures += 1
            # Only what today's rules have counted can be taken back by them.
            state.target = replace(state.target, edition=EDITION)
        return (
            People.of_id(unit, StoredFacts(connection, record.id).read)
            .own_facts()["id"]
            .unique()
            .to_list()
        )

    @classmethod
    def erase(
        cls, database: Database, name: str, record: ModelRecord, person: Person, now: int
    ) -> int:
        """Their facts go, and others' segments, clusters and keys with their name get another."""
        is_known = any(map(person.is_named_by, cls.id_fields(record.settings)))
        ids = [one for one in person.ids if is_known or is_unique(one)]
        # An event that is only numbered like the user stays known, or it could count twice.
        sources = record.settings["sources"].items()
        event_ids = {
            key: ids for key, one in sources if any(map(person.is_named_by, one.get("id", ())))
        }
        with database.reading() as connection:
            facts = StoredFacts(connection, record.id)
            streams = ExperimentState.decode(record.state).streams if record.state else []
            others: list[str] = []
            renamed: dict[str, str] = {}
            for kind in (EXPOSURE, *(stream.kind for stream in streams)):
                named = sorted(set(filter(person.is_mentioned, facts.details(kind))))
                others += facts.ids_with(kind, named)
                renamed |= {detail: person.redacted(detail) for detail in named}
            affected = pl.Series("id", [*ids, *others], pl.String).unique()

        def change(facts: pl.DataFrame) -> pl.DataFrame:
            is_theirs = pl.col("id").is_in(ids) | (IS_LINK & pl.col("detail").is_in(ids))
            detail = pl.when(IS_LINK).then("detail").otherwise(pl.col("detail").replace(renamed))
            return facts.filter(~is_theirs).with_columns(detail)

        def take_back(rewrite: Rewrite) -> int:
            if rewrite.state is None:
                return 0
            if (state := ExperimentState.decode(rewrite.state)).needs_recount():
                is_due = True
                while is_due:
                    with database.writing() as connection:
                        is_due = _recount_page(connection, record.id, now)
                raise WriteConflictError
            with rewrite.writing() as connection:
                readers = {stream.reader or record.id for stream in state.streams}
                for reader in sorted({record.id, *readers}):
                    EventIds(connection, reader).forget_ids(event_ids)
                facts = StoredFacts(connection, record.id)
                linked = facts.read(affected).filter(IS_LINK)["detail"]
                facts.lock(touched := pl.concat([affected, linked]).unique())
                diff = OutcomeDiff(facts, state).apply(touched, change)
                before = facts.read(touched)
                facts.replace(touched, kept := change(before))
                counts = rewrite.counts(connection, now)
                counts.apply(tables_of(*diff, counts.newest, state.generation))
            return len(before) - len(kept)

        return rewritten(database, record.id, take_back)

    def query(self, prior: str | None, rows: RowSelection, period: PeriodSelection) -> Query:
        return super().query(prior, rows, period)._replace(rows=rows.to_compute)

    def view(self, snapshot: Snapshot, query: Query) -> View:
        without_id = [name for name, source in self.model.sources.items() if not source.id]
        report = self.operator.report(self.arms(snapshot), query.rows, without_id)
        return View(report, states=partial(experiment_states, self.model.name, report))

    def history(self, snapshot: Snapshot, query: Query, groups: Sequence[Group]) -> list[Curve]:
        return self.operator.history(self.arms(snapshot), groups)

    def mistakes(self, snapshot: Snapshot) -> list[Mistake]:
        return [*self.operator.mistakes(self.arms(snapshot))]

    def explain(self, unit: str) -> Explanation:
        with self.snapshot() as snapshot:
            facts = StoredFacts(snapshot.connection, snapshot.record.id)
            return explained(People.of_id(name_of(unit), facts.read), self.arms(snapshot))

    def export(self) -> Iterator[pl.DataFrame]:
        """A row per person and run, a page at a time, from one snapshot. There is at least one."""
        with self.snapshot() as snapshot:
            facts, arms = StoredFacts(snapshot.connection, snapshot.record.id), self.arms(snapshot)
            yield participant_rows(People.of_page(page := facts.page(""), facts.read), arms)
            while len(page) and len(page := facts.page(page["id"][-1])):
                yield participant_rows(People.of_page(page, facts.read), arms)

    def arms(self, snapshot: Snapshot) -> Arms:
        own, stored = self.operator, snapshot.record.state
        state = ExperimentState.decode(stored) if stored else ExperimentState.first(own.rules)
        return Arms(snapshot.counts, snapshot.options, state, own.settings)


class _FactWriter(Writer):
    """It holds a transaction's facts to the end, so that they pass over the index once."""

    def __init__(self, connection: Connection, runtime: ExperimentRuntime) -> None:
        super().__init__(runtime.operator)
        self._connection, self._model, self._state = connection, runtime.id, runtime.state
        self._extraction, self._where = runtime.operator.extraction, runtime.operator.where
        self._facts: list[pl.DataFrame] = []

    def pass_over(self, reader: int, events: Events, unused: Mask, context: BatchContext) -> None:
        if not unused.any():
            return
        unused = unused & all_hold(self._where, events)
        for one in (one for one in self._state.in_use() if (one.reader or self._model) == reader):
            if lost := self._extraction.lost(events, unused, context.source, one.definition):
                self.counts.append({LOST: pl.select(key=pl.lit(str(one.kind)), n=lost, total=0)})

    def apply(self, events: Events, context: BatchContext) -> Sequence[Rejection]:
        self.backfill(MAIN_READER, events, context)
        return ()

    def wanted_by(self, reader: int, start: int, events: Events, context: BatchContext) -> Mask:
        partition = context.partition
        if self._state.is_backfill(reader):
            since: int | None = EARLIEST
            # Posts have consecutive offsets. A topic's gap is for its source to find.
            may_lack = start == BEGINNING or partition.startswith("http:")
            if may_lack and events.offsets[0] > max(start, 0) and partition.startswith(_MAY_EXPIRE):
                since = None if events.times is None else cast(int | None, events.times.min())
            held = States(self._connection, reader, _HELD_SINCE)
            if (
                since is not None
                and _UNREAD in held.get_for_update(pl.Series([partition]))["facts"]
            ):
                held.put(pl.DataFrame({"key": [partition], "facts": str(since), "since": since}))
        # All of them, since an event that is not the goal's may be the first to have an id.
        return np.ones(len(events), np.bool_)

    def backfill(self, reader: int, events: Events, context: BatchContext) -> None:
        streams = {one.kind: one.definition for one in self._state.in_use() if one.reader == reader}
        facts = self._extraction.facts(events, context, streams, main=reader == MAIN_READER)
        # Someone else may still sign in on an erased person's device.
        if erased := context.erased_among(facts.filter(IS_LINK)["id"]):
            is_erased = pl.col("id").is_in(erased) | pl.col("detail").is_in(erased)
            facts = facts.filter(~(IS_LINK & is_erased))
        if events.day_ends is not None:
            exposures = self._extraction.dated_exposures(events, context.source)
            self.counts.append({DATES: tables.dates_in(facts, exposures * (reader == MAIN_READER))})
        self._facts.append(facts)
        self._context = context

    def fold(self) -> None:
        if not self._facts:
            return
        facts, self._facts = pl.concat(self._facts), []
        state, stored = self._state, StoredFacts(self._connection, self._model)
        stored.expect(len(facts))
        # Row locks must be taken all at once, to be in order.
        for part in [facts] if stored.locks_rows else in_parts(facts):
            diff = OutcomeDiff(stored, state).add(part, linked=self._extraction.has_links)
            self.counts.append(tables_of(*diff, self._context.newest, state.generation))
        self.counts.append({MATCHED: tables.matched_in(facts, self._context.source_key)})


@contextmanager
def _changing(connection: Connection, model: int) -> Iterator[ExperimentState]:
    """The stored state, under the model's lock. It is stored again if the block changes it."""
    state = ExperimentState.decode(catalog.lock_model(connection, model))
    before = state.encode()
    yield state
    if state.encode() != before:
        catalog.set_state(connection, model, state.encode())


def _recount_page(connection: Connection, model: int, now: int) -> bool:
    """Count a page of facts into the next generation, and swap after the last. True if more is due.

    No batch of the model commits meanwhile, so the facts stand still. Any worker may do a page.
    """
    catalog.lock(connection)  # A swap may add a reader, and registration locks in this order.
    with _changing(connection, model) as state:
        if not state.needs_recount():
            return False
        newest = min(Checkpoints(connection, model).max_event_time(), now)
        counts, facts = StoredCounts(connection, model, newest), StoredFacts(connection, model)
        rules, following = state.next_rules(), state.generation + 1
        if state.building != rules:
            state.building, state.cursor = rules, ""
            for table in TABLES:
                old, new = table_in(state.generation, table), table_in(following, table)
                counts.clear(new)
                for run in state.frozen:
                    counts.copy(old, new, group_key([run]))
        if len(page := facts.page(state.cursor)):
            loaded = People.of_page(page, facts.read)
            signs, outcomes = np.ones(len(loaded.people), int), loaded.outcomes(rules, state.frozen)
            counts.apply(tables_of(outcomes, signs, newest, following))
            # They were made for the old rules.
            facts.replace_summaries(facts.summaries(loaded.people)["id"].unique(), page.clear())
            state.cursor = page["id"][-1]
        else:
            for table in (GROUPS, *(table_in(state.generation, table) for table in TABLES)):
                counts.clear(table)
            state.swap(rules)
            _retire_unused_streams(connection, model, state, now)
    return state.needs_recount()


def _retire_unused_streams(
    connection: Connection, model: int, state: ExperimentState, now: int
) -> None:
    """A removed goal keeps its facts, checkpoints and ids for a while, in case it comes back."""
    in_use = state.in_use()
    unused = [one for one in state.streams if one not in in_use and one.removed_at is None]
    for reader in {stream.reader for stream in unused}:
        for stream in (one for one in unused if one.reader == reader):
            stream.reader = catalog.add_reader(connection, state.active.name)
            stream.removed_at = now
            Checkpoints(connection, reader or model).copy_to(stream.reader)
            EventIds(connection, reader or model).copy_to(stream.reader)
            States(connection, reader or model, _HELD_SINCE).copy_to(stream.reader)
        if reader != MAIN_READER and all(one.reader != reader for one in state.streams):
            catalog.remove_reader(connection, reader)


def _behind(connection: Connection, model: int, reader: int) -> dict[str, Checkpoint]:
    """The model's checkpoints that a reader has yet to reach."""
    own = {name: one.offset for name, one in Checkpoints(connection, reader).all().items()}
    main = Checkpoints(connection, model).all()
    return {name: one for name, one in main.items() if max(own.get(name, 0), 0) < one.offset}


def _note_what_is_unread(
    connection: Connection, model: int, reader: int, timed: bool, only: str | None = None
) -> None:
    """Until the reader gets a batch of a partition, all that it missed there is taken as gone."""
    events, rows = StoredCounts(connection, model).events(), []
    for partition, checkpoint in _behind(connection, model, reader).items():
        reached = checkpoint.max_event_time if timed else events
        if only in (None, partition):
            rows.append((partition, _UNREAD, reached + 1 if reached > EARLIEST else EARLIEST))
    schema = {"key": pl.String, "facts": pl.String, "since": pl.Int64}
    States(connection, reader, _HELD_SINCE).put(pl.DataFrame(rows, schema, orient="row"))
